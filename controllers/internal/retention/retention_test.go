package retention

import (
	"fmt"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"7":                                 "last=7",
		" 7\n":                              "last=7",
		"last=3,daily=7,weekly=4,monthly=6": "last=3,daily=7,weekly=4,monthly=6",
		"Monthly = 6, hourly=24,":           "hourly=24,monthly=6",
		"last=0,daily=500":                  "daily=500",
		"0":                                 "at least 1",
		"-1":                                "negative",
		"last=9,daily=-1":                   "negative",
		"7d":                                "whole numbers",
		"":                                  "whole numbers",
		"daily":                             "whole numbers",
		"dayly=7":                           `"dayly" must be one of`,
		"7,daily=3":                         `"7" must be one of`,
		"daily=7,daily=1":                   "daily twice",
		"last=1,daily=500":                  "at most 500",
		"4294967297":                        "at most 500",
	} {
		keep, err := Parse(text)
		if err == nil && keep.String() != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %q, %v; want %q", text, keep, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("last=3,daily=7")
	f.Fuzz(func(t *testing.T, text string) {
		keep, err := Parse(text)
		if err != nil {
			return
		}
		if again, err := Parse(keep.String()); again != keep {
			t.Errorf("%q is %+v, but its own text is %+v, %v", text, keep, again, err)
		}
		if retainedBy := keep.Select([]time.Time{{}}, time.UTC); len(retainedBy[0]) == 0 {
			t.Errorf("%q does not keep the newest snapshot", text)
		}
	})
}

func TestSelect(t *testing.T) {
	for _, test := range []struct{ keep, zone, times, want string }{
		{"2", "UTC", "03-03T00 03-02T00 03-01T00", "[[last] [last] []]"},
		{"daily=2", "UTC", "03-09T12 03-09T00 03-01T23 03-01T00 02-01T00", "[[daily] [] [daily] [] []]"},
		{"daily=2", "UTC", "03-02T01 03-01T23 03-01T12", "[[daily] [daily] []]"},
		{"daily=2", "Europe/Berlin", "03-02T01 03-01T23 03-01T12", "[[daily] [] [daily]]"},
		// 2 March 2026 is a Monday.
		{"weekly=2", "UTC", "03-03T00 03-02T00 03-01T00 02-28T00", "[[weekly] [] [weekly] []]"},
		{"last=1,monthly=2", "UTC", "03-02T00 03-01T00 02-01T00 01-31T00", "[[last monthly] [] [monthly] []]"},
		// The clocks in Berlin show 02:00 twice on 25 October.
		{"hourly=2", "Europe/Berlin", "10-25T01 10-25T00 10-24T23", "[[hourly] [] [hourly]]"},
	} {
		keep, _ := Parse(test.keep)
		zone, _ := time.LoadLocation(test.zone)
		var times []time.Time
		for text := range strings.FieldsSeq(test.times) {
			at, _ := time.Parse("2006-01-02T15", "2026-"+text)
			times = append(times, at)
		}
		if got := fmt.Sprint(keep.Select(times, zone)); got != test.want {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}
