package policy

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

// maxReadAge bounds how long a suspend can go unnoticed while the watch of the policies lags.
const maxReadAge = time.Second

// ConfirmPolicies makes a change depend on this Effect being true on the API server. Call it once the change has its
// other inputs: the policies are read after the newest of those arrived.
func (e Effect) ConfirmPolicies(change *reconcile.Change) {
	w := e.watcher
	if w == nil {
		return
	}
	if e.set.selectsNamespaces {
		namespace, _, _ := strings.Cut(e.Key, "/")
		change.AlsoConfirm(w.namespaces.Input(namespace, e.Namespace).Shared())
	}
	if e.set.selectsPVCs || (len(e.set.generations) > 0 && e.PV == nil) {
		change.AlsoConfirm(w.pvcs.Input(e.Key, e.PVC))
	}
	// This input is not read, but a change to the policies starts a grace period like any other.
	change.AlsoConfirm(caches.Input{Resource: Kind().GroupVersionResource(), Received: e.set.changedAt}.Precondition())

	inputs, verifyRest := change.Confirm, change.Verify
	change.Verify = func(ctx context.Context) error {
		since := max(caches.LastReceived(inputs), w.env.Caches.Now()-caches.Instant(maxReadAge))
		if err := w.verify(ctx, e.set, since); err != nil {
			return fmt.Errorf("confirming the VolumePolicies: %w", err)
		}
		if verifyRest != nil {
			return verifyRest(ctx)
		}
		return nil
	}
}

func (w *Watcher) verify(ctx context.Context, set *Set, since caches.Instant) error {
	resource := Kind().GroupVersionResource()
	if set.generations == nil {
		// There was no CRD. Listing the policies could then be refused, so discovery is asked.
		installed, err := w.env.Caches.ReadIsServed(ctx, resource, since)
		if err == nil && installed {
			signal(w.crdSeen)
			return caches.ErrStale
		}
		return err
	}
	live, err := w.env.Caches.ReadGenerations(ctx, resource, since)
	if err == nil && !maps.Equal(live, set.generations) {
		return caches.ErrStale
	}
	return err
}
