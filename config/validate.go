package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
)

// maxTagEntries is far above any cloud's limit on the tags of a disk.
const maxTagEntries = 200

var sha256Hex = regexp.MustCompile(`^[0-9a-fA-F]{64}$`)

// problems collects validation errors, so that one run reports all of them.
type problems []error

// require adds an error unless ok is true.
func (p *problems) require(ok bool, format string, args ...any) {
	if !ok {
		*p = append(*p, fmt.Errorf(format, args...))
	}
}

func isLabel(name string) bool     { return len(validation.IsDNS1123Label(name)) == 0 }
func isSubdomain(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }

// Validate reports every invalid value, with its key and its flag. Controller names, gc.allowKinds and the exclusion
// pattern are checked by the manager instead, because this package does not know their valid values.
func (c *Configuration) Validate() error {
	var p problems
	p.require(c.ManagerNamespace == "" || isLabel(c.ManagerNamespace),
		"managerNamespace (--manager-namespace): %q is not a valid namespace name", c.ManagerNamespace)
	for i, provider := range c.Providers {
		provider.validate(&p, fmt.Sprintf("providers[%d]", i))
		duplicate := slices.ContainsFunc(c.Providers[:i], func(other Provider) bool {
			return other.Name == provider.Name
		})
		p.require(!duplicate, "providers[%d]: provider %q is listed twice", i, provider.Name)
	}
	c.PVLabel.validate(&p)
	c.PVTag.validate(&p)
	c.Webhook.validate(&p)
	c.Schedule.validate(&p)
	c.Job.validate(&p)
	p.require(c.Snapshot.MaxPendingPerDriver >= 0,
		"snapshot.maxPendingPerDriver: %d must not be negative", c.Snapshot.MaxPendingPerDriver)
	c.GC.validate(&p)
	return errors.Join(p...)
}

func (c Provider) validate(p *problems, key string) {
	p.require(isLabel(c.Name),
		"%s.name (--providers): %q is not a valid provider name: use lower-case letters, digits and -", key, c.Name)
	p.require(c.Name != "check", `%s.name (--providers): "check" is the conformance command, not a provider`, key)
	p.require(c.SHA256 == "" || sha256Hex.MatchString(c.SHA256), "%s.sha256 must be 64 hex digits", key)
	p.require(c.Attach == "" || (c.Path == "" && c.SHA256 == "" && len(c.Env) == 0),
		"%s: attach does not start a process, so it cannot be combined with path, sha256 or env", key)
	for name, value := range c.Env {
		valid := name != "" && !strings.ContainsAny(name, "=\x00") && !strings.Contains(value, "\x00")
		p.require(valid, "%s.env: %q is not a valid environment variable", key, name)
	}
}

func (c Webhook) validate(p *problems) {
	p.require(c.Port >= 0 && c.Port <= 65535, "webhook.port (--webhook-port): %d must be between 0 and 65535", c.Port)
	p.require(isSubdomain(c.Name+"-webhook"), "webhook.name (--webhook-name): %q is not a valid object name", c.Name)
	p.require(c.CertValidity >= 10*time.Second, "webhook.certValidity: %s must be at least 10s", c.CertValidity)
}

func (c Schedule) validate(p *problems) {
	namespace, name, _ := strings.Cut(c.ConfigMap, "/")
	p.require(c.ConfigMap == "" || (isLabel(namespace) && isSubdomain(name)),
		"schedule.configMap (--schedule-configmap): %q is not a valid NAMESPACE/NAME", c.ConfigMap)
	p.require(c.MinInterval >= 0,
		"schedule.minInterval (--min-schedule-interval): %s must not be negative", c.MinInterval)
}

func (c Job) validate(p *problems) {
	p.require(c.MaxPerProvider > 0, "job.maxPerProvider: %d must be at least 1", c.MaxPerProvider)
	p.require(c.MaxPerNode > 0, "job.maxPerNode: %d must be at least 1", c.MaxPerNode)
}

func (c GC) validate(p *problems) {
	for _, namespace := range c.Namespaces {
		p.require(namespace == "*" || isLabel(namespace),
			"gc.namespaces (--gc-namespaces): %q must be a valid namespace name or *", namespace)
	}
	p.require(len(c.Namespaces) < 2 || !slices.Contains(c.Namespaces, "*"),
		"gc.namespaces (--gc-namespaces): * means the whole cluster, so it must be the only entry")
	p.require(c.DeletesPerSecond > 0, "gc.deletesPerSecond: %d must be at least 1", c.DeletesPerSecond)
}

func (c PVLabel) validate(p *problems) {
	_, err := labels.Parse(c.Selector)
	p.require(err == nil, "pvLabel.selector (--pv-selector): %q is not a valid label selector: %w", c.Selector, err)
	for _, class := range c.StorageClasses {
		p.require(class == "" || isSubdomain(class),
			"pvLabel.storageClasses (--pv-storage-classes): %q is not a valid StorageClass name", class)
	}
	modes := []NodeAffinity{NodeAffinityAlways, NodeAffinityUnbound, NodeAffinityNever}
	p.require(slices.Contains(modes, c.NodeAffinity),
		"pvLabel.nodeAffinity (--pv-node-affinity): %q must be one of always, unbound, never", c.NodeAffinity)
	repairs := []RepairOnCreate{"", RepairRestored, RepairAlways, RepairNever}
	p.require(slices.Contains(repairs, c.RepairOnCreate),
		"pvLabel.repairOnCreate: %q must be one of restored, always, never", c.RepairOnCreate)
	for _, key := range c.AffinityKeys {
		p.require(len(validation.IsQualifiedName(key)) == 0, "pvLabel.affinityKeys: %q is not a valid label key", key)
	}
}

func (c PVTag) validate(p *problems) {
	validateAllowList(p, "pvTag.fromPVCLabels", c.FromPVCLabels)
	validateAllowList(p, "pvTag.fromNamespaceLabels", c.FromNamespaceLabels)
	p.require(len(c.Static) <= maxTagEntries, "pvTag.static must have at most %d tags", maxTagEntries)
	for key, value := range c.Static {
		p.require(key != "" && !strings.Contains(key, "*") && len(key) <= 1024 && len(value) <= 1024,
			"pvTag.static: %.100q must be a key without *, and it and its value at most 1024 bytes long", key)
	}
	p.require(c.ResyncPeriod == 0 || c.ResyncPeriod >= time.Second,
		"pvTag.resyncPeriod: %s must be at least 1s", c.ResyncPeriod)
}

func validateAllowList(p *problems, key string, entries []string) {
	p.require(len(entries) <= maxTagEntries, "%s must have at most %d entries", key, maxTagEntries)
	isKey := func(text string) bool { return len(validation.IsQualifiedName(text)) == 0 }
	for _, entry := range entries {
		prefix, isPrefix := strings.CutSuffix(entry, "*")
		p.require(isKey(entry) || isPrefix && (isKey(prefix+"x") || isKey(prefix+"x/x")),
			"%s: %.100q must be a label key, or the start of one followed by *", key, entry)
	}
}
