package cronspec

import (
	"sync"
	"time"
)

// gap is a span of wall-clock time in which a schedule has no match, and the match that ends it.
type gap struct{ start, match time.Time }

// recentGaps caches the search for the next match. Thousands of volumes ask about different times, but nearly all of
// those lie between the same few runs.
type recentGaps struct {
	mu     sync.Mutex
	gaps   [8]gap
	oldest int
}

// matchAfter returns what search would, which must be the first match after a time.
func (r *recentGaps) matchAfter(after time.Time, search func(time.Time) time.Time) time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, g := range r.gaps {
		if !after.Before(g.start) && after.Before(g.match) {
			return g.match
		}
	}
	match := search(after)
	r.gaps[r.oldest] = gap{start: after, match: match}
	r.oldest = (r.oldest + 1) % len(r.gaps)
	return match
}
