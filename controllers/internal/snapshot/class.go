package snapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy/v1alpha1"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/precedence"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

var errNoDefaultClass = errors.New("the driver has no default VolumeSnapshotClass")

// ClassFor returns the VolumeSnapshotClass that a scheduled snapshot of a PVC would have, whether or not the PVC has a
// schedule. The Controller must have synced.
func (c *Controller) ClassFor(ctx context.Context, key string) (string, error) {
	v := view{View: c.View(ctx, key), classes: c.classes.List()}
	switch {
	case v.PVC == nil || v.Obstacle() != "":
		return "", errors.New("the PVC, its volume or its namespace is not ready for a snapshot")
	case v.Driver() == "":
		return "", fmt.Errorf("the volume %s has no CSI driver", v.PV.Name)
	}
	d := &reconcile.Decision{}
	source, name := c.rules.namedClass(d, c.rules.precedence.Resolve(d, v.PrecedenceInput()))
	if source != nil {
		return name, checkClass(v, name, source)
	}
	name, problem := defaultClass(v.classes, v.Driver())
	if problem != "" {
		return "", fmt.Errorf("the driver %s %s", v.Driver(), problem)
	}
	return name, nil
}

// namedClass returns the strongest source that names a class, or nil.
func (r rules) namedClass(d *reconcile.Decision, resolved precedence.Result) (source *precedence.Source, name string) {
	source, name = r.precedence.Setting(d, resolved, ClassKey, func(p *v1alpha1.VolumePolicy) (string, bool) {
		name := p.Spec.Snapshot.VolumeSnapshotClassName
		return name, name != ""
	})
	return source, strings.TrimSpace(name)
}

func checkClass(v view, name string, source *precedence.Source) error {
	switch i := slices.IndexFunc(v.classes, func(c *snapshotClass) bool { return c.Name == name }); {
	case i < 0:
		return fmt.Errorf("VolumeSnapshotClass %.100q of %s does not exist", name, source.Name())
	case v.classes[i].driver != v.Driver():
		return fmt.Errorf("VolumeSnapshotClass %.100q of %s is for the driver %s, and not for %s",
			name, source.Name(), v.classes[i].driver, v.Driver())
	}
	return nil
}

// resolveClass returns the name of the VolumeSnapshotClass to use. With an error, it has added a Warning.
func (r rules) resolveClass(d *reconcile.Decision, v view, resolved precedence.Result) (string, error) {
	source, name := r.namedClass(d, resolved)
	if source == nil {
		name, problem := defaultClass(v.classes, v.Driver())
		if problem != "" {
			d.WarnOn(resolved.Winner.Object, "ScheduleUnsupported",
				fmt.Sprintf("The snapshot schedule of %s has no effect on volumes of the driver %s, which %s",
					resolved.Winner.Name(), v.Driver(), problem),
				fmt.Sprintf(`Give the driver one VolumeSnapshotClass with the annotation %s: "true", `+
					"or name one in %s.", defaultClassKey, ClassKey))
			return "", errNoDefaultClass
		}
		d.AddFact("Class", "%s (the driver's default)", name)
		return name, nil
	}
	if err := checkClass(v, name, source); err != nil {
		d.WarnOn(source.Object, "InvalidSnapshotClass", "The "+err.Error(),
			"Create the class, or name another. Until then no snapshot is taken or pruned.")
		return "", err
	}
	d.AddFact("Class", "%s (%s)", name, source.Name())
	return name, nil
}

// defaultClass returns a driver's default class, or else its only one. If there is none, problem completes the
// sentence "the driver ...".
func defaultClass(classes []*snapshotClass, driver string) (name, problem string) {
	var all, defaults []string
	for _, class := range classes {
		if class.driver != driver {
			continue
		}
		all = append(all, class.Name)
		if class.isDefault {
			defaults = append(defaults, class.Name)
		}
	}
	switch {
	case len(defaults) == 1:
		return defaults[0], ""
	case len(defaults) > 1:
		return "", "has several default VolumeSnapshotClasses"
	case len(all) == 1:
		return all[0], ""
	case len(all) > 1:
		return "", "has several VolumeSnapshotClasses and no default"
	}
	return "", "has no VolumeSnapshotClass"
}
