package policystatus

import (
	"context"
	"time"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/policy"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/timing"
)

const (
	// The PVCs are counted at most every 3 seconds, or in a large cluster every 3 seconds for each 10,000 PVCs.
	minCountInterval    = 3 * time.Second
	countIntervalPerPVC = minCountInterval / 10000
	// maxCountInterval catches changes that cause no watch event, such as the first list of a CRD that was
	// installed late.
	maxCountInterval = 10 * time.Minute
)

// pvcCounts has the numbers of PVCs that each policy of a Set matches.
type pvcCounts struct {
	set    *policy.Set
	byRule map[ruleKey]*ruleCounts
	// countedAt is when the count ended. nextOverdue is when the next volume will become overdue, or zero.
	countedAt, nextOverdue time.Time
	pvcs                   int
}

type ruleKey struct {
	policy    *policy.Policy
	operation string
}

type ruleCounts struct {
	matched, unsupported, overdue int32
	// supportUnknown says that unsupported may be too low, as a provider is down or not synced.
	supportUnknown bool
}

func (c *Controller) countPVCs(ctx context.Context, set *policy.Set) *pvcCounts {
	result := &pvcCounts{set: set, byRule: map[ruleKey]*ruleCounts{}}
	for _, checker := range c.checkers {
		for _, p := range set.All() {
			result.byRule[ruleKey{p, checker.Operation()}] = &ruleCounts{}
		}
	}
	if len(result.byRule) > 0 {
		for _, key := range c.env.Caches.PVCs().Keys() {
			result.pvcs++
			if v := c.policies.Volume(key); v.IsBoundCSI() {
				for _, checker := range c.checkers {
					result.add(ctx, checker, set.Effect(checker.Operation(), v))
				}
			}
		}
	}
	result.countedAt = c.env.Clock.Now()
	return result
}

func (c *pvcCounts) add(ctx context.Context, checker VolumeChecker, effect policy.Effect) {
	if len(effect.Rules) == 0 {
		return
	}
	supported, known := checker.Supports(ctx, effect)
	overdue := checker.Overdue(ctx, effect)
	if overdue.Since.IsZero() {
		c.nextOverdue = timing.Earliest(c.nextOverdue, overdue.Next)
	}
	for _, rule := range effect.Rules {
		counted := c.byRule[ruleKey{rule.Policy, checker.Operation()}]
		counted.matched++
		counted.supportUnknown = counted.supportUnknown || !known
		if known && !supported {
			counted.unsupported++
		}
		if !overdue.Since.IsZero() {
			counted.overdue++
		}
	}
}

// nextDue returns when to count again, given whether something has changed since this count.
func (c *pvcCounts) nextDue(outdated bool) time.Time {
	earliest := c.countedAt.Add(max(minCountInterval, time.Duration(c.pvcs)*countIntervalPerPVC))
	if outdated {
		return earliest
	}
	return timing.Latest(earliest, timing.Earliest(c.nextOverdue, c.countedAt.Add(maxCountInterval)))
}
