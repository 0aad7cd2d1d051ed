package timing

import (
	"errors"
	"fmt"
	"time"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/cronspec"
)

// Window is a maintenance window: it opens on a schedule, and stays open for a while. A nil Window is always open, and
// the zero Window never is.
type Window struct {
	opens    *cronspec.Schedule
	duration time.Duration
}

// NewWindow returns a Window, or an error that refers to its schedule as "it".
func NewWindow(opens *cronspec.Schedule, duration time.Duration) (*Window, error) {
	if opens.IsInterval() {
		return nil, errors.New("it must name times of day, which @every does not")
	}
	return &Window{opens: opens, duration: duration}, nil
}

// NeverOpens reports whether this is the zero Window.
func (w *Window) NeverOpens() bool { return w != nil && w.opens == nil }

// opening returns the span that contains t, or else the next one.
func (w *Window) opening(t time.Time) (start, end time.Time) {
	start = w.opens.Next(t.Add(-w.duration))
	return start, start.Add(w.duration)
}

// NextOpen returns the first time from t on at which the window is open, or the zero time if it never opens.
func (w *Window) NextOpen(t time.Time) time.Time {
	switch {
	case w == nil:
		return t
	case w.NeverOpens():
		return time.Time{}
	}
	start, _ := w.opening(t)
	return Latest(t, start)
}

// NextClose returns when the opening that contains t ends, or else the next one, even if another opening has begun by
// then. It returns the zero time for a nil or zero Window.
func (w *Window) NextClose(t time.Time) time.Time {
	if w == nil || w.NeverOpens() {
		return time.Time{}
	}
	_, end := w.opening(t)
	return end
}

// Describe says when the window opens, and how it stands now.
func (w *Window) Describe(now time.Time) string {
	if w.NeverOpens() {
		return "closed until the policy is fixed"
	}
	start, end := w.opening(now)
	state := fmt.Sprint("open until ", Timestamp(end))
	if start.After(now) {
		state = fmt.Sprint("closed until ", Timestamp(start))
	}
	return fmt.Sprintf("opens at %q for %s; %s", w.opens.Text, w.duration, state)
}
