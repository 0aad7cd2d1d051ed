package reconcile

import (
	"fmt"
	"slices"
	"testing"

	"k8s.io/utils/clock"
)

func TestHighPriorityGoesFirstAndNamespacesTakeTurns(t *testing.T) {
	q := newWorkQueue("", clock.RealClock{})
	defer q.ShutDown()
	Enqueue(q.enqueue).All([]string{"busy/1", "busy/2", "busy/3", "busy/4", "quiet/1", "moved/1", "busy/1"})
	for _, key := range []string{"busy/4", "moved/1", "busy/5", "busy/4"} {
		q.enqueue(key, High)
	}
	var order []string
	for q.Len() > 0 {
		key, priority, _ := q.next()
		order = append(order, key+map[Priority]string{High: "!"}[priority])
		q.Done(key)
	}
	want := []string{"busy/4!", "moved/1!", "busy/5!", "busy/1", "quiet/1", "busy/2", "busy/3"}
	if !slices.Equal(order, want) {
		t.Errorf("got %v, want %v", order, want)
	}
}

func TestABusyNamespaceDoesNotStarveADueRun(t *testing.T) {
	q := newWorkQueue("", clock.RealClock{})
	defer q.ShutDown()
	for i := range 100 {
		q.enqueue(fmt.Sprint("busy/", i), High)
	}
	q.AddAfter("quiet/due", 0)
	for range maxHighInARow + 1 {
		key, _, _ := q.next()
		if key == "quiet/due" {
			return
		}
		q.Done(key)
		q.enqueue(key, High)
	}
	t.Error("the due key is still waiting")
}

func TestAKeyKeepsItsPriorityOnlyUntilItIsTaken(t *testing.T) {
	q := newWorkQueue("", clock.RealClock{})
	defer q.ShutDown()
	take := func(want Priority) {
		t.Helper()
		if _, got, _ := q.next(); got != want {
			t.Errorf("got the priority %d, want %d", got, want)
		}
	}
	q.enqueue("key", High)
	q.enqueue("key", High)
	q.enqueue("key", Low)
	take(High)
	q.enqueue("key", Low)
	q.Done("key")
	take(Low)
	q.enqueue("key", High)
	q.Done("key")
	take(High)
}
