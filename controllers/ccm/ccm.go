// Package ccm puts our controllers into a vendor's cloud-controller-manager, where --controllers switches them like any
// other. They run on informers of their own, as their trimmed objects must not reach the vendor's controllers. There is
// no webhook. It knows no cloud.
package ccm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/spf13/pflag"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	cloudconfig "k8s.io/cloud-provider/app/config"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/metrics/legacyregistry"
	genericapp "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"
	"k8s.io/klog/v2"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/pvlabel"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/manager"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// clientName is also the ServiceAccount in kube-system, under --use-service-account-credentials.
const clientName = "volume-controller-manager"

// Register adds the controllers and their flags to what [app.NewCloudControllerManagerCommand] takes. Call it once,
// after adding your own controllers. If one of yours has the name of one of ours, such as gc, ours is called volume-gc.
// Only pv-label is on by default. For a volume that no provider supports, the controllers use the cloud itself, if it
// implements the capability from package [pluginsdk]: see [manager.Options].Cloud.
func Register(constructors map[string]app.ControllerInitFuncConstructor, flags *cliflag.NamedFlagSets) {
	e := &embedded{flags: manager.NewFlags(), constructors: constructors, registeredAs: map[string]string{}}
	for _, group := range e.flags.Sets.Order {
		e.flags.Sets.FlagSets[group].VisitAll(func(flag *pflag.Flag) {
			if flag.Name == "config" { // Vendors have taken that name.
				renamed := *flag
				renamed.Name = "volume-config"
				flag = &renamed
			}
			if group != "webhook" && flag.Name != "controllers" {
				flags.FlagSet("volume controllers").AddFlag(flag)
			}
		})
	}
	for _, name := range manager.Names() {
		free := name
		for constructors[free].Constructor != nil {
			free = "volume-" + free
		}
		if free != pvlabel.Name {
			app.ControllersDisabledByDefault.Insert(free)
			e.disabledByDefault = append(e.disabledByDefault, free)
		}
		constructors[free] = app.ControllerInitFuncConstructor{
			InitContext: app.ControllerInitContext{ClientName: clientName},
			Constructor: e.constructor(name, free),
		}
	}
}

type embedded struct {
	flags        *manager.Flags
	constructors map[string]app.ControllerInitFuncConstructor
	// disabledByDefault has the names that Register added to [app.ControllersDisabledByDefault].
	disabledByDefault []string
	// registeredAs has each controller's name in --controllers. It lacks one that the vendor has since replaced or
	// removed, so that enabling the vendor's does not start ours.
	registeredAs map[string]string

	reportOnce sync.Once

	startOnce sync.Once
	running   []string
	err       error
}

func (e *embedded) constructor(name, registeredAs string) app.InitFuncConstructor {
	return func(
		_ app.ControllerInitContext, ccm *cloudconfig.CompletedConfig, cloud cloudprovider.Interface,
	) app.InitFunc {
		e.registeredAs[name] = registeredAs
		e.reportOnce.Do(e.reportReplaced)
		return func(ctx context.Context, _ genericapp.ControllerContext) (controller.Interface, bool, error) {
			// The controllers share providers and caches, so whichever comes first starts all that are enabled.
			e.startOnce.Do(func() { e.running, e.err = e.start(ctx, ccm, cloud) })
			return nil, slices.Contains(e.running, name), e.err
		}
	}
}

// reportReplaced is for a vendor's controller that took one of our names after Register. The vendor may have disabled
// it by default too, so that is not undone.
func (e *embedded) reportReplaced() {
	for _, name := range e.disabledByDefault {
		if current, ok := e.constructors[name]; ok && current.InitContext.ClientName != clientName {
			klog.ErrorS(nil, "This controller is disabled by default, because it replaced a volume controller: "+
				"add it before the call of ccm.Register", "controller", name)
		}
	}
}

// start returns the names of the controllers that it started.
func (e *embedded) start(
	ctx context.Context, ccm *cloudconfig.CompletedConfig, cloud cloudprovider.Interface,
) ([]string, error) {
	config, err := e.flags.Load()
	if err != nil {
		return nil, err
	}
	if config.Webhook.Port != 0 || !slices.Equal(config.Controllers, []string{"*"}) {
		return nil, errors.New(
			"--volume-config: webhook.port and controllers do not apply in a cloud-controller-manager")
	}
	_, isLabeler := cloud.(pluginsdk.PVLabeler)
	config.Controllers = slices.DeleteFunc(manager.Names(), func(name string) bool {
		if name == pvlabel.Name && !isLabeler && len(config.Providers) == 0 {
			klog.FromContext(ctx).Info("Not starting pv-label: the cloud is not a PVLabeler, and --providers is empty")
			return true
		}
		registeredAs, isRegistered := e.registeredAs[name]
		enabled := ccm.ComponentConfig.Generic.Controllers
		return !isRegistered || !genericapp.IsControllerEnabled(registeredAs, app.ControllersDisabledByDefault, enabled)
	})
	cluster, err := ccm.ClientBuilder.Config(clientName)
	if err != nil {
		return nil, fmt.Errorf("making a client for the volume controllers: %w", err)
	}
	m, err := manager.Start(ctx, manager.Options{
		Config:  config,
		Cluster: cluster,
		Cloud:   cloud,
		Metrics: legacyregistry.Registerer(),
	})
	if err != nil {
		return nil, err
	}
	go func() {
		defer m.Stop()
		if err := m.Run(ctx); err != nil {
			klog.FromContext(ctx).Error(err, "The volume controllers stopped")
		}
	}()
	return config.Controllers, nil
}
