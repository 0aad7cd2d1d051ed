package snapshot

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/cronspec"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy/v1alpha1"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/precedence"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/settings"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/sources"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/labelfilter"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

const (
	driver = "disk.example.com"
	pvcUID = types.UID("uid-of-data")
)

// cluster is the state of the PVC shop/data, of the StorageClass fast. A copy shares nothing that is changed in place.
type cluster struct {
	onPVC, onNamespace, onClass, onPV map[string]string
	classMissing                      bool
	order                             precedence.Order
	policies                          []v1alpha1.Spec
	classes                           []*snapshotClass
	// inUse names the snapshot that a Pending PVC waits for.
	inUse string
	// sourcesVersion stands for the resourceVersions of the sources.
	sourcesVersion int

	snapshots map[string]*stored
	version   int
}

// stored is one version of a VolumeSnapshot, and its record.
type stored struct {
	*snapshotv1.VolumeSnapshot
	record *volumeSnapshot
}

func (s *stored) isReady() bool {
	return s.Status != nil && s.Status.ReadyToUse != nil && *s.Status.ReadyToUse && s.DeletionTimestamp == nil
}

func newCluster(onClass map[string]string) *cluster {
	return &cluster{
		onClass:   onClass,
		order:     precedence.PVCFirst,
		classes:   []*snapshotClass{{Meta: caches.Meta{Name: "standard"}, driver: driver}},
		snapshots: map[string]*stored{},
	}
}

// with returns a copy of annotations with one changed. An empty value removes it.
func with(annotations map[string]string, key, value string) map[string]string {
	changed := map[string]string{}
	maps.Copy(changed, annotations)
	changed[key] = value
	if value == "" {
		delete(changed, key)
	}
	return changed
}

func (c *cluster) store(obj *snapshotv1.VolumeSnapshot) {
	c.version++
	obj.ResourceVersion = fmt.Sprint(c.version)
	data, _ := json.Marshal(obj)
	c.snapshots = maps.Clone(c.snapshots)
	c.snapshots[obj.Name] = &stored{obj, decodeSnapshot(data)}
}

func (c *cluster) create(obj *snapshotv1.VolumeSnapshot, now time.Time) {
	obj.UID, obj.CreationTimestamp = types.UID(fmt.Sprint("uid-", c.version)), metav1.NewTime(now)
	c.store(obj)
}

func (c *cluster) update(name string, change func(*snapshotv1.VolumeSnapshot)) {
	obj := c.snapshots[name].DeepCopy()
	change(obj)
	c.store(obj)
}

func (c *cluster) delete(name string) {
	c.snapshots = maps.Clone(c.snapshots)
	delete(c.snapshots, name)
}

func (c *cluster) names() []string { return slices.Sorted(maps.Keys(c.snapshots)) }

func ready(obj *snapshotv1.VolumeSnapshot) {
	obj.Status = &snapshotv1.VolumeSnapshotStatus{ReadyToUse: new(true)}
}

func failingSince(since time.Time) func(*snapshotv1.VolumeSnapshot) {
	return func(obj *snapshotv1.VolumeSnapshot) {
		failure := &snapshotv1.VolumeSnapshotError{Time: new(metav1.NewTime(since)), Message: new("out of space")}
		obj.Status = &snapshotv1.VolumeSnapshotStatus{ReadyToUse: new(false), Error: failure}
	}
}

func held(obj *snapshotv1.VolumeSnapshot) { obj.Annotations = with(obj.Annotations, holdKey, "audit") }

// manifest returns a snapshot as the controller would create it.
func manifest(scheduled time.Time, keep string) *snapshotv1.VolumeSnapshot {
	return &snapshotv1.VolumeSnapshot{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   "shop",
			Name:        fmt.Sprint("data-", scheduled.Unix()),
			Labels:      map[string]string{PVCUIDLabel: string(pvcUID)},
			Annotations: with(map[string]string{keepSourceKey: "StorageClass/fast"}, keepKey, keep),
		},
		Spec: snapshotv1.VolumeSnapshotSpec{
			Source: snapshotv1.VolumeSnapshotSource{PersistentVolumeClaimName: new("data")},
		},
	}
}

func testRules(t *testing.T) rules {
	filter, err := labelfilter.New("private")
	if err != nil {
		t.Fatal(err)
	}
	return newRules(cronspec.NewParser(time.Minute), filter, 20)
}

func testPVC() *caches.PVC {
	return &caches.PVC{
		Meta:   caches.Meta{Key: "shop/data", Namespace: "shop", Name: "data", UID: pvcUID},
		Labels: caches.PairsOf(map[string]string{"team": "shop", "private": "yes"}),
		Class:  "fast",
		Volume: "pv",
		Bound:  true,
	}
}

// view returns what a controller sees whose caches hold the cluster.
func (c *cluster) view(r rules, now time.Time) view {
	volume := policy.Volume{
		Key:       "shop/data",
		PVC:       testPVC(),
		Namespace: &caches.Annotated{Meta: caches.Meta{Name: "shop"}, Annotations: caches.PairsOf(c.onNamespace)},
		PV: &caches.PV{
			Meta:        caches.Meta{Name: "pv", UID: "uid-of-pv"},
			Source:      pluginsdk.Source{CSIDriver: driver},
			Handle:      "disk-1",
			Annotations: caches.PairsOf(c.onPV),
			PVCUID:      pvcUID,
		},
	}
	volume.PVC.Annotations = caches.PairsOf(c.onPVC)
	var policies []*policy.Policy
	for i, spec := range c.policies {
		obj := &v1alpha1.VolumePolicy{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("p", i)}, Spec: spec}
		policies = append(policies, policy.Compile(obj, r.precedence.Parser))
	}
	v := view{
		View: sources.View{
			Effect:   policy.NewSet(policies).Effect(Name, volume),
			Settings: settings.Values{Precedence: c.order},
		},
		classes:    c.classes,
		record:     r.records.Read(volume.PV, now),
		knownSince: now,
		now:        now,
		nameTaken: func(name string) bool {
			return c.snapshots[name] != nil && !c.snapshots[name].record.isOf(volume.PVC)
		},
		pendingPVCFrom: func(key string) string {
			if key == "shop/"+c.inUse {
				return "shop/restored"
			}
			return ""
		},
	}
	if !c.classMissing {
		v.Class = &caches.Annotated{Meta: caches.Meta{Name: "fast"}, Annotations: caches.PairsOf(c.onClass)}
	}
	for _, s := range c.snapshots {
		if s.record.pvcUID() == pvcUID {
			v.snapshots = append(v.snapshots, s.record)
		}
	}
	return v
}

// confirmDeletion answers as the API server would.
func (c *cluster) confirmDeletion(_ context.Context, s *volumeSnapshot, p *pruning) error {
	hasChanged := func(other *volumeSnapshot) bool {
		return c.snapshots[other.Name] == nil || c.snapshots[other.Name].ResourceVersion != other.ResourceVersion
	}
	if c.inUse == s.Name || slices.ContainsFunc(p.remaining, hasChanged) {
		return caches.ErrStale
	}
	return nil
}

func (c *cluster) patchPV(change reconcile.Change) {
	for key, value := range change.Patch["metadata"].(map[string]any)["annotations"].(map[string]any) {
		text, _ := value.(string)
		c.onPV = with(c.onPV, key, text)
	}
}

func changesWith(d reconcile.Decision, verb decision.Verb) []reconcile.Change {
	return slices.DeleteFunc(slices.Clone(d.Changes), func(change reconcile.Change) bool { return change.Verb != verb })
}
