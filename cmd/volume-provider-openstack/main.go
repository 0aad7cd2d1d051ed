// Command volume-provider-openstack is the openstack provider of volume-controller-manager.
package main

import (
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/providers/openstack"
)

func main() { pluginsdk.Serve(openstack.Info(), new(openstack.Provider)) }
