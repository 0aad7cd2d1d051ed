package loop

import (
	"container/list"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
)

// Queue is a work queue in which fresh keys go ahead of bulk ones, and namespaces are served in turn. Add and AddAfter
// add bulk work.
type Queue struct {
	workqueue.TypedRateLimitingInterface[string]
	lanes *lanes
}

// NewQueue returns a Queue. One with a name has the usual workqueue metrics.
func NewQueue(name string, clock clock.WithTicker) *Queue {
	order := &lanes{urgent: map[string]struct{}{}, inBulk: map[string]*list.Element{}}
	return &Queue{
		lanes: order,
		TypedRateLimitingInterface: workqueue.NewTypedRateLimitingQueueWithConfig(
			workqueue.NewTypedItemExponentialFailureRateLimiter[string](20*time.Millisecond, time.Minute),
			workqueue.TypedRateLimitingQueueConfig[string]{
				DelayingQueue: workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[string]{
					Name: name, Clock: clock,
					Queue: workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[string]{Name: name, Queue: order}),
				}),
			}),
	}
}

// AddFresh adds a key whose own object has just changed, so that someone is waiting for it.
func (q *Queue) AddFresh(key string) {
	q.lanes.mu.Lock()
	q.lanes.urgent[key] = struct{}{}
	q.lanes.mu.Unlock()
	q.Add(key)
}

// AddAll adds bulk work.
func (q *Queue) AddAll(keys []string) {
	for _, key := range keys {
		q.Add(key)
	}
}

// lanes is the order of a Queue. The work queue around it keeps keys distinct.
type lanes struct {
	mu          sync.Mutex
	urgent      map[string]struct{}
	fresh, bulk roundRobin
	inBulk      map[string]*list.Element
	length      int
}

func (l *lanes) Push(key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.length++
	if _, urgent := l.urgent[key]; urgent {
		l.fresh.push(key)
	} else {
		l.inBulk[key] = l.bulk.push(key)
	}
}

func (l *lanes) Touch(key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, urgent := l.urgent[key]; urgent && l.inBulk[key] != nil {
		l.bulk.waiting[namespace(key)].Remove(l.inBulk[key])
		delete(l.inBulk, key)
		l.fresh.push(key)
	}
}

func (l *lanes) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.length
}

func (l *lanes) Pop() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.length--
	key, ok := l.fresh.pop()
	if !ok {
		key, _ = l.bulk.pop()
		delete(l.inBulk, key)
	}
	delete(l.urgent, key)
	return key
}

// roundRobin keeps each namespace's keys in order, and takes from the namespaces in turn.
type roundRobin struct {
	waiting map[string]*list.List
	turns   []string
}

func (r *roundRobin) push(key string) *list.Element {
	ns := namespace(key)
	if r.waiting[ns] == nil {
		if r.waiting == nil {
			r.waiting = map[string]*list.List{}
		}
		r.waiting[ns], r.turns = list.New(), append(r.turns, ns)
	}
	return r.waiting[ns].PushBack(key)
}

func (r *roundRobin) pop() (string, bool) {
	for len(r.turns) > 0 {
		ns := r.turns[0]
		r.turns = r.turns[1:]
		if keys := r.waiting[ns]; keys.Len() > 0 {
			r.turns = append(r.turns, ns)
			return keys.Remove(keys.Front()).(string), true
		}
		delete(r.waiting, ns)
	}
	return "", false
}

func namespace(key string) string {
	return key[:max(0, strings.IndexByte(key, '/'))]
}
