// Command volume-provider-csi-addons is the csi-addons provider of volume-controller-manager.
package main

import (
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/providers/csiaddons"
)

func main() { pluginsdk.Serve(csiaddons.Info(), new(csiaddons.Provider)) }
