package timing

import (
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/cronspec"
	"github.com/volumecontrollermanager/volume-controller-manager/test/seeded"
)

// at returns a time, given as DD HH:MM, in January 2030. The 6th is a Sunday.
func at(text string) time.Time {
	t, _ := time.Parse("2006-01-02 15:04", "2030-01-"+text)
	return t
}

func schedule(text string) *cronspec.Schedule {
	s, err := cronspec.NewParser(0).Parse(text)
	if err != nil {
		panic(err)
	}
	return s
}

func window(opens string, duration time.Duration) *Window {
	return &Window{opens: schedule(opens), duration: duration}
}

func TestNextRun(t *testing.T) {
	night := window("0 22 * * *", 6*time.Hour)
	for name, c := range map[string]struct {
		schedule                     string
		window                       *Window
		since, now, scheduled, start string
	}{
		"no window":                    {"@daily", nil, "01 12:00", "01 13:00", "02 00:00", "02 00:00"},
		"due inside the window":        {"@daily", night, "01 12:00", "01 13:00", "02 00:00", "02 00:00"},
		"due outside it":               {"0 12 * * *", night, "01 12:00", "02 13:00", "02 12:00", "02 22:00"},
		"due as it closes":             {"0 4 * * *", night, "01 12:00", "01 13:00", "02 04:00", "02 22:00"},
		"missed, and it is closed":     {"@weekly", night, "01 12:00", "08 10:00", "06 00:00", "08 22:00"},
		"missed, and it is open":       {"@weekly", night, "01 12:00", "08 03:00", "06 00:00", "07 22:00"},
		"a later time takes its place": {"@hourly", night, "01 03:00", "01 10:30", "01 22:00", "01 22:00"},
		"an interval":                  {"@every 36h", night, "01 00:00", "01 01:00", "02 12:00", "02 22:00"},
		"another time zone": {
			"0 12 * * *", window("CRON_TZ=Asia/Tokyo 0 1 * * *", time.Hour),
			"01 00:00", "01 01:00", "01 12:00", "01 16:00",
		},
		"it never opens": {"@daily", &Window{}, "01 12:00", "03 01:00", "03 00:00", ""},
	} {
		run := Timetable{Schedule: schedule(c.schedule), Window: c.window}.NextRun(at(c.since), at(c.now))
		if !run.Scheduled.Equal(at(c.scheduled)) || !run.Start.Equal(at(c.start)) {
			t.Errorf("%s: the run of %s starts at %s", name, run.Scheduled, run.Start)
		}
	}
}

func TestNextClose(t *testing.T) {
	night := window("0 22 * * *", 6*time.Hour)
	for name, c := range map[string]struct {
		window    *Window
		now, want string
	}{
		"no window":             {nil, "01 12:00", ""},
		"it never opens":        {&Window{}, "01 12:00", ""},
		"it is closed":          {night, "01 12:00", "02 04:00"},
		"as it opens":           {night, "01 22:00", "02 04:00"},
		"just before it closes": {night, "02 03:59", "02 04:00"},
		"as it closes":          {night, "02 04:00", "03 04:00"},
		"adjacent openings":     {window("0 0 * * 6,0", 24*time.Hour), "05 12:00", "06 00:00"},
	} {
		if got := c.window.NextClose(at(c.now)); !got.Equal(at(c.want)) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestCatchUpRunsAreSpreadOverTheOpening(t *testing.T) {
	perHalfHour := map[time.Duration]int{}
	for seed := range 400 {
		nightly := window("0 22 * * *", 3*time.Hour)
		timetable := Timetable{schedule("@weekly"), 2 * time.Hour, string(rune(seed)), nightly}
		start := timetable.NextRun(at("01 12:00"), at("08 10:00")).Start
		perHalfHour[start.Sub(at("08 22:00")).Truncate(30*time.Minute)]++
	}
	for offset, n := range perHalfHour {
		if offset < 0 || offset >= 90*time.Minute || n < 100 {
			t.Errorf("%d of 400 runs start %s after the opening", n, offset)
		}
	}
}

// The test plays a controller that sleeps until each announced start, with outages in between.
func TestRunsStartOnlyInsideTheWindowAndAreNeverStarvedOrFalselyOverdue(t *testing.T) {
	seeded.Check(t, 300, func(t *rapid.T) {
		texts := []string{"@hourly", "30 * * * *", "0 12 * * *", "@weekly", "@every 7h", "*/10 3,4 * * *"}
		openingHour := rapid.IntRange(0, 23).Draw(t, "opening hour")
		duration := time.Duration(rapid.IntRange(5, 1500).Draw(t, "minutes")) * time.Minute
		timetable := Timetable{
			Schedule: schedule(rapid.SampledFrom(texts).Draw(t, "schedule")),
			Stagger:  time.Duration(rapid.IntRange(0, 30).Draw(t, "stagger")) * time.Hour,
			Seed:     rapid.String().Draw(t, "seed"),
			Window:   window(fmt.Sprintf("0 %d * * *", openingHour), duration),
		}
		since, now := at("01 00:00"), at("01 00:00")
		for range 20 {
			deadline := timetable.Deadline(now)
			outage := time.Duration(max(0, rapid.IntRange(-5000, 5000).Draw(t, "outage"))) * time.Minute
			now = now.Add(outage)
			run := timetable.NextRun(since, now)
			if !run.IsDue(now) {
				now = run.Start
				if again := timetable.NextRun(since, now); !again.IsDue(now) && duration <= 24*time.Hour {
					t.Fatalf("a start at %s was announced, and is then put off to %s", now, again.Start)
				}
			}
			sinceOpening := now.Sub(at("01 00:00").Add(time.Duration(openingHour-24)*time.Hour)) % (24 * time.Hour)
			if sinceOpening >= duration || !run.Scheduled.After(since) || run.Scheduled.After(now) {
				t.Fatalf("the run of %s starts at %s, after that of %s", run.Scheduled, now, since)
			}
			if outage == 0 && !OverdueAt(now, deadline).Since.IsZero() {
				t.Fatalf("a run that is on time at %s is overdue since %s", now, deadline.Due)
			}
			since = run.Scheduled
		}
	})
}
