// Package config defines the manager's versioned configuration file: its types, defaults and validation. It imports no
// other package of this module.
package config

import "time"

// The apiVersion and kind of the file.
const (
	APIVersion = "config.volume-manager.io/v1alpha1"
	Kind       = "VolumeControllerManagerConfiguration"
)

// Configuration is the whole file. A flag that is set overrides the corresponding key.
type Configuration struct {
	// APIVersion is required, and must be config.volume-manager.io/v1alpha1.
	APIVersion string `yaml:"apiVersion"`
	// Kind is required, and must be VolumeControllerManagerConfiguration.
	Kind string `yaml:"kind"`
	// Controllers lists the controllers to run: `*` enables all that are on by default, `NAME` enables one, and
	// `-NAME` disables one.
	Controllers []string `yaml:"controllers"`
	// ManagerNamespace is the namespace of the manager's Lease, settings ConfigMap and webhook Secret. It defaults to
	// $POD_NAMESPACE, then to kube-system.
	ManagerNamespace string `yaml:"managerNamespace"`
	// PluginDir is the directory of the provider binaries. It defaults to the directory of the manager's binary.
	PluginDir string `yaml:"pluginDir"`
	// Providers lists the providers to start. --providers replaces the list, but keeps the settings of the providers
	// that it names.
	Providers []Provider `yaml:"providers"`
	PVLabel   PVLabel    `yaml:"pvLabel"`
	PVTag     PVTag      `yaml:"pvTag"`
	Webhook   Webhook    `yaml:"webhook"`
	Schedule  Schedule   `yaml:"schedule"`
	// LabelsExclusionPattern matches the label keys that CronJobs, Jobs and VolumeSnapshots do not inherit, and that
	// a `*` in pvTag does not select. An empty pattern excludes nothing.
	LabelsExclusionPattern string   `yaml:"labelsExclusionPattern"`
	Job                    Job      `yaml:"job"`
	Snapshot               Snapshot `yaml:"snapshot"`
	GC                     GC       `yaml:"gc"`
}

// Provider configures one provider process.
type Provider struct {
	// Name identifies the provider. Its binary is called volume-provider-NAME.
	Name string `yaml:"name"`
	// Path is the path of the binary, if it is not in pluginDir.
	Path string `yaml:"path"`
	// SHA256 is the binary's checksum in hex. If set, it is checked at every launch.
	SHA256 string `yaml:"sha256"`
	// Env sets environment variables for the provider, overriding those that it inherits from the manager.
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

// RepairOnCreate says which PersistentVolumes the webhook repairs if their node affinity rules their disk out.
type RepairOnCreate string

// The values of RepairOnCreate. An empty one means RepairRestored.
const (
	RepairRestored RepairOnCreate = "restored"
	RepairAlways   RepairOnCreate = "always"
	RepairNever    RepairOnCreate = "never"
)

// PVLabel configures the pv-label controller, the webhook, and what `plan` reports for them.
type PVLabel struct {
	// Selector restricts labelling to the PersistentVolumes that match this label selector.
	Selector string `yaml:"selector"`
	// StorageClasses restricts labelling to these StorageClasses. An empty name matches volumes with no class.
	StorageClasses []string `yaml:"storageClasses"`
	// NodeAffinity says which volumes get node affinity: `always`, `unbound` (those with no claimRef) or `never`.
	NodeAffinity NodeAffinity `yaml:"nodeAffinity"`
	// AffinityKeys lists label keys to use in node affinity, in addition to those whose prefix begins with `topology.`.
	AffinityKeys []string `yaml:"affinityKeys"`
	// RepairOnCreate says for which new volumes the webhook replaces the zone and region in a node affinity that rules
	// the disk out: `restored` (if the manager added it, or Velero restores the volume), `always` or `never`.
	RepairOnCreate RepairOnCreate `yaml:"repairOnCreate"`
	// RenameBetaAffinity renames the deprecated failure-domain keys in node affinity once no Node has them. This cannot
	// be undone.
	RenameBetaAffinity bool `yaml:"renameBetaAffinity"`
}

// PVTag configures the pv-tag controller.
type PVTag struct {
	// FromPVCLabels lists the labels of a PVC that become tags of its disk: exact keys, or a prefix and `*`.
	FromPVCLabels []string `yaml:"fromPVCLabels"`
	// FromNamespaceLabels does the same for the PVC's Namespace. These keys never come from a PVC.
	FromNamespaceLabels []string `yaml:"fromNamespaceLabels"`
	// Static has the tags that every disk gets. These keys never come from a label.
	Static map[string]string `yaml:"static"`
	// Overwrite takes over a tag that someone else has set, if a source has its key.
	Overwrite bool `yaml:"overwrite"`
	// ResyncPeriod is how often every disk's tags are read, and any drift is repaired. 0 means the default.
	ResyncPeriod time.Duration `yaml:"resyncPeriod"`
}

// Webhook configures the admission webhook.
type Webhook struct {
	// Port is the port that the webhook listens on. 0 disables the webhook.
	Port int `yaml:"port"`
	// CertDir is a directory with tls.crt and tls.key. If it is not set, the manager issues and renews its own
	// certificates.
	CertDir string `yaml:"certDir"`
	// Name is the name of the MutatingWebhookConfiguration whose caBundle the manager maintains. The certificates are
	// stored in the Secret NAME-webhook.
	Name string `yaml:"name"`
	// CertValidity is the lifetime of a certificate that the manager issues.
	CertValidity time.Duration `yaml:"certValidity"`
}

// Schedule configures the schedule and cronjob controllers.
type Schedule struct {
	// ConfigMap is the NAMESPACE/NAME of the ConfigMap with the settings that can change at run time. It defaults to
	// csi-addons-config in managerNamespace.
	ConfigMap string `yaml:"configMap"`
	// MinInterval is the shortest allowed time between two runs. A schedule that fires more often is invalid.
	MinInterval time.Duration `yaml:"minInterval"`
}

// Job configures how reclaims and rotations are run.
type Job struct {
	// External says that another program, such as the manager of csi-addons, runs the Jobs. The job controller is then
	// off, and a volume gets its CronJobs whether or not a provider supports it.
	External bool `yaml:"external"`
	// MaxPerProvider limits the concurrent operations of each provider.
	MaxPerProvider int `yaml:"maxPerProvider"`
	// MaxPerNode limits the concurrent operations on the volumes attached to one node.
	MaxPerNode int `yaml:"maxPerNode"`
}

// Snapshot configures the snapshot controller.
type Snapshot struct {
	// MaxPendingPerDriver limits each CSI driver's scheduled VolumeSnapshots that are less than 10 minutes old and not
	// ready yet. 0 means the default.
	MaxPendingPerDriver int `yaml:"maxPendingPerDriver"`
}

// GC configures the garbage collector.
type GC struct {
	// Namespaces lists the namespaces to collect in, or `*` for the whole cluster. It defaults to managerNamespace.
	Namespaces []string `yaml:"namespaces"`
	// AllowKinds lists the protected kinds, such as Secret, that the collector may delete anyway.
	AllowKinds []string `yaml:"allowKinds"`
	// DeletesPerSecond limits the rate of deletion.
	DeletesPerSecond int `yaml:"deletesPerSecond"`
}

// Default returns the configuration of a manager that has no file and no flags.
func Default() *Configuration {
	return &Configuration{
		APIVersion:             APIVersion,
		Kind:                   Kind,
		Controllers:            []string{"*"},
		PVLabel:                PVLabel{NodeAffinity: NodeAffinityAlways, RepairOnCreate: RepairRestored},
		PVTag:                  PVTag{ResyncPeriod: time.Hour},
		Webhook:                Webhook{Name: "volume-controller-manager", CertValidity: 365 * 24 * time.Hour},
		Schedule:               Schedule{MinInterval: time.Minute},
		LabelsExclusionPattern: `^app.kubernetes.io/(?!part-of).*`,
		Job:                    Job{MaxPerProvider: 32, MaxPerNode: 2},
		Snapshot:               Snapshot{MaxPendingPerDriver: 20},
		GC:                     GC{DeletesPerSecond: 50},
	}
}
