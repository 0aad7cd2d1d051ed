package aws

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

type tags = map[string]string

func TestReservedTagsAreRefusedInAnyCase(t *testing.T) {
	for _, key := range []string{
		"Name", "aws:backup:source-resource", "ebs.csi.aws.com/cluster", "ebs.csi.aws.com/cluster-name",
		"CSIVolumeName", "CSIVolumeSnapshotName", "kubernetes.io/created-for/pvc/name", "kubernetes.io/cluster/prod",
		"KubernetesCluster", "eks:eks-cluster-name", "sigs.k8s.io/cluster-api-provider-aws/role",
	} {
		for _, spelling := range []string{key, strings.ToLower(key), strings.ToUpper(key), " " + key} {
			if _, err := new(Provider).ConvertTag(pluginsdk.Tag{Key: spelling}); err == nil {
				t.Errorf("%q is accepted", spelling)
			}
		}
	}
	tag := pluginsdk.Tag{Key: "app.kubernetes.io/name", Value: "My DB"}
	if got, err := new(Provider).ConvertTag(tag); got != tag || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestTheManualsIAMPolicyHasEveryReservedKey(t *testing.T) {
	manual := string(h.Must(os.ReadFile(h.Path(t, "docs", "tags.md")))(t))
	for _, key := range append(reservedTags(), "Name") {
		if !strings.Contains(manual, fmt.Sprintf("%q", key)) {
			t.Errorf("docs/tags.md lacks %q", key)
		}
	}
}

// update reads a volume's tags, and changes them.
func update(t *testing.T, p *Provider, id string, remove, set tags) error {
	disk, err := p.GetTags(t.Context(), ebsVolume(id))
	if err != nil {
		return err
	}
	return p.UpdateTags(t.Context(), ebsVolume(id), pluginsdk.TagUpdate{Disk: disk, Remove: remove, Set: set})
}

func TestDeleteTagsAlwaysHasKeysAndValues(t *testing.T) {
	clouds := h.StartClouds(t)
	const id = "vol-0000000a"
	clouds.EC2.Add("eu-west-1", sim.Volume{ID: id, Tags: tags{"aws:x": "", "empty": "", "filled": "x", "old": "x"}})
	p := newProvider(t, clouds, clouds.EC2.URL)
	h.Check(t, update(t, p, id, nil, nil))
	h.Check(t, update(t, p, id, tags{}, tags{"new": ""}))
	h.Check(t, update(t, p, id, tags{"empty": "", "filled": "", "old": "x"}, nil))
	disk := h.Must(p.GetTags(t.Context(), ebsVolume(id)))(t)
	if want := (tags{"aws:x": "", "filled": "x", "new": ""}); !maps.Equal(disk.Tags, want) || disk.MaxTags != 51 {
		t.Errorf("got %+v, want the tags %v and room for 50 besides that of AWS", disk, want)
	}
	if writes := clouds.EC2.Writes(); len(writes) != 2 {
		t.Errorf("got the writes %v, want one of each action", writes)
	}
}

func TestOneBadVolumeDoesNotFailItsBatchOfTags(t *testing.T) {
	const volumes, bad = 64, 42
	for name, c := range map[string]struct {
		denied    []string
		fault     sim.Fault
		want      pluginsdk.ErrorKind
		maxWrites int
	}{
		"missing":       {want: pluginsdk.NotFound, maxWrites: 13},
		"forbidden":     {denied: []string{h.EBSVolumeID(bad)}, want: pluginsdk.PermissionDenied, maxWrites: 100},
		"all forbidden": {fault: sim.Denied, want: pluginsdk.PermissionDenied, maxWrites: 3},
	} {
		clouds := h.StartClouds(t)
		clouds.EC2.FailWrites(c.fault)
		clouds.EC2.DenyWritesTo(c.denied...)
		p := newProvider(t, clouds, clouds.EC2.URL)
		var calls sync.WaitGroup
		for i := range volumes {
			id := h.EBSVolumeID(i)
			if i != bad || name != "missing" {
				clouds.EC2.Add("us-west-2", sim.Volume{ID: id})
			}
			calls.Go(func() {
				update := pluginsdk.TagUpdate{Disk: pluginsdk.DiskTags{ID: "us-west-2/" + id}, Set: tags{"team": "a"}}
				err := p.UpdateTags(t.Context(), ebsVolume(id), update)
				if fails := i == bad || c.fault != sim.Healthy; fails && pluginsdk.KindOf(err) != c.want ||
					!fails && (err != nil || clouds.EC2.Tags("us-west-2", id)["team"] != "a") {
					t.Errorf("%s: volume %d got %v", name, i, err)
				}
			})
		}
		calls.Wait()
		if writes := len(clouds.EC2.Writes()); writes > c.maxWrites {
			t.Errorf("%s: got %d writes, want at most %d", name, writes, c.maxWrites)
		}
	}
}

func TestTagsAgainstMoto(t *testing.T) {
	p := newProviderOnMoto(t)
	input := &ec2.CreateVolumeInput{AvailabilityZone: aws.String("eu-west-1c"), Size: aws.Int32(1)}
	inRegion := func(o *ec2.Options) { o.Region = "eu-west-1" }
	id := *h.Must(p.client.CreateVolume(t.Context(), input, inRegion))(t).VolumeId
	h.Check(t, update(t, p, id, nil, tags{"example.com/team": "a&b=c", "app": "db", "tier": "gold"}))
	h.Check(t, update(t, p, id, tags{"app": "db", "tier": "other"}, tags{"example.com/team": "<d>"}))
	disk := h.Must(p.GetTags(t.Context(), ebsVolume(id)))(t)
	if want := (tags{"example.com/team": "<d>", "tier": "gold"}); !maps.Equal(disk.Tags, want) {
		t.Errorf("got %v, want %v", disk.Tags, want)
	}
}
