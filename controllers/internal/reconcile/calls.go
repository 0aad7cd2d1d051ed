package reconcile

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/volumecontrollermanager/volume-controller-manager/internal/leadership"
)

// Call is a slow call to a provider.
type Call struct {
	// Limits has at least one limit. The one that most calls share goes first.
	Limits []Limit
	// Namespace is the one whose turn the call takes, if its key does not have one.
	Namespace string
	// Timeout counts from when the call is admitted under its limits. It is 0 if Do sets its own.
	Timeout time.Duration
	// Do makes the call, and leaves the result where the controller's next Decide finds it.
	Do func(ctx context.Context)
}

// run makes a call that has been admitted, unless it was cancelled or another process may be the leader by now.
func (c *Call) run(ctx context.Context) {
	if ctx.Err() != nil || leadership.FromContext(ctx).Check() != nil {
		return
	}
	if c.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.Timeout)
		defer cancel()
	}
	c.Do(ctx)
}

// Do makes a call under its limits, for a caller that can wait for it. It returns an error if ctx ends before the call
// is admitted.
func (l *Limiter) Do(ctx context.Context, priority Priority, call *Call) error {
	admitted := make(chan struct{})
	w := &waiter{limits: call.Limits, admitted: func() { close(admitted) }}
	defer l.release(w)
	if !l.request(w, "", priority) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-admitted:
		}
	}
	call.run(ctx)
	return nil
}

// callStage makes one Reconciler's provider calls, at most one for each key. They run apart from the workers: an
// operation takes minutes, and a provider can batch lookups only if hundreds are in flight. When a call ends, its key
// is enqueued again.
type callStage struct {
	// ctx cancels all calls.
	ctx     context.Context
	limiter *Limiter
	enqueue Enqueue

	mu sync.Mutex
	// active has the lookups that are queued or in flight, and the operations that are in flight.
	active map[string]*pendingCall
	// reserved has the changes that are queued or admitted but not yet started, and the keys that occupy a slot.
	reserved map[string]*pendingCall
	// unwritten has the keys whose operation has ended, until a decision that has seen its result is applied.
	unwritten sets.Set[string]
	// progress is signalled when active or unwritten shrinks.
	progress chan struct{}
}

type pendingCall struct {
	waiter
	uid types.UID
	// occupied says that its slots are in use, so that the key's next change must queue again.
	occupied bool
	// cancelled and cancel need the stage's lock. cancel is set once the call is in flight.
	cancelled bool
	cancel    context.CancelFunc
}

func newCallStage(ctx context.Context, limiter *Limiter, enqueue Enqueue) *callStage {
	return &callStage{
		ctx:       ctx,
		limiter:   limiter,
		enqueue:   enqueue,
		active:    map[string]*pendingCall{},
		reserved:  map[string]*pendingCall{},
		unwritten: sets.New[string](),
		progress:  make(chan struct{}, 1),
	}
}

// lookUp makes a read-only call as soon as it is admitted.
func (s *callStage) lookUp(key string, uid types.UID, priority Priority, call *Call) {
	p := &pendingCall{uid: uid}
	p.limits = call.Limits
	p.admitted = func() {
		go func() {
			s.run(p, call)
			s.finish(key, p, priority)
		}()
	}
	s.mu.Lock()
	s.active[key] = p
	s.mu.Unlock()
	if s.limiter.request(&p.waiter, cmp.Or(call.Namespace, namespaceOf(key)), priority) {
		p.admitted()
	}
}

// reserve reports whether an operation has been admitted. If not, its key is enqueued when it is, so that the decision
// is made again after what may have been a long wait.
func (s *callStage) reserve(key, namespace string, uid types.UID, limits []Limit) bool {
	s.mu.Lock()
	p := s.reserved[key]
	s.mu.Unlock()
	if p == nil || p.occupied || p.uid != uid || !slices.Equal(p.limits, limits) {
		s.unreserve(key)
		p = &pendingCall{uid: uid}
		p.limits = limits
		p.admitted = func() { s.enqueue(key, High) }
		s.mu.Lock()
		s.reserved[key] = p
		s.mu.Unlock()
		s.limiter.request(&p.waiter, cmp.Or(namespace, namespaceOf(key)), Low)
	}
	return s.ctx.Err() == nil && s.limiter.holds(&p.waiter)
}

// occupy takes slots for work that is under way already, even beyond the limits.
func (s *callStage) occupy(key string, limits []Limit) {
	p := &pendingCall{occupied: true}
	p.limits = limits
	// The new slots are taken before the old ones are freed, so that no waiter slips in between.
	s.limiter.force(&p.waiter)
	s.unreserve(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reserved[key] = p
}

// unreserve gives up the slots, or the place in the queue, of an operation that has not started.
func (s *callStage) unreserve(key string) {
	s.mu.Lock()
	p := s.reserved[key]
	s.reserved = deleteAndShrink(s.reserved, key)
	s.mu.Unlock()
	if p != nil {
		s.limiter.release(&p.waiter)
	}
}

// start makes the call of an operation that reserve has admitted.
func (s *callStage) start(key string, call *Call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.reserved[key]
	s.reserved = deleteAndShrink(s.reserved, key)
	s.active[key] = p
	s.unwritten.Insert(key)
	go func() {
		s.run(p, call)
		s.finish(key, p, High)
	}()
}

func (s *callStage) run(p *pendingCall, call *Call) {
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	s.mu.Lock()
	p.cancel = cancel
	cancelled := p.cancelled
	s.mu.Unlock()
	if !cancelled {
		call.run(ctx)
	}
}

func (s *callStage) finish(key string, p *pendingCall, priority Priority) {
	s.limiter.release(&p.waiter)
	s.mu.Lock()
	s.active = deleteAndShrink(s.active, key)
	s.mu.Unlock()
	s.enqueue(key, priority)
	s.signal()
}

func (s *callStage) activeCall(key string) *pendingCall {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.active[key]
}

func (s *callStage) cancel(key string, p *pendingCall) {
	s.mu.Lock()
	p.cancelled = true
	if p.cancel != nil {
		p.cancel()
	}
	s.mu.Unlock()
	if s.limiter.withdraw(&p.waiter) {
		s.finish(key, p, High)
	}
}

func (s *callStage) hasUnwrittenResult(key string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.unwritten.Has(key)
}

func (s *callStage) markResultWritten(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unwritten.Has(key) {
		s.unwritten.Delete(key)
		s.signal()
	}
}

func (s *callStage) signal() {
	select {
	case s.progress <- struct{}{}:
	default:
	}
}

// waitUntil returns when a condition on the stage holds, or ctx ends.
func (s *callStage) waitUntil(ctx context.Context, holds func() bool) {
	for {
		s.mu.Lock()
		done := holds()
		s.mu.Unlock()
		if done {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-s.progress:
		}
	}
}

// waitForResults returns when the result of every operation has been written, or ctx ends.
func (s *callStage) waitForResults(ctx context.Context) {
	s.waitUntil(ctx, func() bool { return len(s.unwritten) == 0 })
}

// close frees every slot, and waits for the calls in flight. The stage's context must have ended, and the workers too.
func (s *callStage) close() {
	for key := range s.reserved {
		s.unreserve(key)
	}
	s.mu.Lock()
	active := maps.Clone(s.active)
	s.mu.Unlock()
	for key, p := range active {
		s.cancel(key, p)
	}
	s.waitUntil(context.Background(), func() bool { return len(s.active) == 0 })
}
