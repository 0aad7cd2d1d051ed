package policy

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/klog/v2"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy/v1alpha1"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

// crdPollInterval is how often discovery is asked for a CRD that is not installed.
const crdPollInterval = 5 * time.Second

// Options configure a Watcher.
type Options struct {
	// AlwaysReadVolumes has SyncWithVolumes fill the caches of PVCs and PVs even without the CRD. The cronjob
	// controller on its own can do without them then, and may lack the permission.
	AlwaysReadVolumes bool
	// Preview has policies that take the place of the cluster's with the same name. It is for a plan.
	Preview []*Policy
}

// Watcher follows the policies for all the controllers on one set of caches. Without their CRD there are none, and it
// needs no permission.
type Watcher struct {
	// ctx is the lifetime of the caches.
	ctx     context.Context
	env     *reconcile.Env
	options Options

	policies   *caches.Cache[*Policy]
	pvcs       *caches.Cache[*caches.PVC]
	pvs        *caches.Cache[*caches.PV]
	namespaces *caches.Cache[*caches.Annotated]

	start sync.Once
	// synced is closed once there is a Set that is not unknown, or a plan has failed with err.
	synced  chan struct{}
	setSync func()
	err     error
	// crdSeen is signalled when the CRD is noticed between two polls.
	crdSeen   chan struct{}
	installed chan struct{}
	current   atomic.Pointer[Set]

	// mu is held while a new Set is published.
	mu        sync.Mutex
	listeners []func()
}

// NewWatcher returns a Watcher, which starts when it is first synced and stops when ctx ends.
func NewWatcher(ctx context.Context, env *reconcile.Env, options Options) *Watcher {
	w := &Watcher{
		ctx:        ctx,
		env:        env,
		options:    options,
		pvcs:       env.Caches.PVCs(),
		pvs:        env.Caches.PVs(),
		namespaces: env.Caches.Namespaces(),
		synced:     make(chan struct{}),
		installed:  make(chan struct{}),
		crdSeen:    make(chan struct{}, 1),
	}
	w.setSync = sync.OnceFunc(func() { close(w.synced) })
	w.policies = caches.ClusterCustomResources(env.Caches, Kind().GroupVersionResource(), w.decode)
	w.current.Store(&Set{unknown: true})
	return w
}

// decode reads the status on its own, because the CRD accepts times in it that Go does not.
func (w *Watcher) decode(data []byte) *Policy {
	obj := &v1alpha1.VolumePolicy{}
	if utiljson.Unmarshal(data, obj) != nil {
		obj = &v1alpha1.VolumePolicy{}
		withoutStatus := struct {
			*v1alpha1.VolumePolicy
			Status any `json:"status"`
		}{VolumePolicy: obj}
		_ = utiljson.Unmarshal(data, &withoutStatus) // The schema of the rest is that of the Go types.
	}
	return Compile(obj, w.env.Schedules)
}

// Sync waits until the policies are known. If the CRD exists but they cannot be listed, it keeps waiting, because
// ignoring them would ignore a suspend.
func (w *Watcher) Sync(ctx context.Context) error {
	w.start.Do(func() {
		go func() {
			if err := w.follow(w.ctx); err != nil && w.env.Caches.IsSnapshot() {
				w.err = err
				w.setSync()
			}
		}()
	})
	select {
	case <-ctx.Done():
		return fmt.Errorf("waiting for the VolumePolicies: %w", ctx.Err())
	case <-w.synced:
	}
	return w.err
}

// SyncWithVolumes is Sync for a controller that does not sync the PVCs and PVs itself.
func (w *Watcher) SyncWithVolumes(ctx context.Context) error {
	if err := w.Sync(ctx); err != nil || !w.options.AlwaysReadVolumes {
		return err
	}
	return caches.Sync(ctx, w.pvcs, w.pvs)
}

// Installed returns a channel that is closed once the policies have been listed. A running manager needs their CRD
// for that.
func (w *Watcher) Installed() <-chan struct{} { return w.installed }

// follow waits for the CRD, and then keeps the Set up to date. A plan does not wait.
func (w *Watcher) follow(ctx context.Context) error {
	installed, err := w.waitForCRD(ctx)
	if err != nil {
		return err
	}
	if installed {
		w.publish(func() *Set { return &Set{unknown: true} })
		if err := w.syncPolicies(ctx); err != nil {
			return err
		}
	}
	if installed || len(w.options.Preview) > 0 {
		if err := caches.Sync(ctx, w.pvcs, w.pvs, w.namespaces); err != nil {
			return err
		}
	}
	// Each new Set has every PVC decided again, so the edits that come while one is published share the next.
	edited := make(chan struct{}, 1)
	w.policies.OnChange(ctx, func(before, after *Policy) {
		if before == nil || after == nil || before.UID != after.UID ||
			before.Object.Generation != after.Object.Generation {
			signal(edited)
		}
	})
	w.publish(w.readSet)
	close(w.installed)
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-edited:
			w.publish(w.readSet)
		}
	}
}

func (w *Watcher) waitForCRD(ctx context.Context) (installed bool, err error) {
	for {
		installed, err = w.env.Caches.IsServed(ctx, Kind().GroupVersionResource())
		switch {
		case installed || w.env.Caches.IsSnapshot():
			return installed, err
		case w.current.Load().unknown && err == nil:
			w.publish(func() *Set { return &Set{} })
		case w.current.Load().unknown && ctx.Err() == nil:
			klog.FromContext(ctx).Error(err, "Failed to find out whether the VolumePolicy CRD is installed; retrying")
		}
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-w.crdSeen:
		case <-w.env.Clock.After(crdPollInterval):
		}
	}
}

// signal takes a channel with a buffer of one.
func signal(pending chan<- struct{}) {
	select {
	case pending <- struct{}{}:
	default:
	}
}

func (w *Watcher) syncPolicies(ctx context.Context) error {
	err := caches.TrySync(ctx, w.policies)
	if err == nil || w.env.Caches.IsSnapshot() || ctx.Err() != nil {
		return err
	}
	klog.FromContext(ctx).Error(err, "Waiting until the VolumePolicies can be listed: "+
		"no schedule is changed and nothing is run, as a policy may suspend it")
	return caches.Sync(ctx, w.policies)
}

func (w *Watcher) readSet() *Set {
	policies := w.policies.List()
	for _, previewed := range w.options.Preview {
		policies = replace(policies, previewed, w.env.Clock.Now())
	}
	set := NewSet(policies)
	set.changedAt = w.env.Caches.Now()
	return set
}

// replace returns the policies as they would be after one more is applied.
func replace(policies []*Policy, applied *Policy, now time.Time) []*Policy {
	applied.Created = caches.Seconds(now.Unix())
	if i := slices.IndexFunc(policies, func(p *Policy) bool { return p.Name == applied.Name }); i >= 0 {
		applied.Meta, applied.Object.Status = policies[i].Meta, policies[i].Object.Status
		policies = slices.Delete(policies, i, i+1)
	}
	return append(policies, applied)
}

func (w *Watcher) publish(read func() *Set) {
	w.mu.Lock()
	defer w.mu.Unlock()
	set := read()
	w.current.Store(set)
	if !set.unknown {
		w.setSync()
	}
	for _, changed := range w.listeners {
		changed()
	}
}

// Set returns the policies in force.
func (w *Watcher) Set() *Set { return w.current.Load() }

// Stored returns the cache of the policies. Unlike the Set, it also follows their status.
func (w *Watcher) Stored() *caches.Cache[*Policy] { return w.policies }

// Volume returns the PVC with a key, and what goes with it.
func (w *Watcher) Volume(key string) Volume {
	namespace, _, _ := strings.Cut(key, "/")
	v := Volume{Key: key, PVC: w.pvcs.Get(key), Namespace: w.namespaces.Get(namespace)}
	if v.PVC != nil {
		v.PV = w.pvs.Get(v.PVC.Volume)
	}
	return v
}

// Effect returns what the policies say of an operation on the PVC with a key.
func (w *Watcher) Effect(operation, key string) Effect {
	// The Set is read first: one that has policies is published only once the other caches are filled.
	set := w.Set()
	e := set.Effect(operation, w.Volume(key))
	e.watcher = w
	return e
}

// Watch calls all when the policies change, and one for a PVC when something that they select it by changes, or its
// PV's annotations. It does so until ctx ends.
func (w *Watcher) Watch(ctx context.Context, all func(), one func(*caches.PVC)) {
	w.mu.Lock()
	w.listeners = append(w.listeners, func() {
		if ctx.Err() == nil {
			all()
		}
	})
	w.mu.Unlock()

	w.pvcs.OnChange(ctx, func(before, after *caches.PVC) {
		if before == nil || after == nil || before.UID != after.UID || before.Labels != after.Labels ||
			before.Class != after.Class || before.Volume != after.Volume || before.Bound != after.Bound {
			one(cmp.Or(after, before))
		}
	})
	w.pvs.OnChange(ctx, func(before, after *caches.PV) {
		if before == nil || after == nil || before.UID != after.UID || before.Annotations != after.Annotations ||
			before.PVCUID != after.PVCUID {
			if pvc := w.pvcs.Get(cmp.Or(after, before).PVC); pvc != nil {
				one(pvc)
			}
		}
	})
	w.namespaces.OnChange(ctx, func(before, after *caches.Annotated) {
		if before == nil || after == nil || before.Labels != after.Labels {
			for _, pvc := range w.pvcs.By(caches.ByNamespace, cmp.Or(after, before).Name) {
				one(pvc)
			}
		}
	})
}
