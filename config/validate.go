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

var sha256Hex = regexp.MustCompile(`^[0-9a-fA-F]{64}$`)

// problems collects what is wrong, so that one run names it all.
type problems []error

func (p *problems) unless(ok bool, format string, args ...any) {
	if !ok {
		*p = append(*p, fmt.Errorf(format, args...))
	}
}

func isLabel(name string) bool     { return len(validation.IsDNS1123Label(name)) == 0 }
func isSubdomain(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }

// Validate names each bad value by its key and its flag. The manager checks the names of controllers, the kinds for
// the collector and the exclusion pattern, which it alone knows.
func (c *Configuration) Validate() error {
	var p problems
	p.unless(c.ManagerNamespace == "" || isLabel(c.ManagerNamespace), "managerNamespace (--manager-namespace): %q is no namespace name", c.ManagerNamespace)
	for i, provider := range c.Providers {
		provider.validate(&p, fmt.Sprintf("providers[%d]", i))
		p.unless(!slices.ContainsFunc(c.Providers[:i], func(other Provider) bool { return other.Name == provider.Name }),
			"providers[%d]: provider %q is listed twice", i, provider.Name)
	}
	c.PVLabel.validate(&p)

	p.unless(c.Webhook.Port >= 0 && c.Webhook.Port <= 65535, "webhook.port (--webhook-port): %d is not from 0 to 65535", c.Webhook.Port)
	p.unless(isSubdomain(c.Webhook.Name+"-webhook"), "webhook.name (--webhook-name): %q is no object name", c.Webhook.Name)
	p.unless(c.Webhook.CertValidity >= 10*time.Second, "webhook.certValidity: %s is less than 10s", c.Webhook.CertValidity)

	namespace, name, _ := strings.Cut(c.Schedule.ConfigMap, "/")
	p.unless(c.Schedule.ConfigMap == "" || (isLabel(namespace) && isSubdomain(name)),
		"schedule.configMap (--schedule-configmap): %q is not NAMESPACE/NAME", c.Schedule.ConfigMap)
	p.unless(c.Schedule.MinInterval >= 0, "schedule.minInterval (--min-schedule-interval): %s is negative", c.Schedule.MinInterval)

	p.unless(c.Job.MaxPerProvider > 0, "job.maxPerProvider: %d is less than 1", c.Job.MaxPerProvider)
	p.unless(c.Job.MaxPerNode > 0, "job.maxPerNode: %d is less than 1", c.Job.MaxPerNode)

	for _, scope := range c.GC.Namespaces {
		p.unless(scope == "*" || isLabel(scope), "gc.namespaces (--gc-namespaces): %q is neither a namespace name nor *", scope)
	}
	p.unless(len(c.GC.Namespaces) < 2 || !slices.Contains(c.GC.Namespaces, "*"), "gc.namespaces (--gc-namespaces): * is the whole cluster, and must stand alone")
	p.unless(c.GC.DeletesPerSecond > 0, "gc.deletesPerSecond: %d is less than 1", c.GC.DeletesPerSecond)
	return errors.Join(p...)
}

func (c Provider) validate(p *problems, place string) {
	p.unless(isLabel(c.Name), "%s.name (--providers): %q is no provider name, which is lower-case letters, digits and -", place, c.Name)
	p.unless(c.Name != "check", `%s.name (--providers): "check" is the conformance command, not a provider`, place)
	p.unless(c.SHA256 == "" || sha256Hex.MatchString(c.SHA256), "%s.sha256 is not 64 hex digits", place)
	p.unless(c.Attach == "" || (c.Path == "" && c.SHA256 == "" && len(c.Env) == 0), "%s: attach starts no process, so it excludes path, sha256 and env", place)
	for name, value := range c.Env {
		p.unless(name != "" && !strings.ContainsAny(name, "=\x00") && !strings.Contains(value, "\x00"), "%s.env: %q is no environment variable", place, name)
	}
}

func (c PVLabel) validate(p *problems) {
	_, err := labels.Parse(c.Selector)
	p.unless(err == nil, "pvLabel.selector (--pv-selector): %q is no label selector: %w", c.Selector, err)
	for _, class := range c.StorageClasses {
		p.unless(class == "" || isSubdomain(class), "pvLabel.storageClasses (--pv-storage-classes): %q is no StorageClass name", class)
	}
	p.unless(slices.Contains([]NodeAffinity{NodeAffinityAlways, NodeAffinityUnbound, NodeAffinityNever}, c.NodeAffinity),
		"pvLabel.nodeAffinity (--pv-node-affinity): %q is none of always, unbound and never", c.NodeAffinity)
	for _, key := range c.AffinityKeys {
		p.unless(len(validation.IsQualifiedName(key)) == 0, "pvLabel.affinityKeys: %q is no label key", key)
	}
}
