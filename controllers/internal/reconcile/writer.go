package reconcile

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalscheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/metrics"
	"github.com/volumecontrollermanager/volume-controller-manager/internal/leadership"
)

const (
	// FieldManager owns the fields that we write, and is the source of our Events.
	FieldManager = "volume-controller-manager"

	writeTimeout = 40 * time.Second
	// acceptMetadata spares both sides the whole object in the response to a write.
	acceptMetadata = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1," +
		"application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
)

// errDryRun is what [Change.Done] gets for a change that was only logged.
var errDryRun = errors.New("not written, because of --dry-run")

// Writer is the only code that writes to the API server for a controller.
type Writer struct {
	client  rest.Interface
	events  corev1client.EventsGetter
	metrics *metrics.Metrics
	clock   clock.PassiveClock
	dryRun  bool
}

// NewWriter returns a Writer. With dryRun it logs each write and each Event in place of making it.
func NewWriter(env *Env, dryRun bool) (*Writer, error) {
	httpClient := withChecks(env.HTTPClient)
	events, err := corev1client.NewForConfigAndClient(env.Cluster, httpClient)
	if err != nil {
		return nil, err
	}
	generic := metadata.ConfigFor(env.Cluster)
	generic.NegotiatedSerializer = metainternalscheme.Codecs.WithoutConversion()
	client, err := rest.UnversionedRESTClientForConfigAndClient(generic, httpClient)
	if err != nil {
		return nil, err
	}
	return &Writer{client: client, events: events, metrics: env.Metrics, clock: env.Clock, dryRun: dryRun}, nil
}

// DryRun reports whether the Writer only logs.
func (w *Writer) DryRun() bool { return w.dryRun }

// Write makes one change for a controller. It returns the object's new resourceVersion, which is empty after a
// deletion.
func (w *Writer) Write(ctx context.Context, controller string, change decision.Change) (string, error) {
	if w.dryRun {
		klog.FromContext(ctx).Info("Dry run: would write", logValues(change)...)
		return "", nil
	}
	if err := leadership.FromContext(ctx).Check(); err != nil {
		return "", err
	}
	resourceVersion, err := w.send(ctx, change)
	w.metrics.Writes.WithLabelValues(controller, string(change.Verb), resultLabel(err)).Inc()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w", change.Verb, change.Object, err)
	}
	if logger := klog.FromContext(ctx).V(2); logger.Enabled() {
		logger.Info("Wrote", logValues(change)...)
	}
	return resourceVersion, nil
}

func (w *Writer) send(ctx context.Context, change decision.Change) (resourceVersion string, err error) {
	request, err := w.request(change)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	result := request.Do(ctx)
	if err := result.Error(); err != nil || change.Verb == decision.Delete {
		return "", err
	}
	written := &metav1.PartialObjectMetadata{}
	err = result.Into(written)
	return written.ResourceVersion, err
}

func (w *Writer) request(change decision.Change) (*rest.Request, error) {
	object := change.Object
	switch {
	case change.Verb != decision.Create && object.UID == "":
		return nil, errors.New("the change has no UID as its precondition")
	case change.Subresource != "" && change.ResourceVersion == "":
		// On a custom resource's /status the API server discards metadata.uid, so a patch could hit a new object of
		// the same name.
		return nil, errors.New("a change to a subresource needs a resourceVersion as its precondition")
	}

	var request *rest.Request
	var body any
	switch change.Verb {
	case decision.Create:
		request = w.client.Post().SetHeader("Content-Type", runtime.ContentTypeJSON).Param("fieldManager", FieldManager)
		body = change.New
	case decision.Patch:
		request = w.client.Patch(types.MergePatchType).Name(object.Name).Param("fieldManager", FieldManager)
		body = patchWithPreconditions(change)
	case decision.Delete:
		request = w.client.Delete().SetHeader("Content-Type", runtime.ContentTypeJSON).Name(object.Name)
		body = deleteOptions(change)
	default:
		return nil, fmt.Errorf("%q is not a write", change.Verb)
	}
	data, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}

	root := "/api"
	if strings.Contains(object.APIVersion, "/") {
		root = "/apis"
	}
	request.AbsPath(root, object.APIVersion)
	request.NamespaceIfScoped(object.Namespace, object.Namespace != "").Resource(object.Resource)
	if change.Subresource != "" {
		request.SubResource(change.Subresource)
	}
	return request.SetHeader("Accept", acceptMetadata).Body(data), nil
}

// patchWithPreconditions returns a copy of the patch. The API server refuses a patch whose UID or resourceVersion
// differs from the object's.
func patchWithPreconditions(change decision.Change) map[string]any {
	meta := map[string]any{"uid": change.Object.UID}
	if change.ResourceVersion != "" {
		meta["resourceVersion"] = change.ResourceVersion
	}
	if own, ok := change.Patch["metadata"].(map[string]any); ok {
		maps.Copy(meta, own)
	}
	patch := maps.Clone(change.Patch)
	patch["metadata"] = meta
	return patch
}

func deleteOptions(change decision.Change) *metav1.DeleteOptions {
	options := &metav1.DeleteOptions{
		TypeMeta:          metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "DeleteOptions"},
		Preconditions:     &metav1.Preconditions{UID: &change.Object.UID},
		PropagationPolicy: ptr.To(metav1.DeletePropagationBackground),
	}
	if change.ResourceVersion != "" {
		options.Preconditions.ResourceVersion = &change.ResourceVersion
	}
	return options
}

// IsConflict reports whether a write failed only because the object was not as the cache showed it.
func IsConflict(err error) bool {
	cause, invalid := apierrors.StatusCause(err, metav1.CauseTypeFieldValueInvalid)
	if invalid && cause.Field == "metadata.uid" {
		return true
	}
	return apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err)
}

// isRefusal reports whether the API server would answer the same again: RBAC, a quota, validation or admission.
func isRefusal(err error) bool {
	return !IsConflict(err) && (apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err))
}

func resultLabel(err error) string {
	switch {
	case err == nil:
		return "ok"
	case IsConflict(err):
		return "conflict"
	}
	return "error"
}

func logValues(change decision.Change) []any {
	return []any{
		"verb", change.Verb,
		"object", change.Object.String(),
		"change", change.Summary,
		"reason", change.Reason,
		"irreversible", change.Irreversible,
	}
}
