// Package labelfilter says which of a parent's labels reach a child. It knows no kind of object.
package labelfilter

import (
	"fmt"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"
	"k8s.io/utils/lru"
)

const matchLimit = 250 * time.Millisecond

// Filter is safe for concurrent use.
type Filter struct {
	// pattern is nil when it excludes nothing.
	pattern  *regexp2.Regexp
	verdicts *lru.Cache
}

// New returns a Filter that leaves out each label whose key matches the pattern as a whole. The syntax is Java's, as in
// Strimzi, except for && and nested character classes. An empty pattern matches nothing.
//
// Whatever the pattern, the Filter leaves out the keys by which deploy tools claim objects, and [Reserved] ones.
func New(pattern string) (*Filter, error) {
	f := &Filter{verdicts: lru.New(8192)}
	if pattern == "" {
		return f, nil
	}
	// Alone first: wrapped, a pattern such as `a)(b` would compile.
	_, err := regexp2.Compile(pattern)
	if err == nil {
		f.pattern, err = regexp2.Compile(`\A(?:` + pattern + `)\z`)
	}
	if err != nil {
		return nil, fmt.Errorf("the labels exclusion pattern `%s` does not compile: %w", pattern, err)
	}
	f.pattern.MatchTimeout = matchLimit
	return f, nil
}

// Apply returns the labels that pass, and why each of the others does not. Either map may be nil.
func (f *Filter) Apply(labels map[string]string) (passed, leftOut map[string]string) {
	put := func(into *map[string]string, key, value string) {
		if *into == nil {
			*into = map[string]string{}
		}
		(*into)[key] = value
	}
	for key, value := range labels {
		switch {
		case Reserved(key):
			put(&leftOut, key, "keys under volume-manager.io are the manager's own")
		case claimsForTool(key):
			put(&leftOut, key, "a deploy tool claims objects by it, and would prune the child")
		default:
			if why := f.match(key); why != "" {
				put(&leftOut, key, why)
			} else {
				put(&passed, key, value)
			}
		}
	}
	return passed, leftOut
}

func (f *Filter) match(key string) (why string) {
	if f.pattern == nil {
		return ""
	}
	if known, ok := f.verdicts.Get(key); ok {
		return known.(string)
	}
	// The limit is in wall time, so a stalled process gets a second try before the verdict is kept.
	matched, err := f.pattern.MatchString(key)
	if err != nil {
		matched, err = f.pattern.MatchString(key)
	}
	if err != nil {
		why = "the exclusion pattern takes too long on it"
	} else if matched {
		why = "it matches the exclusion pattern"
	}
	f.verdicts.Add(key, why)
	return why
}

// Reserved reports whether a key is under volume-manager.io or one of its subdomains.
func Reserved(key string) bool {
	prefix, _, ok := strings.Cut(key, "/")
	return ok && (prefix == "volume-manager.io" || strings.HasSuffix(prefix, ".volume-manager.io"))
}

func claimsForTool(key string) bool {
	prefix, _, ok := strings.Cut(key, "/")
	switch prefix {
	case "applyset.kubernetes.io", "argocd.argoproj.io", "kapp.k14s.io", "velero.io":
		return ok
	}
	return ok && strings.HasSuffix(prefix, ".toolkit.fluxcd.io")
}
