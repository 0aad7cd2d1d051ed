// Command volume-provider-gce is the gce provider of volume-controller-manager.
package main

import (
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/providers/gce"
)

func main() { pluginsdk.Serve(gce.Info(), new(gce.Provider)) }
