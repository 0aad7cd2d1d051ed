package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/manager"
)

// completionTimeout keeps an unreachable cluster from freezing the shell.
const completionTimeout = 5 * time.Second

func newCompletionCommand() *cobra.Command {
	shells := []string{"bash", "zsh", "fish"}
	command := &cobra.Command{
		Use:   "completion (bash | zsh | fish)",
		Short: "Print a shell's completion script",
		Long: `Print a script that makes a shell complete this program's commands, flags and
object names. Load it with "source" in the shell's startup file.

"kubectl volumes" does not use this script. kubectl completes it by running
kubectl_complete-volumes, so put that file from the release archive on your PATH.`,
		ValidArgs:             shells,
		DisableFlagsInUseLine: true,
		RunE: func(command *cobra.Command, args []string) error {
			root, out := command.Root(), command.OutOrStdout()
			switch strings.Join(args, " ") {
			case "bash":
				return root.GenBashCompletionV2(out, true)
			case "zsh":
				return root.GenZshCompletion(out)
			case "fish":
				return root.GenFishCompletion(out, true)
			}
			return fmt.Errorf("expected the name of a shell, which must be one of %s", strings.Join(shells, ", "))
		},
	}
	setHelp(command)
	return command
}

// addCompletions completes the flags that mean the same in every command that has them, and the arguments of explain.
func addCompletions(root *cobra.Command, o *options) error {
	namespaces := func(command *cobra.Command) []string { return o.objectNames(command, "namespaces", "") }
	contexts := func(*cobra.Command) []string {
		kubeconfig, _ := o.kubeconfig(manager.Inspect).RawConfig() // An invalid one has no contexts.
		return slices.Sorted(maps.Keys(kubeconfig.Contexts))
	}
	flags := map[string]func(*cobra.Command) []string{
		"namespace":         namespaces,
		"manager-namespace": namespaces,
		"from-cluster":      namespaces,
		"context":           contexts,
		"also-context":      contexts,
		"output":            outputFormats,
	}
	var problems []error
	for _, command := range append([]*cobra.Command{root}, root.Commands()...) {
		for name, values := range flags {
			if _, done := command.GetFlagCompletionFunc(name); !done && command.Flag(name) != nil {
				complete := completeWith(func(command *cobra.Command, _ []string) []string { return values(command) })
				problems = append(problems, command.RegisterFlagCompletionFunc(name, complete))
			}
		}
		if command.Name() == "explain" {
			command.ValidArgsFunction = completeWith(o.explainArguments)
		}
		if command.ValidArgsFunction == nil && command.ValidArgs == nil {
			command.ValidArgsFunction = cobra.NoFileCompletions
		}
	}
	return errors.Join(problems...)
}

func outputFormats(command *cobra.Command) []string {
	return slices.Clone(command.Flag("output").Value.(*format).allowed)
}

func (o *options) explainArguments(command *cobra.Command, args []string) []string {
	switch strings.ToLower(strings.Join(args, " ")) {
	case "":
		return []string{"pv", "pvc"}
	case "pv", "persistentvolume":
		return o.objectNames(command, "persistentvolumes", "")
	case "pvc", "persistentvolumeclaim":
		return o.pvcNames(command)
	}
	return nil
}

// completeWith offers the values that start with what has been typed. args are the arguments before that word.
func completeWith(values func(command *cobra.Command, args []string) []string) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		differs := func(value string) bool { return !strings.HasPrefix(value, typed) }
		return slices.DeleteFunc(values(command, args), differs), cobra.ShellCompDirectiveNoFileComp
	}
}

func (o *options) pvcNames(command *cobra.Command) []string {
	return o.objectNames(command, "persistentvolumeclaims", o.namespaceOf(command))
}

// objectNames lists a resource of the core group. It returns nothing after an error, as a completion cannot show one.
func (o *options) objectNames(command *cobra.Command, resource, namespace string) (names []string) {
	cluster, err := o.kubeconfig(manager.Inspect).ClientConfig()
	if err != nil {
		return nil
	}
	client, err := metadata.NewForConfig(cluster)
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(command.Context(), completionTimeout)
	defer cancel()
	objects := client.Resource(v1.SchemeGroupVersion.WithResource(resource)).Namespace(namespace)
	list, err := objects.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil
	}
	for _, item := range list.Items {
		names = append(names, item.Name)
	}
	return names
}
