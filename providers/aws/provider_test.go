package aws

import (
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	v1 "k8s.io/api/core/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

func newProvider(t *testing.T, clouds *h.Clouds, endpoint string) *Provider {
	for _, variable := range clouds.Env() {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	p := &Provider{}
	config := fmt.Appendf(nil, `{"regions": ["us-west-2", "eu-west-1"], "endpoint": %q}`, endpoint)
	h.Check(t, p.Configure(t.Context(), pluginsdk.Config{JSON: config}))
	return p
}

func ebsVolume(handle string) *v1.PersistentVolume {
	return h.NewVolume("pv", h.CSI(ebsDriver, handle))
}

func topology(zone, region string) map[string]string {
	return map[string]string{v1.LabelTopologyZone: zone, v1.LabelTopologyRegion: region}
}

func TestConcurrentLookups(t *testing.T) {
	clouds := h.StartClouds(t)
	clouds.EC2.SetPageSize(2)
	clouds.EC2.Add("us-west-2",
		sim.Volume{ID: "vol-0000000a", Zone: "us-west-2a"},
		sim.Volume{ID: "vol-0000000b", Zone: "us-west-2-lax-1a"},
		sim.Volume{ID: "vol-0000000c", Zone: "us-west-2c", Managed: true},
		sim.Volume{
			ID:         "vol-0000000d",
			Zone:       "us-west-2a",
			OutpostARN: "arn:aws:outposts:us-west-2:111122223333:outpost/op-0abc",
		})
	clouds.EC2.Add("eu-west-1", sim.Volume{ID: h.EBSVolumeID(1), Zone: "eu-west-1b"})
	p := newProvider(t, clouds, clouds.EC2.URL)
	inTree := func(id string) v1.PersistentVolumeSource {
		return v1.PersistentVolumeSource{AWSElasticBlockStore: &v1.AWSElasticBlockStoreVolumeSource{VolumeID: id}}
	}
	onOutpost := topology("us-west-2a", "us-west-2")
	onOutpost[outpostLabel] = "op-0abc"

	tests := map[string]struct {
		source   v1.PersistentVolumeSource
		want     map[string]string
		wantKind pluginsdk.ErrorKind
	}{
		"URL with no zone": {source: inTree("aws:///vol-0000000a"), want: topology("us-west-2a", "us-west-2")},
		"Local Zone": {
			source: inTree("aws://eu-west-1a/vol-0000000b"),
			want:   topology("us-west-2-lax-1a", "us-west-2"),
		},
		"service-managed":   {source: h.CSI(autoModeDriver, "vol-0000000c"), want: topology("us-west-2c", "us-west-2")},
		"Outposts":          {source: h.CSI(ebsDriver, "vol-0000000d"), want: onOutpost},
		"Outposts, in-tree": {source: inTree("vol-0000000d"), want: onOutpost},
		"Outposts, Auto Mode": {
			source: h.CSI(autoModeDriver, "vol-0000000d"),
			want:   topology("us-west-2a", "us-west-2"),
		},
		"second region":      {source: h.CSI(ebsDriver, h.EBSVolumeID(1)), want: topology("eu-west-1b", "eu-west-1")},
		"node-local":         {source: h.CSI(ebsDriver, "local-ebs://dev/xvdba")},
		"another driver":     {source: h.CSI("efs.csi.aws.com", "vol-0000000a")},
		"missing":            {source: h.CSI(ebsDriver, "vol-ffffffff"), wantKind: pluginsdk.NotFound},
		"wildcard":           {source: h.CSI(ebsDriver, "vol-0000000?"), wantKind: pluginsdk.InvalidVolume},
		"nine digits":        {source: h.CSI(ebsDriver, "vol-0000000aa"), wantKind: pluginsdk.InvalidVolume},
		"trailing newline":   {source: inTree("vol-0000000a\n"), wantKind: pluginsdk.InvalidVolume},
		"URL with two zones": {source: inTree("aws://a/b/vol-0000000a"), wantKind: pluginsdk.InvalidVolume},
	}
	var calls sync.WaitGroup
	for name, test := range tests {
		calls.Go(func() {
			got, err := p.GetLabelsForVolume(t.Context(), h.NewVolume("pv", test.source))
			if !maps.Equal(got, test.want) || pluginsdk.KindOf(err) != test.wantKind ||
				(err == nil) != (test.wantKind == "") {
				t.Errorf("%s: got %v, %v; want %v and error kind %q", name, got, err, test.want, test.wantKind)
			}
		})
	}
	calls.Wait()
}

func TestFailuresKeepTheirKindAndAreNotRetried(t *testing.T) {
	for fault, want := range map[sim.Fault]pluginsdk.ErrorKind{
		sim.Throttling: pluginsdk.Throttled,
		sim.Outage:     pluginsdk.Unavailable,
		sim.Denied:     pluginsdk.PermissionDenied,
	} {
		clouds := h.StartClouds(t)
		clouds.EC2.Fail(fault)
		p := newProvider(t, clouds, clouds.EC2.URL)
		_, err := p.GetLabelsForVolume(t.Context(), ebsVolume("vol-0000000a"))
		requests := len(clouds.EC2.Requests())
		if pluginsdk.KindOf(err) != want || requests != 2 {
			t.Errorf("got %v after %d requests, want %s after one request per region", err, requests, want)
		}
	}
}

func TestOneRefusedIDDoesNotFailItsBatch(t *testing.T) {
	clouds := h.StartClouds(t)
	for i := range 100 {
		clouds.EC2.Add("us-west-2", sim.Volume{ID: h.EBSVolumeID(i), Zone: "us-west-2a"})
	}
	const refused = 42
	clouds.EC2.Refuse(h.EBSVolumeID(refused))
	p := newProvider(t, clouds, clouds.EC2.URL)
	var calls sync.WaitGroup
	for i := range 100 {
		calls.Go(func() {
			_, err := p.GetLabelsForVolume(t.Context(), ebsVolume(h.EBSVolumeID(i)))
			if i == refused && pluginsdk.KindOf(err) != pluginsdk.Unavailable || i != refused && err != nil {
				t.Errorf("volume %d: got %v", i, err)
			}
		})
	}
	calls.Wait()
}

func newProviderOnMoto(t *testing.T) *Provider {
	port := fmt.Sprint(h.FreePort())
	moto := h.StartProcess(t, nil, h.Tool(t, "moto_server"), "--host", "127.0.0.1", "--port", port)
	endpoint := "http://127.0.0.1:" + port
	moto.Eventually(func() error {
		response, err := http.Get(endpoint + "/moto-api/")
		if err != nil {
			return err
		}
		return response.Body.Close()
	})
	return newProvider(t, h.StartClouds(t), endpoint)
}

func TestAgainstMoto(t *testing.T) {
	p := newProviderOnMoto(t)
	for zone, region := range map[string]string{"us-west-2b": "us-west-2", "eu-west-1c": "eu-west-1"} {
		input := &ec2.CreateVolumeInput{AvailabilityZone: &zone, Size: aws.Int32(1)}
		created := h.Must(p.client.CreateVolume(t.Context(), input, func(o *ec2.Options) { o.Region = region }))(t)
		got, err := p.GetLabelsForVolume(t.Context(), ebsVolume(*created.VolumeId))
		if !maps.Equal(got, topology(zone, region)) {
			t.Errorf("%s: got %v, %v", zone, got, err)
		}
		listed := slices.ContainsFunc(listAll(t, p, region), func(disk pluginsdk.Disk) bool {
			return disk.ID == *created.VolumeId && disk.Unused && disk.SizeBytes == 1<<30 && !disk.Created.IsZero()
		})
		if !listed {
			t.Errorf("%s: the new volume is not listed as unused, with its size and age", zone)
		}
	}
	_, err := p.GetLabelsForVolume(t.Context(), ebsVolume("vol-ffffffff"))
	if pluginsdk.KindOf(err) != pluginsdk.NotFound {
		t.Errorf("got %v for a missing volume, want %s", err, pluginsdk.NotFound)
	}
}

func FuzzVolumeID(f *testing.F) {
	for _, seed := range []string{
		"vol-0000000a",
		"aws://z/vol-0a1b2c3d4e5f60001",
		"vol-*",
		"aws://",
		"local-ebs://x",
		"aws://\n/vol-0000000a",
	} {
		f.Add(seed)
	}
	safe := regexp.MustCompile(`\Avol-[0-9a-f]+\z`)
	f.Fuzz(func(t *testing.T, text string) {
		id, err := volumeID(ebsVolume(text))
		if id != "" && (err != nil || !safe.MatchString(id) || !strings.HasSuffix(text, id)) {
			t.Errorf("volumeID(%q) = %q, %v", text, id, err)
		}
	})
}
