// Command volume-provider-aws is the aws provider of volume-controller-manager.
package main

import (
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/providers/aws"
)

func main() { pluginsdk.Serve(aws.Info(), new(aws.Provider)) }
