package manager

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/controller-manager/app"

	"github.com/volumecontrollermanager/volume-controller-manager/config"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/collector"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/cronjob"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/job"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/metrics"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/operation"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policystatus"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/pvlabel"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/pvtag"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/schedule"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/settings"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/snapshot"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/sources"
)

// builder has what the controllers of one term as leader, or of one plan, are built from.
type builder struct {
	*Manager
	env      *reconcile.Env
	settings *settings.Watcher
	policies *policy.Watcher
	planning bool
}

func (b builder) jobsRunElsewhere() bool { return !enabled(b.env.Config, job.Name) }

func (b builder) scheduleController(op operation.Operation) *schedule.Controller {
	return schedule.New(b.env, op, b.settings, b.policies, b.jobsRunElsewhere())
}

// deletionCheck finds no deletion without the schedule controller, whose sources the manager may then not read.
func (b builder) deletionCheck(op operation.Operation) operation.DeletionCheck {
	if enabled(b.env.Config, schedule.Name) {
		return b.scheduleController(op).CheckDeletion
	}
	return func(context.Context, policy.Effect, *operation.CronJob) operation.PendingDeletion {
		return operation.PendingDeletion{}
	}
}

func (b builder) cronJobController(op operation.Operation) *cronjob.Controller {
	return cronjob.New(b.env, op, b.settings, b.policies, b.deletionCheck(op), b.jobsRunElsewhere())
}

func (b builder) volumeCheckers() (checkers []policystatus.VolumeChecker) {
	if enabled(b.env.Config, schedule.Name) {
		for _, op := range operation.All() {
			checkers = append(checkers, b.cronJobController(op).VolumeChecker())
		}
	}
	if enabled(b.env.Config, snapshot.Name) {
		checkers = append(checkers, snapshot.New(b.env, b.settings, b.policies).VolumeChecker())
	}
	return checkers
}

type entry struct {
	name string
	// offByDefault leaves a controller out of --controllers=*.
	offByDefault bool
	// runsIf is set for a controller that --controllers does not name, because it goes with others.
	runsIf func(*config.Configuration) bool
	// perOperation builds a controller for each operation, so that a missing CRD stalls only its own.
	perOperation bool
	// operation is that of a controller that has only one.
	operation string
	build     func(builder, operation.Operation) (reconcile.Controller, error)
}

// table has every controller, in the order that `plan` and `explain` print them.
func table() []entry {
	return []entry{{
		name: pvlabel.Name,
		build: func(b builder, _ operation.Operation) (reconcile.Controller, error) {
			return pvlabel.New(b.env, b.router)
		},
	}, {
		name:         pvtag.Name,
		offByDefault: true,
		build: func(b builder, _ operation.Operation) (reconcile.Controller, error) {
			return pvtag.New(b.env, b.router), nil
		},
	}, {
		name:   policystatus.Name,
		runsIf: func(c *config.Configuration) bool { return enabled(c, schedule.Name) || enabled(c, snapshot.Name) },
		build: func(b builder, _ operation.Operation) (reconcile.Controller, error) {
			return policystatus.New(b.env, b.policies, b.volumeCheckers(), b.jobsRunElsewhere()), nil
		},
	}, {
		name:         schedule.Name,
		perOperation: true,
		build: func(b builder, op operation.Operation) (reconcile.Controller, error) {
			return b.scheduleController(op), nil
		},
	}, {
		name:         cronjob.Name,
		perOperation: true,
		build: func(b builder, op operation.Operation) (reconcile.Controller, error) {
			return b.cronJobController(op), nil
		},
	}, {
		name:         job.Name,
		perOperation: true,
		build: func(b builder, op operation.Operation) (reconcile.Controller, error) {
			return job.New(b.env, op, b.settings, b.policies, b.deletionCheck(op), b.router), nil
		},
	}, {
		name:         job.RecorderName,
		runsIf:       func(c *config.Configuration) bool { return enabled(c, cronjob.Name) && !enabled(c, job.Name) },
		perOperation: true,
		build: func(b builder, op operation.Operation) (reconcile.Controller, error) {
			return job.NewRecorder(b.env, op, b.policies), nil
		},
	}, {
		name:         snapshot.Name,
		offByDefault: true,
		operation:    snapshot.Name,
		build: func(b builder, _ operation.Operation) (reconcile.Controller, error) {
			return snapshot.New(b.env, b.settings, b.policies), nil
		},
	}, {
		// While the snapshot controller is off, the schedule controller warns of the annotations that ask for it.
		name: schedule.Name,
		runsIf: func(c *config.Configuration) bool {
			return enabled(c, schedule.Name) && !enabled(c, snapshot.Name)
		},
		operation: snapshot.Name,
		build: func(b builder, _ operation.Operation) (reconcile.Controller, error) {
			// Once it has CronJobs, the schedule controller fills the same caches, so this one costs nothing.
			cronJobs := operation.All()[0].CronJobs(b.env.Caches)
			return sources.NewDisabled(b.env.Caches, snapshot.Name, snapshot.ScheduleKey, cronJobs), nil
		},
	}, {
		name: collector.Name,
		build: func(b builder, _ operation.Operation) (reconcile.Controller, error) {
			if b.planning {
				return collector.NewSurvey(b.env)
			}
			return collector.New(b.env, &b.reviews)
		},
	}}
}

// Names returns the names that --controllers takes.
func Names() []string {
	var names []string
	for _, e := range table() {
		if e.runsIf == nil {
			names = append(names, e.name)
		}
	}
	return names
}

// OffByDefault returns the names that --controllers=* leaves out.
func OffByDefault() []string {
	var names []string
	for _, e := range table() {
		if e.offByDefault {
			names = append(names, e.name)
		}
	}
	return names
}

// noControllers is for a list such as "-gc", which leaves out all the others too.
const noControllers = "--controllers enables no controller. " +
	"To leave one out and keep the rest, write it as in '*,-gc'."

func checkControllers(list []string) error {
	for _, item := range list {
		if name := strings.TrimPrefix(item, "-"); item != "*" && !slices.Contains(Names(), name) {
			return fmt.Errorf("controllers (--controllers): %q is not a known controller: it must be one of %s",
				name, strings.Join(Names(), ", "))
		}
	}
	return nil
}

func enabled(c *config.Configuration, name string) bool {
	if name == job.Name && c.Job.External {
		return false
	}
	return app.IsControllerEnabled(name, sets.NewString(OffByDefault()...), c.Controllers)
}

func (e entry) runs(c *config.Configuration) bool {
	if e.runsIf != nil {
		return e.runsIf(c)
	}
	return enabled(c, e.name)
}

type namedController struct {
	name reconcile.Name
	reconcile.Controller
}

// buildControllers builds the enabled controllers, on caches that last until ctx ends. With a scope they are for
// planning: the caches are a snapshot, and nothing that they do reaches the running controllers, or their metrics.
func (m *Manager) buildControllers(ctx context.Context, planning *scope) (*reconcile.Env, []namedController, error) {
	env, err := m.envWithCaches(ctx, planning)
	if err != nil {
		return nil, nil, err
	}
	memory := &m.settings
	policies := policy.Options{
		AlwaysReadVolumes: enabled(env.Config, schedule.Name) || enabled(env.Config, job.Name) ||
			env.Config.Job.External,
	}
	if planning != nil {
		env.Metrics, memory, policies.Preview = metrics.New(nil), memory.Clone(), planning.preview
	}
	b := builder{
		Manager:  m,
		env:      env,
		settings: settings.NewWatcher(ctx, env, memory),
		policies: policy.NewWatcher(ctx, env, policies),
		planning: planning != nil,
	}

	var controllers []namedController
	for _, e := range table() {
		if !e.runs(env.Config) {
			continue
		}
		operations := []operation.Operation{{Name: e.operation}}
		if e.perOperation {
			operations = operation.All()
		}
		for _, op := range operations {
			c, err := e.build(b, op)
			if err != nil {
				return nil, nil, fmt.Errorf("controller %s: %w", e.name, err)
			}
			name := reconcile.Name{Controller: e.name, Operation: op.Name}
			controllers = append(controllers, namedController{name, c})
		}
	}
	return env, controllers, nil
}
