// Command ccm is an example of a vendor's cloud-controller-manager that embeds our controllers. When its binary is
// named volume-provider-acme, it runs as a provider for the same cloud instead.
package main

import (
	"maps"
	"os"
	"path/filepath"

	"k8s.io/apimachinery/pkg/util/wait"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	"k8s.io/component-base/cli"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/ccm"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

func main() {
	if filepath.Base(os.Args[0]) == "volume-provider-acme" {
		pluginsdk.Serve(pluginsdk.Info{Name: "acme"}, newCloud())
	}

	opts, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		klog.Fatal(err)
	}
	constructors := maps.Clone(app.DefaultInitFuncConstructors)
	constructors["gc"] = app.ControllerInitFuncConstructor{Constructor: newGC}
	flags := cliflag.NamedFlagSets{}
	ccm.Register(constructors, &flags)
	initCloud := func(*config.CompletedConfig) cloudprovider.Interface { return newCloud() }
	aliases := names.CCMControllerAliases()
	command := app.NewCloudControllerManagerCommand(opts, initCloud, constructors, aliases, flags, wait.NeverStop)
	os.Exit(cli.Run(command))
}
