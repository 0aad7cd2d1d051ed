package caches

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

func newSet(t *testing.T, cluster *h.Cluster, options Options) *Set {
	return h.Must(NewSet(t.Context(), cluster.Config, h.Must(rest.HTTPClientFor(cluster.Config))(t), options))(t)
}

// An API server without streaming lists, and a snapshot, take the paged list's way into a cache.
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
				pv.Labels, pv.Annotations = map[string]string{"team": "shop"}, map[string]string{"hint": "kept", v1.LastAppliedConfigAnnotation: "{}"}
				_, err := cluster.Kube.CoreV1().PersistentVolumes().Create(t.Context(), pv, metav1.CreateOptions{})
				return err
			})
			volumes := newSet(t, cluster, Options{Snapshot: c.snapshot, WholeVolumes: true}).Volumes()
			h.Check(t, Sync(t.Context(), volumes))

			live, cached := cluster.Volume("pv-7"), volumes.Get("pv-7").Whole()
			delete(live.Annotations, v1.LastAppliedConfigAnnotation)
			if len(volumes.Keys()) != pageSize+1 || !equality.Semantic.DeepEqual([]any{cached.Spec, cached.Labels, cached.Annotations}, []any{live.Spec, live.Labels, live.Annotations}) {
				t.Fatalf("of %d volumes, one is cached as %v", len(volumes.Keys()), cached)
			}
			if c.snapshot {
				return
			}
			changes := make(chan [2]*Volume, 1)
			volumes.OnChange(t.Context(), func(before, after *Volume) { changes <- [2]*Volume{before, after} })
			cluster.Delete(h.Ref{APIVersion: "v1", Kind: "PersistentVolume", Key: "pv-7"})
			if change := <-changes; change[0].UID != live.UID || change[1] != nil || volumes.Get("pv-7") != nil {
				t.Errorf("a deletion shows as %v", change)
			}
		})
	}
}

// The reflector lists again only if it is told that its version has expired.
func TestAWatchOfACRDPassesErrorsOn(t *testing.T) {
	cluster := h.StartCluster(t)
	cluster.InstallCRDs()
	source := custom[apis.Job](newSet(t, cluster, Options{}).addons, "reclaimspacejobs")
	h.Eventually(t, func() error {
		events, err := source.WatchWithContext(t.Context(), metav1.ListOptions{ResourceVersion: "1", TimeoutSeconds: new(int64(1))})
		if err != nil {
			return err
		}
		defer events.Stop()
		event := <-events.ResultChan()
		return h.Want(event.Type == watch.Error && apierrors.IsResourceExpired(apierrors.FromObject(event.Object)), "the first event is %v", event)
	})
}
