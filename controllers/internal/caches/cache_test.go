package caches

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	clocktesting "k8s.io/utils/clock/testing"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

func newSet(t *testing.T, cluster *h.Cluster, options Options) *Set {
	options.Clock = cmp.Or[clock.WithDelayedExecution](options.Clock, clock.RealClock{})
	return h.Must(NewSet(t.Context(), cluster.Config, h.Must(rest.HTTPClientFor(cluster.Config))(t), options))(t)
}

// A streamed list can take minutes, and a grace period that counted from its start would be over before it was seen.
func TestARecordOfAStreamedListIsReceivedWhenTheListIsStored(t *testing.T) {
	clock := clocktesting.NewFakeClock(time.Now())
	store := h.Must(NewSet(t.Context(), &rest.Config{}, &http.Client{}, Options{Clock: clock}))(t).PVs().store
	record := h.Must(store.Transformer()(h.NewVolume("pv", h.CSI(h.EBSDriver, "disk"))))(t)
	clock.Step(time.Minute)
	h.Check(t, store.Replace([]any{record}, "1"))
	if got := store.get("pv").Received; got != Instant(time.Minute) {
		t.Errorf("it was received after %s", time.Duration(got))
	}
}

// An API server without streaming lists, and a snapshot, fill a cache from a paged list.
func TestRecordsArriveByEveryWay(t *testing.T) {
	for name, c := range map[string]struct {
		flags    []string
		snapshot bool
	}{
		"a streamed list": {},
		"a paged list":    {flags: []string{"--feature-gates=WatchList=false"}},
		"a snapshot":      {snapshot: true},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := h.StartCluster(t, c.flags...)
			h.Parallel(t, pageSize+1, func(i int) error {
				pv := h.NewVolume(fmt.Sprint("pv-", i), h.CSI(h.EBSDriver, h.EBSVolumeID(i)))
				pv.Labels = map[string]string{"team": "shop"}
				pv.Annotations = map[string]string{"hint": "kept", v1.LastAppliedConfigAnnotation: "{}"}
				_, err := cluster.Kube.CoreV1().PersistentVolumes().Create(t.Context(), pv, metav1.CreateOptions{})
				return err
			})
			pvs := newSet(t, cluster, Options{Snapshot: c.snapshot, WholePVs: true}).PVs()
			h.Check(t, Sync(t.Context(), pvs))

			live, cached := cluster.Volume("pv-7"), pvs.Get("pv-7").Whole()
			delete(live.Annotations, v1.LastAppliedConfigAnnotation)
			content := func(pv *v1.PersistentVolume) []any { return []any{pv.Spec, pv.Labels, pv.Annotations} }
			if len(pvs.Keys()) != pageSize+1 || !equality.Semantic.DeepEqual(content(cached), content(live)) {
				t.Fatalf("of %d volumes, one is cached as %v", len(pvs.Keys()), cached)
			}
			if c.snapshot {
				return
			}
			changes := make(chan [2]*PV, 1)
			pvs.OnChange(t.Context(), func(before, after *PV) { changes <- [2]*PV{before, after} })
			cluster.Delete(h.Ref{APIVersion: "v1", Kind: "PersistentVolume", Key: "pv-7"})
			if change := <-changes; change[0].UID != live.UID || change[1] != nil || pvs.Get("pv-7") != nil {
				t.Errorf("a deletion shows as %v", change)
			}
		})
	}
}

// Grace periods and shared reads count from this time.
func TestACustomResourceHasTheTimeWhenItWasReceived(t *testing.T) {
	cluster := h.StartCluster(t)
	cluster.InstallCRDs()
	cluster.CreateJob(h.Reclaim, "listed", "default/data", "")
	set := newSet(t, cluster, Options{})
	resource := schema.FromAPIVersionAndKind(h.AddonsVersion, "").GroupVersion().WithResource("reclaimspacejobs")
	jobs := CustomResources(set, resource, func(data []byte) *Annotated {
		obj := &metav1.PartialObjectMetadata{}
		_ = json.Unmarshal(data, obj) // Otherwise the Job is not found below.
		return &Annotated{Meta: MetaOf(obj)}
	}, nil)
	h.Check(t, Sync(t.Context(), jobs))
	synced := set.Now()
	cluster.CreateJob(h.Reclaim, "watched", "default/data", "")
	h.Eventually(t, func() error { return h.Want(len(jobs.Keys()) == 2, "got the keys %v", jobs.Keys()) })
	listed, watched := jobs.Get("default/listed").Received, jobs.Get("default/watched").Received
	if listed == 0 || listed > synced || watched <= synced {
		t.Errorf("received at %d and %d, and synced at %d", listed, watched, synced)
	}
}

// The reflector lists again only if it learns that its resourceVersion has expired.
func TestAWatchOfACRDPassesErrorsOn(t *testing.T) {
	cluster := h.StartCluster(t)
	cluster.InstallCRDs()
	source := customSource[*Annotated]{
		set:      &Set{kube: cluster.Kube},
		resource: schema.FromAPIVersionAndKind(h.AddonsVersion, "").GroupVersion().WithResource("reclaimspacejobs"),
	}
	h.Eventually(t, func() error {
		options := metav1.ListOptions{ResourceVersion: "1", TimeoutSeconds: new(int64(1))}
		events, err := source.watch(t.Context(), options)
		if err != nil {
			return err
		}
		defer events.Stop()
		event := <-events.ResultChan()
		expired := event.Type == watch.Error && apierrors.IsResourceExpired(apierrors.FromObject(event.Object))
		return h.Want(expired, "the first event is %v", event)
	})
}

func TestASharedReadCountsOnlyForInputsThatWereReceivedBeforeIt(t *testing.T) {
	cluster, now := h.StartCluster(t), clocktesting.NewFakeClock(time.Now())
	set := newSet(t, cluster, Options{Clock: now, Snapshot: true})
	namespaces := set.Namespaces()
	h.Check(t, Sync(t.Context(), namespaces))
	shared := namespaces.Input("default", namespaces.Get("default")).Shared()
	confirm := func(cause Instant) error {
		return set.Confirm(t.Context(), []Input{shared, Input{Received: cause}.Precondition()})
	}

	now.Step(time.Second)
	h.Check(t, confirm(0))
	cluster.Annotate(h.NamespaceRef("default"), "edited", "yes")
	if err := confirm(0); err != nil {
		t.Errorf("the rest of the batch did not share the read: %v", err)
	}
	if err := confirm(set.Now()); !errors.Is(err, ErrStale) {
		t.Errorf("a later decision got %v", err)
	}
	if err := set.Confirm(t.Context(), []Input{namespaces.Input("default", nil)}); !errors.Is(err, ErrStale) {
		t.Errorf("an object that exists was confirmed to be absent: %v", err)
	}
	h.Check(t, set.Confirm(t.Context(), []Input{namespaces.Input("absent", nil), namespaces.Input("a,b=c", nil)}))
}
