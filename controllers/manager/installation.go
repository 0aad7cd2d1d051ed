package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/volumecontrollermanager/volume-controller-manager/config"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/installed"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// Installation is what [Flags.LoadFromCluster] has found out besides the configuration.
type Installation struct {
	// Notes say where the caller's configuration falls short of the installed manager's.
	Notes []string
	// MissingBinaries names the providers that the caller wants, and has no binary for.
	MissingBinaries []string

	// lease is empty for a manager that takes none.
	lease types.NamespacedName
	// absentProviders are those of the installed manager that are not started here.
	absentProviders []string
}

// harmlessKeys returns the keys in a provider's config that do not say where credentials are read or sent. Whoever can
// edit the manager's ConfigMap must not be able to redirect the credentials of the person who runs a command.
func harmlessKeys(provider string) []string {
	return append(locationKeys(provider), map[string][]string{
		"azure":      {"subscription", "resourceGroups"},
		"openstack":  {"ignoreVolumeAZ"},
		"csi-addons": {"namespaces", "serviceAccount", "plaintext"}, // It calls no sidecar for a command.
	}[provider]...)
}

// locationKeys returns the keys in a provider's config whose defaults depend on the machine that it runs on.
func locationKeys(provider string) []string {
	return map[string][]string{"aws": {"regions"}, "gce": {"project", "region"}}[provider]
}

// LoadFromCluster is like Load, but starts from the configuration of the manager that is installed at a location,
// NAMESPACE or NAMESPACE/DEPLOYMENT. The parsed flags and the file that they name win over it. It takes nothing from
// the cluster that says which binaries are run, or where credentials are read or sent.
func (f *Flags) LoadFromCluster(
	ctx context.Context, cluster *rest.Config, location string,
) (*config.Configuration, *Installation, error) {
	kube, err := kubernetes.NewForConfig(cluster)
	if err != nil {
		return nil, nil, err
	}
	theirs, err := installed.Find(ctx, kube, location)
	if err != nil {
		return nil, nil, err
	}
	installation := &Installation{}
	c, err := installation.read(ctx, theirs)
	if err != nil {
		return nil, nil, err
	}

	installedProviders := c.Providers
	c.PluginDir, c.Webhook.Port, c.Providers = "", 0, nil
	if err := f.readFileOver(c); err != nil {
		return nil, nil, err
	}
	leftOut := mergeProviders(c, installedProviders)
	if err := errors.Join(f.applyTo(c), validate(c)); err != nil {
		return nil, nil, err
	}
	return c, installation, installation.checkProviders(c, installedProviders, leftOut)
}

// read returns the configuration that the installed manager runs with.
func (i *Installation) read(ctx context.Context, theirs *installed.Manager) (*config.Configuration, error) {
	flags := NewFlags()
	set := pflag.NewFlagSet(theirs.Name, pflag.ContinueOnError)
	set.SetOutput(io.Discard)
	set.SetNormalizeFunc(cliflag.WordSepNormalizeFunc)
	set.ParseErrorsAllowlist.UnknownFlags = true
	for _, group := range flags.Sets.FlagSets {
		set.AddFlagSet(group)
	}
	elects := set.Bool("leader-elect", true, "")
	leaseName := set.String("leader-elect-resource-name", installed.Program, "")
	leaseNamespace := set.String("leader-elect-resource-namespace", "", "")
	if err := set.Parse(theirs.Args); err != nil {
		return nil, fmt.Errorf("the arguments of the Deployment %s: %w", theirs.Name, err)
	}

	c := config.Default()
	if flags.file != "" {
		content, err := theirs.ReadFile(ctx, flags.file)
		if err != nil {
			return nil, err
		}
		if err := c.Read(strings.NewReader(content)); err != nil {
			return nil, fmt.Errorf("the configuration file of the Deployment %s: %w", theirs.Name, err)
		}
	}
	applyEnvironment(c, func(name string) (string, bool) {
		value, ok := theirs.Env[name]
		return value, ok
	})
	if err := flags.applyTo(c); err != nil {
		return nil, err
	}
	c.ManagerNamespace = cmp.Or(c.ManagerNamespace, theirs.Env["POD_NAMESPACE"], metav1.NamespaceSystem)
	if *elects {
		i.lease = types.NamespacedName{Namespace: cmp.Or(*leaseNamespace, c.ManagerNamespace), Name: *leaseName}
	}
	return c, nil
}

// mergeProviders adds the installed providers, with their harmless settings, to those of the caller's own file. It
// returns, for each provider, the keys of the settings that were left out and that the caller has not given either.
func mergeProviders(c *config.Configuration, installedProviders []config.Provider) (leftOut map[string][]string) {
	leftOut = map[string][]string{}
	for _, theirs := range installedProviders {
		i := slices.IndexFunc(c.Providers, func(p config.Provider) bool { return p.Name == theirs.Name })
		if i < 0 {
			i, c.Providers = len(c.Providers), append(c.Providers, config.Provider{Name: theirs.Name})
		}
		own := &c.Providers[i]
		for _, key := range slices.Sorted(maps.Keys(theirs.Config)) {
			switch _, given := own.Config[key]; {
			case given:
			case !slices.Contains(harmlessKeys(theirs.Name), key):
				leftOut[own.Name] = append(leftOut[own.Name], "config."+key)
			case own.Config == nil:
				own.Config = map[string]any{key: theirs.Config[key]}
			default:
				own.Config[key] = theirs.Config[key]
			}
		}
		for key, isLeftOut := range map[string]bool{
			"env":    len(theirs.Env) > 0 && len(own.Env) == 0,
			"path":   theirs.Path != "" && own.Path == "",
			"attach": theirs.Attach != "" && own.Attach == "",
			"sha256": theirs.SHA256 != "" && own.SHA256 == "",
		} {
			if isLeftOut {
				leftOut[own.Name] = append(leftOut[own.Name], key)
			}
		}
		slices.Sort(leftOut[own.Name])
	}
	return leftOut
}

// checkProviders notes which of the installed providers cannot be started here, and which lack settings.
func (i *Installation) checkProviders(
	c *config.Configuration, installedProviders []config.Provider, leftOut map[string][]string,
) error {
	const howToPass = "Give your own under providers in a file, and pass that with --config."
	const consequence = "The manager's provider %s is not loaded, so its volumes were not checked: "
	for _, theirs := range installedProviders {
		name := theirs.Name
		n := slices.IndexFunc(c.Providers, func(p config.Provider) bool { return p.Name == name })
		if n < 0 {
			i.absentProviders = append(i.absentProviders, name)
			i.note(consequence+"--providers leaves it out.", name)
			continue
		}
		binary, err := binaryOf(c, c.Providers[n])
		if err != nil {
			return err
		}
		if _, err := os.Stat(binary); err != nil && c.Providers[n].Attach == "" {
			i.absentProviders = append(i.absentProviders, name)
			i.MissingBinaries = append(i.MissingBinaries, name)
			i.note(consequence+"there is no %s. Take it from the release archive, or set --plugin-dir.", name, binary)
			continue
		}
		if keys := leftOut[name]; len(keys) > 0 {
			i.note("These settings of the provider %s were left out, as they may say what is run with your "+
				"credentials, or where those are sent: %s. "+howToPass, name, strings.Join(keys, ", "))
		}
		isSet := func(key string) bool { return c.Providers[n].Config[key] != nil }
		if keys := slices.DeleteFunc(locationKeys(name), isSet); len(keys) > 0 {
			i.note("The manager's provider %s takes its %s from the node that it runs on. Here it uses your "+
				"machine's defaults, and if those differ, it looks in the wrong place. "+howToPass,
				name, strings.Join(keys, " and "))
		}
	}
	return nil
}

func (i *Installation) note(format string, args ...any) {
	i.Notes = append(i.Notes, fmt.Sprintf(format, args...))
}

// explain adds to the error of a provider what it was not given. The Installation may be nil.
func (i *Installation) explain(err error) error {
	if i == nil {
		return err
	}
	const hint = "To go on without a provider, leave it out of --providers. Use --providers='' for none."
	return fmt.Errorf("%w\n%s", err, strings.Join(append(slices.Clone(i.Notes), hint), "\n"))
}

// lacks reports whether a provider is not to be started. The Installation may be nil.
func (i *Installation) lacks(provider string) bool {
	return i != nil && slices.Contains(i.absentProviders, provider)
}

// incompleteRoutes are the routes when some of the installed manager's providers are not loaded. Any volume that the
// others do not support may be theirs.
type incompleteRoutes struct{ reconcile.Routes }

func (r incompleteRoutes) ServingSource(capability pluginsdk.Capability, source pluginsdk.Source) (string, bool) {
	provider, known := r.Routes.ServingSource(capability, source)
	if capability == pluginsdk.CapabilityPVLabeler {
		return provider, known // A PV without a labeler gets no Warning, and is counted as not checked.
	}
	return provider, provider != ""
}
