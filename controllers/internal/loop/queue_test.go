package loop

import (
	"slices"
	"testing"

	"k8s.io/utils/clock"
)

func TestFreshWorkGoesFirstAndNamespacesTakeTurns(t *testing.T) {
	q := NewQueue("", clock.RealClock{})
	defer q.ShutDown()
	for _, key := range []string{"busy/1", "busy/2", "busy/3", "busy/4", "quiet/1", "moved/1", "busy/1"} {
		q.Add(key)
	}
	for _, key := range []string{"busy/4", "moved/1", "busy/5", "busy/4"} {
		q.AddFresh(key)
	}
	var order []string
	for q.Len() > 0 {
		key, _ := q.Get()
		order = append(order, key)
		q.Done(key)
	}
	if want := []string{"busy/4", "moved/1", "busy/5", "busy/1", "quiet/1", "busy/2", "busy/3"}; !slices.Equal(order, want) {
		t.Errorf("served %v, want %v", order, want)
	}
}
