// Package retention says which of a volume's snapshots a `keep` retains. It knows a snapshot only by its time.
package retention

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// MaxTotal bounds the sum of the counts in a Keep.
const MaxTotal = 500

// Keep retains the newest Last snapshots, and the newest of each of the last hours, days, weeks and months that have
// one. One snapshot may count for several of them.
type Keep struct{ Last, Hourly, Daily, Weekly, Monthly int32 }

// Default is the Keep of a volume that has no snapshots, if no source gives one.
func Default() Keep { return Keep{Last: 7} }

// rule is one of the counts in a Keep.
type rule struct {
	name  string
	count *int32
	// period numbers the period that a time is in, on its own wall clock.
	period func(time.Time) int64
}

func (k *Keep) rules() []rule {
	day := func(t time.Time) int64 { return int64(t.Year()*1000 + t.YearDay()) }
	return []rule{
		{"last", &k.Last, time.Time.Unix},
		{"hourly", &k.Hourly, func(t time.Time) int64 { return day(t)*100 + int64(t.Hour()) }},
		{"daily", &k.Daily, day},
		{"weekly", &k.Weekly, func(t time.Time) int64 {
			year, week := t.ISOWeek()
			return int64(year*100 + week)
		}},
		{"monthly", &k.Monthly, func(t time.Time) int64 { return int64(t.Year()*100 + int(t.Month())) }},
	}
}

// Parse reads a Keep such as "7" or "last=3,daily=7". Its error refers to the text as "it".
func Parse(text string) (Keep, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	if !strings.Contains(text, "=") {
		text = "last=" + text
	}
	var k Keep
	var given []string
	rules := k.rules()
	for item := range strings.SplitSeq(strings.TrimSuffix(text, ","), ",") {
		name, number, _ := strings.Cut(item, "=")
		name = strings.TrimSpace(name)
		i := slices.IndexFunc(rules, func(r rule) bool { return r.name == name })
		count, err := strconv.ParseInt(strings.TrimSpace(number), 10, 32)
		switch {
		case i < 0:
			return Keep{}, fmt.Errorf("%.20q must be one of last, hourly, daily, weekly, monthly", name)
		case slices.Contains(given, name):
			return Keep{}, fmt.Errorf("it has %s twice", name)
		case err != nil && !errors.Is(err, strconv.ErrRange):
			return Keep{}, errors.New("it must count snapshots in whole numbers, such as 7 or last=3,daily=7")
		}
		*rules[i].count = int32(count)
		given = append(given, name)
	}
	if err := k.Validate(); err != nil {
		return Keep{}, err
	}
	return k, nil
}

// Validate returns an error that refers to the Keep as "it".
func (k Keep) Validate() error {
	var total int64
	for _, rule := range k.rules() {
		if *rule.count < 0 {
			return errors.New("it must not have a negative count")
		}
		total += int64(*rule.count)
	}
	if total < 1 || total > MaxTotal {
		return fmt.Errorf("it must keep at least 1 snapshot, and at most %d in all", MaxTotal)
	}
	return nil
}

// String returns a text that Parse reads.
func (k Keep) String() string {
	var items []string
	for _, rule := range k.rules() {
		if *rule.count != 0 {
			items = append(items, fmt.Sprint(rule.name, "=", *rule.count))
		}
	}
	return strings.Join(items, ",")
}

// Select takes distinct times, the newest first. It returns for each the names of the counts that retain it, which are
// none for a snapshot that may go. Days, weeks and months are those of a time zone, and weeks start on Monday.
func (k Keep) Select(times []time.Time, zone *time.Location) [][]string {
	retainedBy := make([][]string, len(times))
	for _, rule := range k.rules() {
		var periods []int64
		for i, t := range times {
			if len(periods) == int(*rule.count) {
				break
			}
			if period := rule.period(t.In(zone)); !slices.Contains(periods, period) {
				periods = append(periods, period)
				retainedBy[i] = append(retainedBy[i], rule.name)
			}
		}
	}
	return retainedBy
}
