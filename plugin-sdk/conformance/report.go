package conformance

import (
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"
)

// Status is a check's outcome.
type Status string

// The outcomes.
const (
	Pass Status = "pass"
	Fail Status = "fail"
	Skip Status = "skip"
	// Warn does not fail the report.
	Warn Status = "warn"
)

// Check is one line of a Report.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	// Detail says what was wrong, or why the check was skipped.
	Detail string `json:"detail,omitempty"`
}

// Report is the outcome of Run. Its JSON is the output of `volume-provider-check -o json`.
type Report struct {
	Binary string `json:"binary"`
	// Passed is true if no check failed.
	Passed bool    `json:"passed"`
	Checks []Check `json:"checks"`
}

func (r Report) String() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	counts := map[Status]int{}
	for _, c := range r.Checks {
		counts[c.Status]++
		detail := strings.Join(strings.Fields(c.Detail), " ")
		fmt.Fprintf(table, "%s\t%s\t%s\n", strings.ToUpper(string(c.Status)), c.Name, detail)
	}
	_ = table.Flush()
	fmt.Fprintf(&text, "\n%s: %d checks passed, %d failed, %d skipped, %d with a warning.\n",
		r.Binary, counts[Pass], counts[Fail], counts[Skip], counts[Warn])
	return text.String()
}

// skipError is returned by a check that did not run, and gives the reason.
type skipError string

func (s skipError) Error() string { return string(s) }

// warning is returned by a check that found no fault, but cannot vouch for the provider either.
type warning string

func (w warning) Error() string { return string(w) }

func statusOf(err error) Status {
	if _, ok := errors.AsType[skipError](err); ok {
		return Skip
	}
	if _, ok := errors.AsType[warning](err); ok {
		return Warn
	}
	if err != nil {
		return Fail
	}
	return Pass
}

// add records what a check returned.
func (r *Report) add(name string, err error) {
	check := Check{Name: name, Status: statusOf(err)}
	if err != nil {
		check.Detail = err.Error()
	}
	r.Passed = r.Passed && check.Status != Fail
	r.Checks = append(r.Checks, check)
}
