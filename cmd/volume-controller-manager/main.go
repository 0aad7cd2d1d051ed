// Command volume-controller-manager manages a cluster's volumes, through providers that it runs as child processes.
// Under the name kubectl-volumes it is a kubectl plugin. This package handles flags, the HTTPS endpoint, leader
// election and output. It contains no controller logic.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"k8s.io/component-base/logs"
	_ "k8s.io/component-base/logs/json/register"          // --logging-format=json
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // metrics of the API client, the queues and the election
)

// gcPercent replaces Go's default, with which the heap would double in size between collections. The heap is mostly
// caches, and the program mostly waits for the API server, so it can afford to collect more often.
const gcPercent = 25

func main() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal kills the process.
	command, err := newCommand(os.Args[0])
	if err == nil {
		err = command.ExecuteContext(ctx)
	}
	logs.FlushLogs()
	switch {
	case errors.Is(err, errDetailedExitCode):
		os.Exit(2)
	case err != nil:
		fmt.Fprintln(os.Stderr, "Error:", err)
		os.Exit(1)
	}
}
