// Package operation describes the two things that are done to a volume on a schedule, and caches their CronJobs
// and Jobs. All that differs between space reclaim and key rotation is here, so that no controller is written twice. It
// knows no controller.
package operation

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// Providers carries operations out.
type Providers interface {
	pluginsdk.SpaceReclaimer
	pluginsdk.KeyRotator
	pluginsdk.OperationChecker
}

// Operation is reclaimspace or keyrotation.
type Operation struct {
	// Name begins its annotations, and ends its CronJobs' names.
	Name string
	// Title is its name in a sentence.
	Title        string
	CronJob, Job reconcile.Kind
	Capability   pluginsdk.Capability
	// TimeoutKey is the ConfigMap's key for its default timeout, if it has one.
	TimeoutKey string
	// SkipsSharedBlock says that an inherited schedule does not apply to ReadWriteMany Block volumes. On Ceph,
	// reclaiming the disk of a running virtual machine can get its client blocklisted.
	SkipsSharedBlock bool
	Call             func(context.Context, Providers, pluginsdk.Operation) (pluginsdk.ReclaimResult, error)
}

// All returns both operations.
func All() []Operation {
	return []Operation{{
		Name:             "reclaimspace",
		Title:            "space reclaim",
		CronJob:          kind("ReclaimSpaceCronJob"),
		Job:              kind("ReclaimSpaceJob"),
		Capability:       pluginsdk.CapabilitySpaceReclaimer,
		TimeoutKey:       "reclaim-space-timeout",
		SkipsSharedBlock: true,
		Call: func(ctx context.Context, p Providers, op pluginsdk.Operation) (pluginsdk.ReclaimResult, error) {
			return p.ReclaimSpace(ctx, op)
		},
	}, {
		Name:       "keyrotation",
		Title:      "key rotation",
		CronJob:    kind("EncryptionKeyRotationCronJob"),
		Job:        kind("EncryptionKeyRotationJob"),
		Capability: pluginsdk.CapabilityKeyRotator,
		Call: func(ctx context.Context, p Providers, op pluginsdk.Operation) (pluginsdk.ReclaimResult, error) {
			return pluginsdk.ReclaimResult{}, p.RotateKey(ctx, op)
		},
	}}
}

func kind(name string) reconcile.Kind {
	return reconcile.Kind{
		GroupVersionKind: schema.GroupVersionKind{Group: apis.Group, Version: apis.Version, Kind: name},
		Resource:         strings.ToLower(name) + "s",
	}
}

// Annotation returns the key of one of the operation's annotations, such as "schedule".
func (o Operation) Annotation(name string) string { return o.AnnotationPrefix() + "/" + name }

// AnnotationPrefix returns what the keys of the operation's annotations have before the slash.
func (o Operation) AnnotationPrefix() string { return o.Name + "." + apis.Group }

// SkipsInherited reports whether a PVC gets a CronJob only if it has a schedule of its own.
func (o Operation) SkipsInherited(pvc *caches.PVC) bool { return o.SkipsSharedBlock && pvc.SharedBlock }

// AsksProviders reports whether the providers know which volumes Jobs can run on. That holds also if the job controller
// runs in another process.
func AsksProviders(env *reconcile.Env) bool { return env.HasProviders() && !env.Config.Job.External }

// Supports reports whether the operation can run on a volume. known is false while a provider that may support it is
// down or not synced. jobsRunElsewhere says that this process has no job controller.
func (o Operation) Supports(env *reconcile.Env, pv *caches.PV, jobsRunElsewhere bool) (supported, known bool) {
	if !AsksProviders(env) {
		// A job controller without providers fails every Job.
		return jobsRunElsewhere || env.RoutesUnknown, true
	}
	provider, known := env.Routes.ServingSource(o.Capability, pv.Source)
	return provider != "", known
}
