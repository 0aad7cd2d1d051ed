package reconcile

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/volumecontrollermanager/volume-controller-manager/test/seeded"
)

func TestNamespacesTakeTurnsInTheLimiter(t *testing.T) {
	var limiter Limiter
	var order []string
	waiters := map[string]*waiter{}
	for _, name := range []string{"a1", "a2", "a3", "a4", "b1", "b2", "c1"} {
		waiters[name] = &waiter{limits: []Limit{{Max: 1}}, admitted: func() { order = append(order, name) }}
		if limiter.request(waiters[name], name[:1], Low) {
			order = append(order, name)
		}
	}
	for i := 0; i < len(order); i++ {
		limiter.release(waiters[order[i]])
	}
	if want := []string{"a1", "a2", "b1", "c1", "a3", "b2", "a4"}; !slices.Equal(order, want) {
		t.Errorf("got %v, want %v", order, want)
	}
}

func TestLimitsHoldAndNothingWaitsWithoutCause(t *testing.T) {
	seeded.Check(t, 500, func(t *rapid.T) {
		var limiter Limiter
		var running, waiting []*waiter
		hasRoom := func(w *waiter) bool {
			return !slices.ContainsFunc(w.limits, func(limit Limit) bool {
				n := 0
				for _, other := range running {
					if slices.Contains(other.limits, limit) {
						n++
					}
				}
				return n >= limit.Max
			})
		}
		releaseOneOf := func(list *[]*waiter) func(*rapid.T) {
			return func(t *rapid.T) {
				if len(*list) == 0 {
					t.Skip()
				}
				i := rapid.IntRange(0, len(*list)-1).Draw(t, "which")
				w := (*list)[i]
				*list = slices.Delete(*list, i, i+1)
				limiter.release(w)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"request": func(t *rapid.T) {
				n := rapid.IntRange(0, 11).Draw(t, "volume")
				w := &waiter{limits: []Limit{{"provider", fmt.Sprint(n % 2), 3}, {"volume", fmt.Sprint(n), 1}}}
				if n%3 > 0 {
					w.limits = append(w.limits, Limit{"node", fmt.Sprint(n % 3), 2})
				}
				w.admitted = func() {
					i := slices.Index(waiting, w)
					if i < 0 || !hasRoom(w) {
						t.Fatalf("%v was admitted beside %d others", w.limits, len(running))
					}
					waiting = slices.Delete(waiting, i, i+1)
					running = append(running, w)
				}
				waiting = append(waiting, w)
				if limiter.request(w, fmt.Sprint(n%4), Priority(rapid.IntRange(0, 1).Draw(t, "priority"))) {
					w.admitted()
				}
			},
			"finish":   releaseOneOf(&running),
			"withdraw": releaseOneOf(&waiting),
			"": func(t *rapid.T) {
				if slices.ContainsFunc(waiting, hasRoom) {
					t.Fatalf("one of %d waiters has room", len(waiting))
				}
			},
		})
	})
}

func TestACallsTimeoutStartsWhenItIsAdmitted(t *testing.T) {
	var limiter Limiter
	limits := []Limit{{Max: 1}}
	first := &waiter{limits: limits, admitted: func() {}}
	limiter.request(first, "", Low)
	deadlines := make(chan time.Time)
	stage := newCallStage(t.Context(), &limiter, func(string, Priority) {})
	stage.lookUp("key", "", Low, &Call{Limits: limits, Timeout: time.Hour, Do: func(ctx context.Context) {
		deadline, _ := ctx.Deadline()
		deadlines <- deadline
	}})

	released := time.Now()
	limiter.release(first)
	if deadline := <-deadlines; deadline.Before(released.Add(time.Hour)) {
		t.Errorf("the deadline is only %s after the admission", deadline.Sub(released))
	}
}

func TestAKeyThatOccupiedASlotQueuesBehindOtherNamespaces(t *testing.T) {
	var admitted []string
	stage := newCallStage(t.Context(), &Limiter{}, func(key string, _ Priority) { admitted = append(admitted, key) })
	limits := []Limit{{Max: 1}}
	stage.occupy("busy/a", limits)
	stage.occupy("busy/b", limits) // An earlier leader may have exceeded the limit.
	for _, key := range []string{"busy/c", "busy/d", "quiet/a"} {
		stage.reserve(key, "", "", limits)
	}
	stage.unreserve("busy/b")
	if len(admitted) > 0 || stage.reserve("busy/a", "", "", limits) {
		t.Fatalf("busy/a kept its slot, or %v got one too early", admitted)
	}
	for i := 0; i < len(admitted); i++ {
		stage.unreserve(admitted[i])
	}
	if want := []string{"busy/c", "quiet/a", "busy/d", "busy/a"}; !slices.Equal(admitted, want) {
		t.Errorf("got %v, want %v", admitted, want)
	}
}
