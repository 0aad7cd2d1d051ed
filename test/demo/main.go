// Command demo runs the real binaries against a real control plane and simulated clouds, all on loopback, and narrates
// what they do.
package main

import (
	"flag"
	"fmt"
	"os"
	"strings"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

func main() {
	playground := flag.Bool("playground", false, "keep the cluster up until Ctrl-C")
	flag.Parse()
	os.Exit(h.Main(func(t h.T) {
		heading("Starting etcd, the Kubernetes control plane and the simulated clouds, on loopback")
		w := h.StartWorld(t)
		w.StartScheduler()
		w.StartControllerManager("persistentvolume-binder-controller")
		prepareSchedules(w)
		prepareSnapshots(w)
		prepareGarbage(w)
		manager := showLabels(w)
		showSchedules(w, manager)
		showSnapshots(w)
		showGarbage(w)
		heading("Status: every volume, with its zone, its runs and its problems")
		show(w, "status")
		showOrphans(w)

		if *playground {
			heading("The cluster stays up until Ctrl-C. In another terminal:")
			config := h.WriteFile(t, "config.yaml", w.ConfigFile)
			fmt.Printf("export KUBECONFIG=%s\nkubectl get pv -L topology.kubernetes.io/zone\n", w.Kubeconfig)
			fmt.Printf("env %s \\\n  bin/volume-controller-manager explain pv orders --config %s\n",
				strings.Join(w.Env(), " "), config)
			fmt.Printf("\nTo try a volume of your own, use the EBS disk %s, which is in us-west-2a.\n", spareDisk)
			<-t.Context().Done()
		}
		manager.Shutdown()
		heading("Done. Stopping every process.")
	}))
}

func heading(text string) { fmt.Printf("\n== %s\n\n", text) }

// show runs the manager's binary, and prints the command as a user would type it, followed by its output.
func show(w *h.World, args ...string) {
	fmt.Printf("$ volume-controller-manager %s\n%s", strings.Join(args, " "), w.Run(args...).OK(w.T))
}

// showAsAdmin is show for a command that needs permissions that the manager does not have.
func showAsAdmin(w *h.World, args ...string) {
	result := w.Run(append(args, "--kubeconfig="+w.Kubeconfig)...)
	fmt.Printf("$ volume-controller-manager %s\n%s", strings.Join(args, " "), result.OK(w.T))
}
