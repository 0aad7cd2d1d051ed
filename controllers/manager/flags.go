package manager

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/volumecontrollermanager/volume-controller-manager/config"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/collector"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/pvlabel"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/labelfilter"
)

// Flags are the command-line side of the configuration file.
type Flags struct {
	// Sets holds the flags, grouped for --help.
	Sets cliflag.NamedFlagSets

	file      string
	providers []string
	config    *config.Configuration
}

// NewFlags returns the flags with their defaults.
func NewFlags() *Flags { return flagsOver(config.Default()) }

func flagsOver(c *config.Configuration) *Flags {
	f := &Flags{config: c}
	fs := f.Sets.FlagSet("manager")
	fs.StringVar(&f.file, "config", "", "The configuration file. A flag that is set wins over it.")
	fs.StringSliceVar(&c.Controllers, "controllers", c.Controllers,
		"The controllers to run: '*' for all that are on by default, 'NAME' for one, '-NAME' to leave one out. "+
			"They are "+strings.Join(Names(), ", ")+". Off by default: "+strings.Join(OffByDefault(), ", ")+".")
	fs.StringSliceVar(&f.providers, "providers", nil,
		"The providers to start, such as aws,gce. Provider NAME is the binary volume-provider-NAME.")
	fs.StringVar(&c.PluginDir, "plugin-dir", c.PluginDir,
		"The directory of the providers' binaries. The default is the manager's own.")
	fs.StringVar(&c.ManagerNamespace, "manager-namespace", c.ManagerNamespace,
		"The namespace of the manager's Lease, ConfigMap and Secret. The default is $POD_NAMESPACE, else kube-system.")

	fs = f.Sets.FlagSet("pv-label")
	fs.StringVar(&c.PVLabel.Selector, "pv-selector", c.PVLabel.Selector,
		"Label only the PersistentVolumes that match this label selector.")
	fs.StringSliceVar(&c.PVLabel.StorageClasses, "pv-storage-classes", c.PVLabel.StorageClasses,
		"Label only the PersistentVolumes of these StorageClasses.")
	fs.StringVar((*string)(&c.PVLabel.NodeAffinity), "pv-node-affinity", string(c.PVLabel.NodeAffinity),
		"Which PersistentVolumes get node affinity, which can never be removed: always, unbound (those with no "+
			"claimRef) or never.")

	fs = f.Sets.FlagSet("webhook")
	fs.IntVar(&c.Webhook.Port, "webhook-port", c.Webhook.Port,
		"The port of the admission webhook, at the path /mutate-persistentvolume. 0 is off.")
	fs.StringVar(&c.Webhook.CertDir, "webhook-cert-dir", c.Webhook.CertDir,
		"A directory with tls.crt and tls.key, reloaded on change. Without it, the manager makes and renews its own "+
			"certificates.")
	fs.StringVar(&c.Webhook.Name, "webhook-name", c.Webhook.Name,
		"The MutatingWebhookConfiguration whose caBundle the manager keeps. Its certificates are in the Secret "+
			"NAME-webhook.")

	fs = f.Sets.FlagSet("schedule")
	fs.StringVar(&c.Schedule.ConfigMap, "schedule-configmap", c.Schedule.ConfigMap,
		"NAMESPACE/NAME of the ConfigMap with schedule-precedence and the other settings of csi-addons. The default "+
			"is csi-addons-config in the manager's namespace.")
	fs.DurationVar(&c.Schedule.MinInterval, "min-schedule-interval", c.Schedule.MinInterval,
		"A schedule that fires more often is invalid.")
	fs.StringVar(&c.LabelsExclusionPattern, "labels-exclusion-pattern", c.LabelsExclusionPattern,
		"A label whose whole key matches this is not passed from a PVC to its CronJobs, Jobs and VolumeSnapshots. "+
			"Empty excludes nothing. Also $LABELS_EXCLUSION_PATTERN, then $STRIMZI_LABELS_EXCLUSION_PATTERN.")

	fs = f.Sets.FlagSet("gc")
	fs.StringSliceVar(&c.GC.Namespaces, "gc-namespaces", c.GC.Namespaces,
		"The namespaces to collect in, or '*' for the whole cluster. The default is the manager's.")
	fs.StringSliceVar(&c.GC.AllowKinds, "gc-allow-kinds", c.GC.AllowKinds,
		"Protected kinds that may be collected all the same, such as Secret,StatefulSet.")
	return f
}

// Load returns the validated configuration. Parsed flags win over the environment, and that wins over the file.
func (f *Flags) Load() (*config.Configuration, error) {
	c := config.Default()
	if err := f.readFileOver(c); err != nil {
		return nil, err
	}
	applyEnvironment(c, os.LookupEnv)
	flagsErr := f.applyTo(c)
	c.ManagerNamespace = cmp.Or(c.ManagerNamespace, os.Getenv("POD_NAMESPACE"), metav1.NamespaceSystem)
	if err := errors.Join(flagsErr, validate(c)); err != nil {
		return nil, err
	}
	return c, nil
}

func (f *Flags) readFileOver(c *config.Configuration) error {
	if f.file == "" {
		return nil
	}
	return c.ReadFile(f.file)
}

func applyEnvironment(c *config.Configuration, lookup func(name string) (string, bool)) {
	for _, name := range []string{"STRIMZI_LABELS_EXCLUSION_PATTERN", "LABELS_EXCLUSION_PATTERN"} {
		if pattern, set := lookup(name); set {
			c.LabelsExclusionPattern = pattern
		}
	}
}

// applyTo sets the flags that were set once more, on flags that point into c.
func (f *Flags) applyTo(c *config.Configuration) error {
	over := flagsOver(c)
	var problems []error
	for name, set := range f.Sets.FlagSets {
		set.VisitAll(func(flag *pflag.Flag) {
			if flag.Changed {
				problems = append(problems, copyValue(flag.Value, over.Sets.FlagSet(name).Lookup(flag.Name).Value))
			}
		})
	}
	if f.Sets.FlagSet("manager").Changed("providers") {
		c.Providers = selectProviders(c.Providers, over.providers)
	}
	return errors.Join(problems...)
}

func validate(c *config.Configuration) error {
	_, patternErr := labelfilter.New(c.LabelsExclusionPattern)
	_, kindsErr := collector.Allow(c.GC.AllowKinds)
	problems := []error{c.Validate(), checkControllers(c.Controllers), patternErr, kindsErr}
	if c.Webhook.Port != 0 && !enabled(c, pvlabel.Name) {
		problems = append(problems, fmt.Errorf(
			"--webhook-port: the webhook belongs to the %s controller, which --controllers leaves out", pvlabel.Name))
	}
	return errors.Join(problems...)
}

func copyValue(from, to pflag.Value) error {
	list, ok := from.(pflag.SliceValue)
	if !ok {
		return to.Set(from.String())
	}
	items := slices.Clone(list.GetSlice())
	for i := range items {
		items[i] = strings.TrimSpace(items[i])
	}
	return to.(pflag.SliceValue).Replace(items)
}

// selectProviders returns the named providers, with their settings from the file where it has them.
func selectProviders(inFile []config.Provider, names []string) []config.Provider {
	var selected []config.Provider
	for _, name := range names {
		before := len(selected)
		for _, provider := range inFile {
			if provider.Name == name {
				selected = append(selected, provider)
			}
		}
		if len(selected) == before {
			selected = append(selected, config.Provider{Name: name})
		}
	}
	return selected
}
