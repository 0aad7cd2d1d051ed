// Package cronspec parses schedules, and does their time arithmetic. It knows no Kubernetes object, and reads no clock.
package cronspec

import (
	"errors"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // An image from scratch has no zone data.

	"github.com/robfig/cron/v3"
	"k8s.io/utils/lru"
)

const (
	maxLength = 512
	day       = 24 * time.Hour
	// maxEvery keeps sums of durations from overflowing.
	maxEvery = 50 * 365 * day
)

// Schedule is a valid schedule.
type Schedule struct {
	// Text is the schedule without the spaces around it.
	Text string
	// Interval is the shortest time between two runs, daylight saving aside.
	Interval time.Duration
	// fields is nil for @every.
	fields *cron.SpecSchedule
}

// Parser remembers its answers, as thousands of volumes share a few schedules. It is safe for concurrent use.
type Parser struct {
	minInterval time.Duration
	answers     *lru.Cache
}

type answer struct {
	schedule *Schedule
	err      error
}

// NewParser returns a Parser that refuses schedules which fire more often than minInterval.
func NewParser(minInterval time.Duration) *Parser {
	return &Parser{minInterval: minInterval, answers: lru.New(2048)}
}

// Parse returns a schedule, or an error that completes "it is invalid: ".
func (p *Parser) Parse(text string) (*Schedule, error) {
	if len(text) > maxLength {
		return nil, fmt.Errorf("it is longer than %d characters", maxLength)
	}
	if known, ok := p.answers.Get(text); ok {
		return known.(answer).schedule, known.(answer).err
	}
	s, err := parse(strings.Fields(text))
	if err == nil && s.Interval < p.minInterval {
		s, err = nil, fmt.Errorf("it fires %s apart, and --min-schedule-interval is %s", s.Interval, p.minInterval)
	}
	p.answers.Add(text, answer{s, err})
	return s, err
}

// parse takes the zone and @every on itself: robfig/cron panics on some zone prefixes, defaults to the machine's zone,
// and turns a negative duration into a second.
func parse(words []string) (*Schedule, error) {
	zone, rest := time.UTC, words
	if len(words) > 0 && hasZonePrefix(words[0]) {
		_, name, _ := strings.Cut(words[0], "=")
		var err error
		if zone, err = time.LoadLocation(name); err != nil || name == "" || name == "Local" {
			return nil, fmt.Errorf("%q is no time zone, such as Europe/Paris", name)
		}
		rest = words[1:]
	}
	switch {
	case len(rest) == 0:
		return nil, errors.New("it is empty")
	case hasZonePrefix(rest[0]):
		return nil, errors.New("it names two time zones")
	case strings.HasPrefix(rest[0], "@"):
		rest[0] = strings.ToLower(rest[0])
	}
	s := &Schedule{Text: strings.Join(words, " ")}
	if rest[0] == "@every" {
		every, err := time.ParseDuration(strings.Join(rest[1:], " "))
		if err != nil || every < time.Second || every > maxEvery {
			return nil, errors.New("@every takes a duration from 1s to 50 years, in h, m and s, such as 36h")
		}
		s.Interval = every.Truncate(time.Second)
		return s, nil
	}
	parsed, err := cron.ParseStandard(strings.Join(rest, " "))
	if err != nil {
		return nil, err
	}
	fields, ok := parsed.(*cron.SpecSchedule)
	if ok {
		s.Interval = shortestGap(*fields)
	}
	if s.Interval == 0 {
		return nil, errors.New("it never fires")
	}
	s.fields, fields.Location = fields, zone
	return s, nil
}

func hasZonePrefix(word string) bool {
	return strings.HasPrefix(word, "TZ=") || strings.HasPrefix(word, "CRON_TZ=")
}

// shortestGap returns 0 for a schedule that never fires. It looks at the times of a day and at the days apart, so that
// its cost does not grow with the number of runs.
func shortestGap(fields cron.SpecSchedule) time.Duration {
	var times []time.Duration
	for minute := range 24 * 60 {
		if fields.Hour&(1<<(minute/60)) != 0 && fields.Minute&(1<<(minute%60)) != 0 {
			times = append(times, time.Duration(minute)*time.Minute)
		}
	}
	fields.Hour, fields.Minute, fields.Location = 1, 1, time.UTC
	// A fixed start gives the same answer on every replica, in every year.
	date := fields.Next(time.Date(2023, time.December, 31, 0, 0, 0, 0, time.UTC))
	if len(times) == 0 || date.IsZero() {
		return 0
	}
	gap := maxEvery
	for seen := 0; seen < 100 && gap > day && date.Year() < 2036; seen++ {
		next := fields.Next(date)
		gap, date = min(gap, next.Sub(date)), next
	}
	gap -= times[len(times)-1] - times[0]
	for i := 1; i < len(times); i++ {
		gap = min(gap, times[i]-times[i-1])
	}
	return gap
}

// Next returns the first nominal time after a time. Under @every that is one interval later, so pass the last nominal time.
func (s *Schedule) Next(after time.Time) time.Time {
	if s.fields == nil {
		return after.Truncate(time.Second).Add(s.Interval)
	}
	if next := s.fields.Next(after); !next.IsZero() {
		return next
	}
	return after.Add(maxEvery) // robfig/cron looks five years ahead.
}

// Latest returns the last nominal time that is after since and not after until, or the zero time. However many there
// are, it takes a few dozen steps.
func (s *Schedule) Latest(since, until time.Time) time.Time {
	latest := s.Next(since)
	switch {
	case latest.After(until):
		return time.Time{}
	case s.fields == nil:
		return latest.Add(until.Sub(latest).Truncate(s.Interval))
	}
	// No nominal time lies in (none, until].
	for none := until; !s.Next(latest).After(until) && latest.Before(none); {
		middle := latest.Add(none.Sub(latest) / 2)
		if next := s.Next(middle); next.After(until) {
			if none = middle; none.Sub(latest) < time.Second {
				break
			}
		} else {
			latest = next
		}
	}
	return latest
}
