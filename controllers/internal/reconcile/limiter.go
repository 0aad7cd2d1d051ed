package reconcile

import (
	"slices"
	"sync"
)

// Limit caps the calls in flight that have the same Scope and Name, such as "node" and a node's name.
type Limit struct {
	Scope, Name string
	Max         int
}

// Limiter is a keyed concurrency limiter in which namespaces take turns. All controllers share one, so that a limit
// holds across them. Its zero value is ready.
type Limiter struct {
	mu       sync.Mutex
	inFlight map[Limit]int
	// queues has the waiters by their first limit, so that a release need not look at those whose first limit is full.
	queues map[Limit]*fairQueue[*waiter]
}

// waiter is one request for a slot under each of some limits.
type waiter struct {
	limits   []Limit
	admitted func()
	at       position
	state    waiterState
}

type waiterState int

const (
	queued waiterState = iota
	holding
	released
)

// request takes a slot under each of w.limits, until release. There must be at least one limit. If there is no room it
// returns false, and calls w.admitted once there is. That call holds the Limiter's lock, and must not block.
func (l *Limiter) request(w *waiter, namespace string, priority Priority) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	// No queued waiter has room, so this overtakes none that could have gone first.
	if l.hasRoom(w) {
		l.admit(w)
		return true
	}
	if l.queues == nil {
		l.queues = map[Limit]*fairQueue[*waiter]{}
	}
	queue := l.queues[w.limits[0]]
	if queue == nil {
		queue = &fairQueue[*waiter]{}
		l.queues[w.limits[0]] = queue
	}
	w.at = queue.push(namespace, priority, w)
	return false
}

// force takes a slot under each of w.limits, until release, even if there is no room.
func (l *Limiter) force(w *waiter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.admit(w)
}

// withdraw takes a waiter out of its queue, and returns false if it has left the queue already.
func (l *Limiter) withdraw(w *waiter) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.state != queued {
		return false
	}
	l.queues[w.limits[0]].remove(w.at)
	w.state = released
	return true
}

func (l *Limiter) holds(w *waiter) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return w.state == holding
}

// release frees a waiter's slots, or withdraws it if it has none.
func (l *Limiter) release(w *waiter) {
	if l.withdraw(w) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.state != holding {
		return
	}
	w.state = released
	for _, limit := range w.limits {
		l.inFlight[limit]--
		if l.inFlight[limit] == 0 {
			delete(l.inFlight, limit)
		}
	}
	for first, queue := range l.queues {
		for !l.isFull(first) {
			next, found := queue.pop(l.hasRoom)
			if !found {
				break
			}
			l.admit(next)
			next.admitted()
		}
	}
}

func (l *Limiter) isFull(limit Limit) bool { return l.inFlight[limit] >= limit.Max }
func (l *Limiter) hasRoom(w *waiter) bool  { return !slices.ContainsFunc(w.limits, l.isFull) }

func (l *Limiter) admit(w *waiter) {
	if l.inFlight == nil {
		l.inFlight = map[Limit]int{}
	}
	for _, limit := range w.limits {
		l.inFlight[limit]++
	}
	w.state = holding
}
