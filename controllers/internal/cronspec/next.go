package cronspec

import "time"

// Next returns the first scheduled time after the given one, without any stagger offset. For @every that is one
// interval later, so pass the previous scheduled time.
//
// Clock changes are handled as in Vixie cron. A fixed hour that repeats runs once, and one that is skipped runs right
// after the jump. An hour field with * or a step follows real time. robfig/cron is asked only about wall-clock times,
// as its own arithmetic loses runs in a time zone, and can go backwards.
func (s *Schedule) Next(after time.Time) time.Time {
	after = after.Truncate(time.Second)
	switch {
	case s.fields == nil:
		return after.Add(s.Interval)
	case s.fixedHour:
		return s.nextAtFixedHour(after)
	}
	return s.nextInRealTime(after)
}

// nextInRealTime returns the first instant at which the wall clock matches.
func (s *Schedule) nextInRealTime(after time.Time) time.Time {
	for from := after.Add(time.Second); from.Sub(after) < maxEvery; {
		p := periodAt(from, s.zone)
		next := p.instant(s.nextOnWallClock(p.wallClock(from).Add(-time.Second)))
		if p.lastsPast(next) {
			return next
		}
		from = p.end
	}
	return after.Add(maxEvery)
}

// nextAtFixedHour returns the instant at which the wall clock first reaches or passes a match that it has not reached
// before.
func (s *Schedule) nextAtFixedHour(after time.Time) time.Time {
	p := periodAt(after, s.zone)
	reached := p.wallClock(after)
	if !p.start.IsZero() {
		beforeChange := p.start.Add(-time.Second)
		if earlier := periodAt(beforeChange, s.zone).wallClock(beforeChange); earlier.After(reached) {
			reached = earlier
		}
	}
	match := s.nextOnWallClock(reached)
	for !p.lastsPast(p.instant(match)) {
		change := p.end
		p = periodAt(change, s.zone)
		if p.instant(match).Before(change) {
			return change
		}
	}
	return p.instant(match)
}

// nextOnWallClock takes and returns a wall-clock time, written as if it were in UTC.
func (s *Schedule) nextOnWallClock(after time.Time) time.Time {
	return s.recent.matchAfter(after, s.searchWallClock)
}

func (s *Schedule) searchWallClock(after time.Time) time.Time {
	// robfig/cron gives up after five years, but February 29 can be eight years away.
	for _, from := range []time.Time{after, after.AddDate(4, 0, 0)} {
		if next := s.fields.Next(from); !next.IsZero() {
			return next
		}
	}
	return after.Add(maxEvery)
}

// period is a span of time in which a zone has one offset. A bound that it does not have is zero.
type period struct {
	start, end time.Time
	offset     time.Duration
}

func periodAt(t time.Time, zone *time.Location) period {
	local := t.In(zone)
	_, offset := local.Zone()
	start, end := local.ZoneBounds()
	// Where a zone is given by a rule, Go ends each year's last period after 365 days, even in a leap year.
	if !end.IsZero() && !end.After(t) {
		end = end.Add(day)
	}
	return period{start: start.UTC(), end: end.UTC(), offset: time.Duration(offset) * time.Second}
}

func (p period) wallClock(instant time.Time) time.Time { return instant.UTC().Add(p.offset) }
func (p period) instant(wallClock time.Time) time.Time { return wallClock.Add(-p.offset) }
func (p period) lastsPast(instant time.Time) bool      { return p.end.IsZero() || instant.Before(p.end) }

// Latest returns the last scheduled time in (since, until], or the zero time if there is none. It uses a binary search,
// so it takes a few dozen steps however many runs were missed.
func (s *Schedule) Latest(since, until time.Time) time.Time {
	latest := s.Next(since)
	switch {
	case latest.After(until):
		return time.Time{}
	case s.fields == nil:
		return latest.Add(until.Sub(latest).Truncate(s.Interval))
	}
	// Invariant: there is no scheduled time in (upper, until].
	upper := until
	for !s.Next(latest).After(until) && latest.Before(upper) {
		middle := latest.Add(upper.Sub(latest) / 2)
		if next := s.Next(middle); !next.After(until) {
			latest = next
			continue
		}
		upper = middle
		if upper.Sub(latest) < time.Second {
			break
		}
	}
	return latest
}
