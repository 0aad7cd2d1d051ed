// Package trigger is the `trigger` command. It creates the object that asks for one run of an operation on a PVC, and
// follows it. It calls no provider, and needs no permission outside the PVC's namespace. It is not part of the module's
// public API.
package trigger

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/volumecontrollermanager/volume-controller-manager/config"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/labelfilter"
	"github.com/volumecontrollermanager/volume-controller-manager/internal/output"
)

const (
	// startTimeout bounds everything but the wait for the result.
	startTimeout = time.Minute
	// maxGenerateName is how much of a generateName the API server keeps.
	maxGenerateName = 58
)

// Request says which run to start.
type Request struct {
	Operation, Namespace, PVC string
	// DryRun has the API server check the object without storing it. There is then nothing to wait for.
	DryRun bool
	Wait   bool
	// Timeout limits the wait, unless it is 0.
	Timeout time.Duration
}

// Validate checks what can be checked without a cluster.
func (r Request) Validate() error {
	switch {
	case !slices.Contains(Operations(), r.Operation):
		return fmt.Errorf("cannot trigger %q: the operation must be one of %s",
			r.Operation, strings.Join(Operations(), ", "))
	case len(validation.IsDNS1123Subdomain(r.PVC)) > 0:
		return fmt.Errorf("%q is not a valid PVC name: give only the name, and the namespace with -n", r.PVC)
	case r.Namespace != "" && len(validation.IsDNS1123Label(r.Namespace)) > 0:
		return fmt.Errorf("%q is not a valid namespace name", r.Namespace)
	}
	return nil
}

// run is a Request at work.
type run struct {
	Request
	op             registration
	config         *config.Configuration
	cluster        *rest.Config
	kube           kubernetes.Interface
	dynamic        dynamic.Interface
	stdout, stderr *output.Printer
	// explained says that the user has been given a reason why the run may not start.
	explained bool
}

// Run starts a run. The object's name and the result go to stdout, and warnings and progress to stderr. If it waits, it
// returns an error unless the run succeeds.
func Run(
	ctx context.Context, c *config.Configuration, cluster *rest.Config, request Request, stdout, stderr *output.Printer,
) error {
	if err := request.Validate(); err != nil {
		return err
	}
	r := &run{
		Request: request,
		op:      registrations()[request.Operation],
		config:  c,
		cluster: cluster,
		stdout:  stdout,
		stderr:  stderr,
	}
	var err error
	if r.kube, err = kubernetes.NewForConfig(cluster); err != nil {
		return fmt.Errorf("making a client for the API server: %w", err)
	}
	if r.dynamic, err = dynamic.NewForConfig(cluster); err != nil {
		return fmt.Errorf("making a client for the API server: %w", err)
	}
	created, err := r.start(ctx)
	if err != nil || !r.Wait || r.DryRun {
		return err
	}
	return r.wait(ctx, created)
}

// start creates the object, once it is clear that the rest of the command can work: whoever gets an error is likely to
// run it again.
func (r *run) start(ctx context.Context) (*unstructured.Unstructured, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	pvc, err := r.boundPVC(ctx)
	if err != nil {
		return nil, err
	}
	switch installed, err := caches.IsServed(ctx, r.kube, r.op.kind.GroupVersionResource()); {
	case err != nil:
		return nil, fmt.Errorf("looking for the CRD %s: %w", r.resource(), err)
	case !installed:
		return nil, fmt.Errorf("the CRD %s is not installed: %s", r.resource(), r.op.installHint)
	}
	if err := r.checkPermissions(ctx); err != nil {
		return nil, err
	}
	obj, err := r.newObject(pvc)
	if err != nil {
		return nil, err
	}
	if err := r.op.prepare(ctx, r, pvc, obj); err != nil {
		return nil, err
	}

	options, outcome := metav1.CreateOptions{FieldManager: reconcile.FieldManager}, "created"
	if r.DryRun {
		options.DryRun, outcome = []string{metav1.DryRunAll}, "created (server dry run)"
	}
	created, err := r.objects(r.op.kind).Create(ctx, obj, options)
	if err != nil {
		return nil, fmt.Errorf("creating the %s: %w", r.op.kind.Kind, err)
	}
	// This is the line that `kubectl create` prints.
	kind := strings.ToLower(r.op.kind.GroupKind().String())
	r.stdout.Line(output.Plain, "", fmt.Sprintf("%s/%s %s", kind, created.GetName(), outcome))
	return created, r.stdout.Flush()
}

func (r *run) boundPVC(ctx context.Context) (*v1.PersistentVolumeClaim, error) {
	pvc, err := r.kube.CoreV1().PersistentVolumeClaims(r.Namespace).Get(ctx, r.PVC, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("PersistentVolumeClaim %q does not exist in namespace %s", r.PVC, r.Namespace)
	case apierrors.IsForbidden(err):
		return nil, fmt.Errorf("you need the permission to get persistentvolumeclaims in namespace %s", r.Namespace)
	case err != nil:
		return nil, fmt.Errorf("reading the PersistentVolumeClaim %s/%s: %w", r.Namespace, r.PVC, err)
	case pvc.Status.Phase != v1.ClaimBound:
		return nil, fmt.Errorf("PersistentVolumeClaim %s/%s is %s, and must be Bound for a %s",
			r.Namespace, r.PVC, cmp.Or(pvc.Status.Phase, v1.ClaimPending), r.op.title)
	}
	return pvc, nil
}

func (r *run) newObject(pvc *v1.PersistentVolumeClaim) (*unstructured.Unstructured, error) {
	filter, err := labelfilter.New(r.config.LabelsExclusionPattern)
	if err != nil {
		return nil, err
	}
	labels, _ := filter.Apply(pvc.Labels)
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(r.op.kind.GroupVersionKind)
	obj.SetGenerateName(generateName(pvc.Name, r.Operation))
	obj.SetLabels(labels)
	return obj, nil
}

// generateName shortens the PVC's name, so that the API server does not cut off the operation.
func generateName(pvc, operation string) string {
	suffix := "-" + operation + "-"
	return strings.TrimRight(pvc[:min(len(pvc), maxGenerateName-len(suffix))], ".") + suffix
}

func (r *run) objects(kind reconcile.Kind) dynamic.ResourceInterface {
	return r.dynamic.Resource(kind.GroupVersionResource()).Namespace(r.Namespace)
}

// resource returns the name of the object's CRD, which is also how kubectl names the resource.
func (r *run) resource() string { return r.op.kind.GroupVersionResource().GroupResource().String() }

// warn gives a reason why the run may not start.
func (r *run) warn(format string, args ...any) {
	r.explained = true
	r.report(output.Yellow, "Warning: ", fmt.Sprintf(format, args...))
}

func (r *run) note(format string, args ...any) {
	r.report(output.Bold, "Note: ", fmt.Sprintf(format, args...))
}

func (r *run) report(style output.Style, label, text string) {
	r.stderr.Paragraph(style, label, text)
	_ = r.stderr.Flush() // There is nowhere to report that stderr fails.
}
