package manager

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/controller-manager/app"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/controller"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/pvlabel"
)

// entry makes a controller: one, or one for each operation, so that a missing CRD stalls only its own.
type entry struct {
	name string
	make func(m *Manager) ([]controller.Controller, error)
}

// table has every controller, in the order that `plan` and `explain` print them.
func table() []entry {
	return []entry{
		{pvlabel.Name, func(m *Manager) ([]controller.Controller, error) { return one(pvlabel.New(m.env, m.labeler)) }},
	}
}

func one[C controller.Controller](c C, err error) ([]controller.Controller, error) {
	return []controller.Controller{c}, err
}

// Names returns the names that --controllers takes.
func Names() []string {
	var names []string
	for _, e := range table() {
		names = append(names, e.name)
	}
	return names
}

func checkControllers(list []string) error {
	for _, item := range list {
		if name := strings.TrimPrefix(item, "-"); item != "*" && !slices.Contains(Names(), name) {
			return fmt.Errorf("controllers (--controllers): %q is not a known controller: they are %s", name, strings.Join(Names(), ", "))
		}
	}
	return nil
}

func enabled(list []string, name string) bool { return app.IsControllerEnabled(name, nil, list) }

type namedController struct {
	name string
	controller.Controller
}

// controllers makes the enabled controllers anew.
func (m *Manager) controllers() ([]namedController, error) {
	var all []namedController
	for _, e := range table() {
		if !enabled(m.env.Config.Controllers, e.name) {
			continue
		}
		made, err := e.make(m)
		if err != nil {
			return nil, fmt.Errorf("controller %s: %w", e.name, err)
		}
		for _, c := range made {
			all = append(all, namedController{e.name, c})
		}
	}
	return all, nil
}
