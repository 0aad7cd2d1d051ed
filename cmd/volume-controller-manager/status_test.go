package main

import (
	"errors"
	"testing"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
)

func TestTheExitStatusOfStatus(t *testing.T) {
	type summary = decision.StatusSummary
	detailed := statusFlags{detailedExitCode: true}
	olderThan := statusFlags{detailedExitCode: true, olderThan: []string{"keyrotation=90d"}}
	for name, c := range map[string]struct {
		flags       statusFlags
		summary     summary
		errors      []string
		lacksBinary bool
		want        int
	}{
		"healthy":                        {flags: detailed, summary: summary{Volumes: 1}},
		"a problem":                      {summary: summary{Problems: 1}},
		"a problem, in detail":           {flags: detailed, summary: summary{Problems: 1}, want: 2},
		"a volume that is too old":       {flags: olderThan, summary: summary{Volumes: 1}, want: 2},
		"an error":                       {errors: []string{"forbidden"}, want: 1},
		"a failed check, and a problem":  {flags: detailed, summary: summary{Problems: 1, Incomplete: 1}, want: 1},
		"a missing binary":               {lacksBinary: true},
		"a missing binary and a problem": {flags: detailed, summary: summary{Problems: 1}, lacksBinary: true, want: 1},
	} {
		var missing error
		if c.lacksBinary {
			missing = errors.New("a binary is missing")
		}
		got := 0
		if err := c.flags.result(&decision.Status{Summary: c.summary, Errors: c.errors}, missing); err != nil {
			got = 1
			if errors.Is(err, errDetailedExitCode) {
				got = 2
			}
		}
		if got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
