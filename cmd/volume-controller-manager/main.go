// Command volume-controller-manager looks after a cluster's volumes, through providers that it runs as child processes.
// It holds the flags, the serving, the leader election and the printing, and no decision.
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

func main() {
	// The heap is mostly caches, which Go's default would let double between collections.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(40)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal kills.
	command, err := newCommand()
	if err == nil {
		err = command.ExecuteContext(ctx)
	}
	logs.FlushLogs()
	switch {
	case errors.Is(err, errHasChanges):
		os.Exit(2)
	case err != nil:
		fmt.Fprintln(os.Stderr, "Error:", err)
		os.Exit(1)
	}
}
