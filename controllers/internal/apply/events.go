package apply

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/klog/v2"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
)

// Raise implements Applier. A Warning's name comes from the finding, so that neither a restart nor a new leader
// repeats it. client-go's recorder cannot do that, and drops Events in a burst.
func (w *Writer) Raise(ctx context.Context, on decision.Object, finding decision.Finding, recurred bool) error {
	klog.FromContext(ctx).Info("Event", "object", on.String(), "type", finding.Type, "reason", finding.Reason, "message", finding.String())
	events := w.events.Events(cmp.Or(on.Namespace, metav1.NamespaceDefault))
	now := metav1.Now()
	// A Normal Event tells of a change that was just made, so each is new.
	name := eventName(on, now.UnixNano())
	var existing *v1.Event
	if finding.Type == decision.Warning {
		name = eventName(on, finding.Reason, finding.Message)
		if found, err := events.Get(ctx, name, metav1.GetOptions{}); err == nil {
			existing = found
		}
	}

	var err error
	switch {
	// Controllers that share a cause, as they share the settings, raise it at the same moment.
	case existing != nil && recurred && now.Sub(existing.LastTimestamp.Time) > 2*time.Second:
		patch := fmt.Appendf(nil, `{"count":%d,"lastTimestamp":%q}`, existing.Count+1, now.UTC().Format(time.RFC3339))
		_, err = events.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: FieldManager})
	case existing == nil:
		_, err = events.Create(ctx, &v1.Event{
			ObjectMeta:          metav1.ObjectMeta{Name: name},
			InvolvedObject:      v1.ObjectReference{APIVersion: on.APIVersion, Kind: on.Kind, Namespace: on.Namespace, Name: on.Name, UID: on.UID},
			Type:                string(finding.Type),
			Reason:              finding.Reason,
			Message:             fmt.Sprintf("%.2000s", finding),
			Source:              v1.EventSource{Component: FieldManager},
			ReportingController: FieldManager,
			Count:               1,
			FirstTimestamp:      now,
			LastTimestamp:       now,
		}, metav1.CreateOptions{FieldManager: FieldManager})
	}
	if err != nil && !apierrors.IsAlreadyExists(err) && !apierrors.HasStatusCause(err, v1.NamespaceTerminatingCause) {
		return fmt.Errorf("raising the Event %s on %s: %w", finding.Reason, on, err)
	}
	return nil
}

func eventName(on decision.Object, identity ...any) string {
	sum := sha256.Sum256(fmt.Append(nil, on, on.UID, identity))
	name := fmt.Sprintf("%s.%x", on.Name, sum[:8])
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return fmt.Sprintf("%s.%x", strings.ToLower(on.Kind), sum[:8])
	}
	return name
}
