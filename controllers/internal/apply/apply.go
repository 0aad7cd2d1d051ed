// Package apply is the one place where controllers write to the API server. It knows no controller and no kind.
package apply

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalscheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
)

// FieldManager owns the fields that we write, and is the source of our Events.
const FieldManager = "volume-controller-manager"

// acceptMetadata spares both sides the whole object in the answer to a write.
const acceptMetadata = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1," +
	"application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"

// Applier carries decisions out.
type Applier interface {
	// Apply makes one change. It returns the object's new resourceVersion, which is empty after a deletion.
	Apply(ctx context.Context, change decision.Change) (resourceVersion string, err error)
	// Raise records a finding as an Event. If that Event exists it is counted up when recurred, and else left alone.
	Raise(ctx context.Context, on decision.Object, finding decision.Finding, recurred bool) error
}

// Writer is the Applier that writes.
type Writer struct {
	client rest.Interface
	events corev1client.EventsGetter
}

// NewWriter returns a Writer.
func NewWriter(config *rest.Config, httpClient *http.Client) (*Writer, error) {
	events, err := corev1client.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	generic := metadata.ConfigFor(config)
	generic.NegotiatedSerializer = metainternalscheme.Codecs.WithoutConversion()
	client, err := rest.UnversionedRESTClientForConfigAndClient(generic, httpClient)
	if err != nil {
		return nil, err
	}
	return &Writer{client: client, events: events}, nil
}

// Apply implements Applier.
func (w *Writer) Apply(ctx context.Context, change decision.Change) (string, error) {
	request, err := w.request(change)
	if err == nil {
		result := request.Do(ctx)
		written := &metav1.PartialObjectMetadata{}
		if err = result.Error(); err == nil && change.Verb != decision.Delete {
			err = result.Into(written)
		}
		if err == nil {
			klog.FromContext(ctx).V(2).Info("Wrote", logValues(change)...)
			return written.ResourceVersion, nil
		}
	}
	return "", fmt.Errorf("%s %s: %w", change.Verb, change.Object, err)
}

func (w *Writer) request(change decision.Change) (*rest.Request, error) {
	object := change.Object
	if change.Verb != decision.Create && object.UID == "" {
		return nil, errors.New("the change has no UID to guard it")
	}
	var request *rest.Request
	var body any
	switch change.Verb {
	case decision.Create:
		request, body = w.client.Post().SetHeader("Content-Type", runtime.ContentTypeJSON).Param("fieldManager", FieldManager), change.New
	case decision.Patch:
		request, body = w.client.Patch(types.MergePatchType).Name(object.Name).Param("fieldManager", FieldManager), guarded(change)
	case decision.Delete:
		options := &metav1.DeleteOptions{
			TypeMeta:          metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "DeleteOptions"},
			Preconditions:     &metav1.Preconditions{UID: &object.UID},
			PropagationPolicy: ptr.To(metav1.DeletePropagationBackground),
		}
		if change.ResourceVersion != "" {
			options.Preconditions.ResourceVersion = &change.ResourceVersion
		}
		request, body = w.client.Delete().SetHeader("Content-Type", runtime.ContentTypeJSON).Name(object.Name), options
	default:
		return nil, fmt.Errorf("%q is no write", change.Verb)
	}
	data, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	root := "/api"
	if strings.Contains(object.APIVersion, "/") {
		root = "/apis"
	}
	request.AbsPath(root, object.APIVersion).NamespaceIfScoped(object.Namespace, object.Namespace != "").Resource(object.Resource)
	if change.Subresource != "" {
		request.SubResource(change.Subresource)
	}
	return request.SetHeader("Accept", acceptMetadata).Body(data), nil
}

// guarded adds the guards to a copy of the patch. The API server refuses a patch whose UID or resourceVersion differs
// from the object's.
func guarded(change decision.Change) map[string]any {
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

// Raced reports whether a write failed only because the object was not as the cache showed it.
func Raced(err error) bool {
	if cause, ok := apierrors.StatusCause(err, metav1.CauseTypeFieldValueInvalid); ok && cause.Field == "metadata.uid" {
		return true
	}
	return apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err)
}

// Outcome is a write's result as a metric's label.
func Outcome(err error) string {
	switch {
	case err == nil:
		return "ok"
	case Raced(err):
		return "conflict"
	}
	return "error"
}

func logValues(change decision.Change) []any {
	return []any{"verb", change.Verb, "object", change.Object.String(), "change", change.Summary, "reason", change.Reason, "irreversible", change.Irreversible}
}

// Logger is the Applier of --dry-run.
type Logger struct{}

// Apply implements Applier.
func (Logger) Apply(ctx context.Context, change decision.Change) (string, error) {
	klog.FromContext(ctx).Info("Dry run: would write", logValues(change)...)
	return "", nil
}

// Raise implements Applier.
func (Logger) Raise(ctx context.Context, on decision.Object, finding decision.Finding, _ bool) error {
	message := "Dry run: would raise an Event"
	if finding.Type == decision.Note {
		message = "Dry run: note"
	}
	klog.FromContext(ctx).Info(message, "object", on.String(), "type", finding.Type, "reason", finding.Reason, "message", finding.String())
	return nil
}
