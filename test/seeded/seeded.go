// Package seeded runs property tests on the same inputs each time, so that a failure in CI repeats on any machine.
package seeded

import (
	"flag"
	"strconv"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

// rapid takes its settings from flags alone, so one check runs at a time.
var one sync.Mutex

// Check tries a property on n inputs. -rapid.seed and -rapid.checks try others, and more.
func Check(t *testing.T, n int, property func(*rapid.T)) {
	t.Helper()
	one.Lock()
	defer one.Unlock()
	given := map[string]bool{}
	flag.Visit(func(f *flag.Flag) { given[f.Name] = true })
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": strconv.Itoa(n), "rapid.nofailfile": "true"} {
		if !given[name] {
			if err := flag.Lookup(name).Value.Set(value); err != nil {
				t.Fatal(err)
			}
		}
	}
	rapid.Check(t, property)
}
