package orphans

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

const pageTimeout = time.Minute

// Cluster is a cluster whose volumes count.
type Cluster struct {
	name string
	// list returns one page of a resource of the core API group, from all namespaces.
	list func(ctx context.Context, resource string, options metav1.ListOptions) (runtime.Object, error)
	// listSnapshots does the same for VolumeSnapshots. It returns a NotFound error if their CRD is not installed.
	listSnapshots pager.ListPageFunc
}

// NewCluster returns a Cluster that the report calls by a name. It makes no request.
func NewCluster(name string, config *rest.Config) (Cluster, error) {
	config = rest.CopyConfig(config)
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	config.Timeout = pageTimeout
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return Cluster{}, fmt.Errorf("making a client for cluster %s: %w", name, err)
	}
	list := func(ctx context.Context, resource string, options metav1.ListOptions) (runtime.Object, error) {
		request := client.RESTClient().Get().Resource(resource).VersionedParams(&options, metav1.ParameterCodec)
		return request.Do(ctx).Get()
	}
	listSnapshots, err := newSnapshotLister(client.RESTClient(), config)
	if err != nil {
		return Cluster{}, fmt.Errorf("making a client for cluster %s: %w", name, err)
	}
	return Cluster{name: name, list: list, listSnapshots: listSnapshots}, nil
}

// each visits every object of a resource. It names no resourceVersion, so the API server cannot answer with stale data.
func (c Cluster) each(ctx context.Context, resource string, query Query, visit func(runtime.Object) error) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return c.list(ctx, resource, options)
	})
	pages.PageBufferSize = 1
	step := fmt.Sprintf("Reading %s in %s", resource, c.name)
	err := pages.EachListItem(ctx, metav1.ListOptions{}, func(obj runtime.Object) error {
		query.Progress(step, 1, 0)
		return visit(obj)
	})
	if err != nil {
		return fmt.Errorf("listing %s: %w", resource, err)
	}
	return nil
}

// readClusters collects the PVs of every cluster, and the inline volumes of its Pods if there are disks to match.
func (v *view) readClusters(ctx context.Context, host Host, query Query) {
	// Two contexts can lead to the same cluster.
	seen := sets.New[types.UID]()
	for _, c := range query.Clusters {
		err := c.each(ctx, "persistentvolumes", query, func(obj runtime.Object) error {
			pv := obj.(*v1.PersistentVolume)
			if seen.Has(pv.UID) {
				return nil
			}
			seen.Insert(pv.UID)
			pv.ManagedFields = nil
			delete(pv.Annotations, v1.LastAppliedConfigAnnotation)
			return v.addVolume(host, &volume{cluster: c.name, pv: pv})
		})
		if err == nil && len(v.listings) > 0 {
			err = c.each(ctx, "pods", query, func(obj runtime.Object) error {
				return v.addInlineVolumes(host, c.name, obj.(*v1.Pod))
			})
		}
		if err != nil {
			v.unreadable = append(v.unreadable,
				fmt.Errorf("cluster %s could not be read, so no disk is reported: %w", c.name, err))
			continue
		}
		v.clusters = append(v.clusters, c.name)
	}
}

// addVolume finds the provider that lists a volume's disk. It keeps an inline volume only if it could refer to a disk.
func (v *view) addVolume(host Host, vol *volume) error {
	source := pluginsdk.SourceOf(vol.pv)
	var known bool
	vol.provider, known = host.ServingSource(pluginsdk.CapabilityVolumeLister, source)
	if !known {
		return fmt.Errorf("it is not known which provider supports the %s: one is down or not synced", source)
	}
	if vol.pod == "" || vol.provider != "" || len(vol.handles()) > 0 {
		v.volumes = append(v.volumes, vol)
	}
	return nil
}

func (v *view) addInlineVolumes(host Host, cluster string, pod *v1.Pod) error {
	for _, inline := range pod.Spec.Volumes {
		pv, err := asPersistentVolume(inline)
		if err == nil && pv != nil {
			err = v.addVolume(host, &volume{cluster: cluster, pod: pod.Namespace + "/" + pod.Name, pv: pv})
		}
		if err != nil {
			return fmt.Errorf("volume %s of Pod %s/%s: %w", inline.Name, pod.Namespace, pod.Name, err)
		}
	}
	return nil
}
