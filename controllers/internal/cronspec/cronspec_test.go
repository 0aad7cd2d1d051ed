package cronspec

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/volumecontrollermanager/volume-controller-manager/test/seeded"
)

var noon = time.Date(2026, time.March, 27, 12, 0, 0, 0, time.UTC)

func TestValidSchedules(t *testing.T) {
	for text, want := range map[string]string{
		"  0  3 * * * ":                  "2026-03-28T03:00:00Z 24h0m0s",
		"@Weekly":                        "2026-03-29T00:00:00Z 168h0m0s",
		"@monthly":                       "2026-04-01T00:00:00Z 672h0m0s",
		"*/25 * * * *":                   "2026-03-27T12:25:00Z 10m0s",
		"0 1,23 * * MON-FRI":             "2026-03-27T23:00:00Z 2h0m0s",
		"0 0 29 2 *":                     "2028-02-29T00:00:00Z 35064h0m0s",
		"@every 90m":                     "2026-03-27T13:30:00Z 1h30m0s",
		"CRON_TZ=Asia/Kolkata 0 3 * * *": "2026-03-27T21:30:00Z 24h0m0s",
		// 02:30 does not exist in Paris on the 29th.
		"TZ=Europe/Paris 30 2 * * SUN": "2026-03-29T01:00:00Z 168h0m0s",
		"0 0 * * 6-7":                  "2026-03-28T00:00:00Z 24h0m0s",
		"0 0 * * Mon-7/3":              "2026-03-29T00:00:00Z 24h0m0s",
		"0 0 * * 2-7/2":                "2026-03-28T00:00:00Z 48h0m0s",
	} {
		s, err := NewParser(time.Minute).Parse(text)
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		// The machine's own zone must not matter.
		next := s.Next(noon.In(time.FixedZone("", 7*3600)))
		if got := fmt.Sprint(next.UTC().Format(time.RFC3339), " ", s.Interval); got != want {
			t.Errorf("%q: next and interval %s, want %s", text, got, want)
		}
	}
}

func TestInvalidSchedules(t *testing.T) {
	for text, want := range map[string]string{
		"":                               "empty",
		"TZ=UTC":                         "empty",
		"TZ=":                            "not a valid time zone",
		"CRON_TZ=Mars/Olympus 0 3 * * *": "Mars/Olympus",
		"TZ=Local @daily":                "not a valid time zone",
		"TZ=UTC TZ=UTC":                  "two time zones",
		"0 0 30 2 *":                     "never fires",
		", * * * *":                      "never fires",
		"0 0 * * * *":                    "5 fields",
		"0 0 * * 8":                      "above maximum",
		"0 0 * * 7-1":                    "beyond end",
		"0 0 * * 1-7/0":                  "above maximum",
		"weekly":                         "5 fields",
		"@every -1h":                     "@every takes",
		"@every 1d":                      "@every takes",
		"@every":                         "@every takes",
		"@fortnightly":                   "unrecognized",
		"@every 59m":                     "--min-schedule-interval",
		"0,59 3 * * 0":                   "59m0s apart",
		strings.Repeat("1,", 300):        "longer than",
	} {
		if _, err := NewParser(time.Hour).Parse(text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q gave %v, want an error with %q", text, err, want)
		}
	}
}

func TestAStepLargerThanItsFieldIsExplained(t *testing.T) {
	for text, want := range map[string]string{
		"*/90 * * * *":               "0 * * * *",
		"TZ=Asia/Tokyo 5 2/36 * * *": "5 2 * * *",
		"0 0 */45 3-9/13,12 *":       "0 0 1 3,12 *",
		"*/60 */24 */31 */12 *":      "",
		"@daily":                     "",
	} {
		s, err := NewParser(0).Parse(text)
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		if _, meaning, _ := strings.Cut(s.StepWarning, "so it means "); strings.Trim(meaning, `"`) != want {
			t.Errorf("%q is explained as %q, want the meaning %q", text, s.StepWarning, want)
		}
	}
}

func TestLatestAgreesWithRepeatedNext(t *testing.T) {
	parser := NewParser(0)
	seeded.Check(t, 2000, func(t *rapid.T) {
		s, _ := parser.Parse(rapid.SampledFrom([]string{
			"*/7 * * * *", "@hourly", "@every 37m", "5,6 2,3 * * *", "@weekly",
			"TZ=Europe/Paris 30 1-3 * * *", "TZ=America/Santiago 0 0 * * *",
		}).Draw(t, "schedule"))
		since := noon.Add(time.Duration(rapid.Int64Range(0, int64(365*day)).Draw(t, "since")))
		until := since.Add(time.Duration(rapid.Int64Range(int64(-day), int64(12*day)).Draw(t, "outage")))
		var want time.Time
		for next := s.Next(since); !next.After(until); next = s.Next(next) {
			want = next
		}
		if got := s.Latest(since, until); !got.Equal(want) {
			t.Fatalf("got %s, want %s", got, want)
		}
	})
}

func TestNextDoesNotDependOnEarlierCalls(t *testing.T) {
	parser := NewParser(0)
	seeded.Check(t, 1000, func(t *rapid.T) {
		text := rapid.SampledFrom([]string{"*/7 * * * *", "@hourly", "TZ=Europe/Paris 30 1-3 * * *"}).Draw(t, "text")
		used, _ := parser.Parse(text)
		fresh, _ := parse(strings.Fields(text))
		// Half minutes often fall on a scheduled time, and the days include a clock change.
		after := noon.Add(time.Duration(rapid.IntRange(0, 3*24*120).Draw(t, "after")) * 30 * time.Second)
		if got, want := used.Next(after), fresh.Next(after); !got.Equal(want) {
			t.Fatalf("after %s got %s, want %s", after, got, want)
		}
	})
}

func FuzzSchedule(f *testing.F) {
	for _, seed := range []string{
		"TZ=", "CRON_TZ=UTC @every 1s", "* * * * *", "0-59/9999999999 ? ? ? ?",
		"@every 400000h", "TZ=../x * * * * *", "0 0 31 * 0", "TZ=Pacific/Chatham 0 3 * * 5-7/2",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		parser := NewParser(0)
		s, err := parser.Parse(text)
		if err != nil {
			return
		}
		again, err := parser.Parse(s.Text)
		if err != nil || again.Text != s.Text {
			t.Errorf("%q gave the text %q, which parses as %+v, %v", text, s.Text, again, err)
		}
		until := noon.AddDate(3, 0, 0)
		latest := s.Latest(noon, until)
		if s.Interval <= 0 || !s.Next(noon).After(noon) || latest.After(until) {
			t.Errorf("%q gave %+v, and the latest time %s", text, s, latest)
		}
	})
}
