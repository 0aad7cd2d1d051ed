package reconcile

import (
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
)

// workQueue is client-go's work queue in the order of a fairQueue. Its own Add methods add at low priority.
type workQueue struct {
	workqueue.TypedRateLimitingInterface[string]
	order *keyOrder
}

func newWorkQueue(name string, clock clock.WithTicker) *workQueue {
	order := &keyOrder{promoted: sets.New[string](), poppedHigh: sets.New[string](), queued: map[string]position{}}
	ordered := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[string]{Name: name, Queue: order})
	delaying := workqueue.NewTypedDelayingQueueWithConfig(
		workqueue.TypedDelayingQueueConfig[string]{Name: name, Clock: clock, Queue: ordered})
	limited := workqueue.NewTypedRateLimitingQueueWithConfig(
		workqueue.NewTypedItemExponentialFailureRateLimiter[string](20*time.Millisecond, time.Minute),
		workqueue.TypedRateLimitingQueueConfig[string]{DelayingQueue: delaying})
	return &workQueue{TypedRateLimitingInterface: limited, order: order}
}

func (q *workQueue) enqueue(key string, priority Priority) {
	if priority == High {
		q.order.mu.Lock()
		q.order.promoted.Insert(key)
		q.order.mu.Unlock()
	}
	q.Add(key)
}

// next is Get, and also returns the priority at which the key was queued.
func (q *workQueue) next() (key string, priority Priority, shutDown bool) {
	key, shutDown = q.Get()
	q.order.mu.Lock()
	defer q.order.mu.Unlock()
	if q.order.poppedHigh.Has(key) {
		q.order.poppedHigh.Delete(key)
		priority = High
	}
	return key, priority, shutDown
}

// keyOrder implements workqueue.Queue. The work queue around it keeps the keys distinct.
type keyOrder struct {
	mu     sync.Mutex
	keys   fairQueue[string]
	queued map[string]position
	// The work queue passes only keys through, so these two carry the priority in and out.
	promoted, poppedHigh sets.Set[string]
}

func (o *keyOrder) Push(key string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queued[key] = o.keys.push(namespaceOf(key), o.takePriority(key), key)
}

// takePriority clears a key's promotion. The caller holds the lock.
func (o *keyOrder) takePriority(key string) Priority {
	if !o.promoted.Has(key) {
		return Low
	}
	o.promoted.Delete(key)
	return High
}

// Touch is called for a key that is added while it is queued.
func (o *keyOrder) Touch(key string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	priority := o.takePriority(key)
	if at := o.queued[key]; priority == High && at.priority == Low {
		o.keys.remove(at)
		o.queued[key] = o.keys.push(namespaceOf(key), High, key)
	}
}

func (o *keyOrder) Len() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.keys.length
}

func (o *keyOrder) Pop() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	key, _ := o.keys.pop(func(string) bool { return true })
	if o.queued[key].priority == High {
		o.poppedHigh.Insert(key)
	}
	o.queued = deleteAndShrink(o.queued, key)
	return key
}

// deleteAndShrink deletes a key, and returns the map to use from now on. A map keeps the memory of its largest size,
// which bulk work makes large, so one that has become empty is replaced.
func deleteAndShrink[V any](m map[string]V, key string) map[string]V {
	if _, ok := m[key]; ok && len(m) == 1 {
		return map[string]V{}
	}
	delete(m, key)
	return m
}

func namespaceOf(key string) string {
	if namespace, _, found := strings.Cut(key, "/"); found {
		return namespace
	}
	return ""
}
