// Command volume-provider-azure is the azure provider of volume-controller-manager.
package main

import (
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/providers/azure"
)

func main() { pluginsdk.Serve(azure.Info(), new(azure.Provider)) }
