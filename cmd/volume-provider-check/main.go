// Command volume-provider-check runs the conformance suite on a provider binary.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/conformance"
)

const usage = `Usage: volume-provider-check BINARY [flags]

Checks that a provider behaves as volume-controller-manager expects. The exit status is 0 if the provider passes, 1 if
it fails, and 2 for a usage error.

`

func main() {
	passed, err := run(os.Args[1:])
	if err != nil {
		fmt.Fprintf(os.Stderr, "Error: %v\n", err)
		os.Exit(2)
	}
	if !passed {
		os.Exit(1)
	}
}

func run(args []string) (passed bool, err error) {
	var options conformance.Options
	flags := pflag.NewFlagSet("volume-provider-check", pflag.ContinueOnError)
	configFile := flags.String("provider-config", "",
		`A YAML or JSON file with the provider's "config", as it would appear in the manager's configuration file.`)
	outageFile := flags.String("outage-config", "",
		"A file like --provider-config, whose endpoint accepts connections and never answers.")
	volumesFile := flags.String("volumes", "", "A YAML or JSON file of sample PersistentVolumes.")
	kubeconfig := flags.String("kubeconfig", "",
		"A kubeconfig with embedded credentials, for a provider that needs the cluster.")
	flags.BoolVar(&options.Operations, "operations", false,
		"Really reclaim space on the sample volumes and rotate their keys.")
	flags.BoolVar(&options.WriteTags, "write-tags", false,
		"Really set tags on the sample volumes, and remove them again.")
	format := flags.StringP("output", "o", "text", "The output format: text or json.")
	version := flags.Bool("version", false, "Print the version and exit.")
	flags.Usage = func() { fmt.Print(usage, flags.FlagUsages()) }
	switch err := flags.Parse(args); {
	case errors.Is(err, pflag.ErrHelp):
		return true, nil
	case err != nil:
		return false, err
	case *version:
		if build, ok := debug.ReadBuildInfo(); ok {
			fmt.Println(flags.Name(), build.Main.Version)
		}
		return true, nil
	case flags.NArg() != 1:
		return false, errors.New("expected one BINARY; see --help")
	case *format != "text" && *format != "json":
		return false, fmt.Errorf("--output: %q must be one of text, json", *format)
	}

	options.Binary = flags.Arg(0)
	_, err = os.Stat(options.Binary)
	if err == nil && flags.Changed("provider-config") {
		options.Config, err = conformance.LoadConfig(*configFile)
	}
	if err == nil && flags.Changed("outage-config") {
		options.OutageConfig, err = conformance.LoadConfig(*outageFile)
		if err == nil && options.OutageConfig == nil {
			err = fmt.Errorf("--outage-config: %s is empty, but must lead to a dead cloud", *outageFile)
		}
	}
	if err == nil && flags.Changed("volumes") {
		options.Volumes, err = conformance.LoadVolumes(*volumesFile)
	}
	if err == nil && flags.Changed("kubeconfig") {
		options.Kubeconfig, err = os.ReadFile(*kubeconfig)
	}
	if err != nil {
		return false, err
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	report := conformance.Run(ctx, options)
	if *format == "text" {
		fmt.Print(report)
		return report.Passed, nil
	}
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	return report.Passed, encoder.Encode(report)
}
