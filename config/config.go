// Package config is the manager's versioned configuration file: its types, defaults and validation. It imports nothing
// else of this module.
package config

import "time"

// The apiVersion and kind of the file.
const (
	APIVersion = "config.volume-manager.io/v1alpha1"
	Kind       = "VolumeControllerManagerConfiguration"
)

// Configuration is the whole file. A flag that is set wins over its key.
type Configuration struct {
	// APIVersion is config.volume-manager.io/v1alpha1.
	APIVersion string `yaml:"apiVersion"`
	// Kind is VolumeControllerManagerConfiguration.
	Kind string `yaml:"kind"`
	// Controllers lists those to run: `*` for all, `NAME` for one, `-NAME` to leave one out.
	Controllers []string `yaml:"controllers"`
	// ManagerNamespace holds the Lease, the ConfigMap and the Secret. Empty means $POD_NAMESPACE, else kube-system.
	ManagerNamespace string `yaml:"managerNamespace"`
	// PluginDir holds the providers' binaries. Empty means beside the manager.
	PluginDir string `yaml:"pluginDir"`
	// Providers are those to start. --providers replaces the list, and keeps the settings of those that it names.
	Providers []Provider `yaml:"providers"`
	PVLabel   PVLabel    `yaml:"pvLabel"`
	Webhook   Webhook    `yaml:"webhook"`
	Schedule  Schedule   `yaml:"schedule"`
	// LabelsExclusionPattern matches the label keys that do not pass from parent to child. Empty excludes nothing.
	LabelsExclusionPattern string `yaml:"labelsExclusionPattern"`
	Job                    Job    `yaml:"job"`
	GC                     GC     `yaml:"gc"`
}

// Provider is one provider process.
type Provider struct {
	// Name is NAME in the binary's name, volume-provider-NAME.
	Name string `yaml:"name"`
	// Path is the binary, if it is not in pluginDir.
	Path string `yaml:"path"`
	// SHA256 is the binary's checksum in hex. If set, it is checked at every launch.
	SHA256 string `yaml:"sha256"`
	// Env wins over the environment that the provider inherits.
	Env map[string]string `yaml:"env"`
	// Config is the provider's own configuration, which the provider validates.
	Config map[string]any `yaml:"config"`
	// Attach is the socket of a provider that was started by hand with `debug SOCKET`.
	Attach string `yaml:"attach"`
}

// NodeAffinity says which PersistentVolumes get node affinity.
type NodeAffinity string

// The values of NodeAffinity.
const (
	NodeAffinityAlways  NodeAffinity = "always"
	NodeAffinityUnbound NodeAffinity = "unbound"
	NodeAffinityNever   NodeAffinity = "never"
)

// PVLabel configures the pv-label controller, the webhook and their part of `plan` alike.
type PVLabel struct {
	// Selector is a label selector that narrows the PersistentVolumes.
	Selector string `yaml:"selector"`
	// StorageClasses narrows them to these classes. An empty name stands for volumes with no class.
	StorageClasses []string `yaml:"storageClasses"`
	// NodeAffinity is `always`, `unbound` (only volumes with no claimRef) or `never`.
	NodeAffinity NodeAffinity `yaml:"nodeAffinity"`
	// AffinityKeys are label keys that go into node affinity besides those whose prefix begins with `topology.`.
	AffinityKeys []string `yaml:"affinityKeys"`
}

// Webhook configures the admission webhook.
type Webhook struct {
	// Port is where it listens. 0 is off.
	Port int `yaml:"port"`
	// CertDir holds tls.crt and tls.key. Empty means that the manager makes and renews its own.
	CertDir string `yaml:"certDir"`
	// Name is that of the MutatingWebhookConfiguration whose caBundle the manager keeps. Its Secret is NAME-webhook.
	Name string `yaml:"name"`
	// CertValidity is the lifetime of a certificate that the manager makes.
	CertValidity time.Duration `yaml:"certValidity"`
}

// Schedule configures the schedule and cronjob controllers.
type Schedule struct {
	// ConfigMap is NAMESPACE/NAME of the settings that change at run time. Empty means csi-addons-config in managerNamespace.
	ConfigMap string `yaml:"configMap"`
	// MinInterval makes a schedule that fires more often invalid.
	MinInterval time.Duration `yaml:"minInterval"`
}

// Job caps the reclaims and rotations in flight.
type Job struct {
	// MaxPerProvider is the cap for each provider.
	MaxPerProvider int `yaml:"maxPerProvider"`
	// MaxPerNode is the cap for the volumes attached to one node.
	MaxPerNode int `yaml:"maxPerNode"`
}

// GC configures the garbage collector.
type GC struct {
	// Namespaces are the scopes. `*` is the whole cluster, and none means managerNamespace.
	Namespaces []string `yaml:"namespaces"`
	// AllowKinds names the guarded kinds that may be collected all the same.
	AllowKinds []string `yaml:"allowKinds"`
	// DeletesPerSecond caps the rate of deletion.
	DeletesPerSecond int `yaml:"deletesPerSecond"`
}

// Default returns the configuration of a manager that has no file and no flags.
func Default() *Configuration {
	return &Configuration{
		APIVersion:             APIVersion,
		Kind:                   Kind,
		Controllers:            []string{"*"},
		PVLabel:                PVLabel{NodeAffinity: NodeAffinityAlways},
		Webhook:                Webhook{Name: "volume-controller-manager", CertValidity: 365 * 24 * time.Hour},
		Schedule:               Schedule{MinInterval: time.Minute},
		LabelsExclusionPattern: `^app.kubernetes.io/(?!part-of).*`,
		Job:                    Job{MaxPerProvider: 32, MaxPerNode: 2},
		GC:                     GC{DeletesPerSecond: 50},
	}
}
