// Package cronspec parses schedules and computes their run times. It knows nothing about Kubernetes objects, and never
// reads the clock.
package cronspec

import (
	"errors"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // An image built from scratch has no time zone database.

	"github.com/robfig/cron/v3"
	"k8s.io/utils/lru"
)

const (
	maxLength = 512
	day       = 24 * time.Hour
	// maxEvery keeps sums of durations from overflowing.
	maxEvery = 50 * 365 * day
)

// Schedule is a parsed, valid schedule.
type Schedule struct {
	// Text is the schedule with its whitespace normalized.
	Text string
	// Interval is the shortest time between two runs, ignoring daylight saving.
	Interval time.Duration
	// StepWarning, if not empty, says that a step is larger than its field, and what the schedule then means.
	StepWarning string

	// fields is nil for @every. It is in UTC, and is matched against the wall clock of zone.
	fields    *cron.SpecSchedule
	zone      *time.Location
	fixedHour bool
	recent    recentGaps
}

// IsInterval reports whether the schedule is @every, whose times depend on where it is counted from.
func (s *Schedule) IsInterval() bool { return s.fields == nil }

// Zone returns the time zone that the schedule names, or UTC.
func (s *Schedule) Zone() *time.Location { return s.zone }

// Parser caches its results, because thousands of volumes share a few schedules. It is safe for concurrent use.
type Parser struct {
	minInterval time.Duration
	results     *lru.Cache
}

type parseResult struct {
	schedule *Schedule
	err      error
}

// NewParser returns a Parser that rejects schedules which fire more often than minInterval.
func NewParser(minInterval time.Duration) *Parser {
	return &Parser{minInterval: minInterval, results: lru.New(2048)}
}

// Parse returns a schedule, or an error that says why it is invalid and refers to the schedule as "it".
func (p *Parser) Parse(text string) (*Schedule, error) {
	if len(text) > maxLength {
		return nil, fmt.Errorf("it is longer than %d characters", maxLength)
	}
	if cached, ok := p.results.Get(text); ok {
		result := cached.(parseResult)
		return result.schedule, result.err
	}
	s, err := parse(strings.Fields(text))
	if err == nil && s.Interval < p.minInterval {
		err = fmt.Errorf("its runs are %s apart, but --min-schedule-interval is %s", s.Interval, p.minInterval)
		s = nil
	}
	p.results.Add(text, parseResult{s, err})
	return s, err
}

// parse handles the time zone and @every itself, because robfig/cron panics on some zone prefixes, defaults to the
// machine's zone, and turns a negative duration into one second.
func parse(words []string) (*Schedule, error) {
	zone, rest := time.UTC, words
	if len(words) > 0 && hasZonePrefix(words[0]) {
		_, name, _ := strings.Cut(words[0], "=")
		var err error
		zone, err = time.LoadLocation(name)
		if err != nil || name == "" || name == "Local" {
			return nil, fmt.Errorf("%q is not a valid time zone, such as Europe/Paris", name)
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
	s := &Schedule{Text: strings.Join(words, " "), zone: zone}
	if rest[0] == "@every" {
		every, err := time.ParseDuration(strings.Join(rest[1:], " "))
		if err != nil || every < time.Second || every > maxEvery {
			return nil, errors.New("@every takes a duration from 1s to 50 years, in h, m and s, such as 36h")
		}
		s.Interval = every.Truncate(time.Second)
		return s, nil
	}
	parsed, err := cron.ParseStandard(strings.Join(withSundayAsZero(rest), " "))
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
	fields.Location = time.UTC
	s.fields, s.fixedHour = fields, hasFixedHour(rest)
	s.StepWarning = explainLargeSteps(rest)
	return s, nil
}

func hasZonePrefix(word string) bool {
	return strings.HasPrefix(word, "TZ=") || strings.HasPrefix(word, "CRON_TZ=")
}

// shortestGap returns the shortest time between two runs, or 0 if the schedule never fires. It examines the times of
// day and the dates separately, so that its cost does not grow with the number of runs.
func shortestGap(fields cron.SpecSchedule) time.Duration {
	var times []time.Duration
	for minute := range 24 * 60 {
		if fields.Hour&(1<<(minute/60)) != 0 && fields.Minute&(1<<(minute%60)) != 0 {
			times = append(times, time.Duration(minute)*time.Minute)
		}
	}
	// Hour and Minute are bit sets. With only bit 0 set, Next steps through the matching dates at midnight.
	fields.Hour, fields.Minute = 1, 1
	fields.Location = time.UTC
	// A fixed start date gives the same result on every replica, in every year.
	date := fields.Next(time.Date(2023, time.December, 31, 0, 0, 0, 0, time.UTC))
	if len(times) == 0 || date.IsZero() {
		return 0
	}
	gap := maxEvery
	for seen := 0; seen < 100 && gap > day && date.Year() < 2036; seen++ {
		next := fields.Next(date)
		gap = min(gap, next.Sub(date))
		date = next
	}
	// Between two dates, the gap runs from the last run of one to the first run of the next.
	gap -= times[len(times)-1] - times[0]
	for i := 1; i < len(times); i++ {
		gap = min(gap, times[i]-times[i-1])
	}
	return gap
}
