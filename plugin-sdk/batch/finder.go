package batch

import (
	"context"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

const (
	// minBacklog is how many lookups must be waiting for a page of a listing to be worth more than their own requests.
	minBacklog = 5
	// listingLifetime is how long a listing is kept for later lookups.
	listingLifetime = 5 * time.Minute
)

// Source is a cloud API that can get one disk, or list all the disks of a scope, such as a project.
type Source[D any] interface {
	// Get returns a [pluginsdk.NotFound] error for a disk that does not exist.
	Get(ctx context.Context, scope, id string) (D, error)
	// List returns one page of disks, by ID. The token of the first page is empty, and so is the one after the last.
	List(ctx context.Context, scope, pageToken string) (disks map[string]D, next string, err error)
}

// Finder looks disks up in a cloud that cannot look up a list of IDs. It gets a single disk with one request. For a
// backlog it lists the scope, but only as far as needed, and never more pages than there are lookups waiting.
type Finder[D any] struct {
	source  Source[D]
	options Options
	limiter *Limiter
	// gather makes no request. It holds a lookup back while others keep arriving, which is how a backlog shows.
	gather *Batcher[struct{}]
	pages  singleflight.Group

	mu       sync.Mutex
	listings map[string]*listing[D]
	// waiting has, for each scope, the lookups that a listing may yet answer.
	waiting map[string]map[*waiter]bool
}

// waiter is a lookup, which needs a listing that has started after since.
type waiter struct{ since time.Time }

type listing[D any] struct {
	started   time.Time
	disks     map[string]D
	pageToken string
	complete  bool
}

// isRecentEnough is false for a nil listing.
func (l *listing[D]) isRecentEnough(since time.Time) bool {
	return l != nil && !l.started.Before(since)
}

// NewFinder returns a Finder. Of the options it uses RequestsPerSecond, Burst, Timeout and Quota, which gets a scope.
func NewFinder[D any](options Options, source Source[D]) *Finder[D] {
	options.setDefaults()
	nothing := func(context.Context, string, []string) (struct{}, error) { return struct{}{}, nil }
	return &Finder[D]{
		source:   source,
		options:  options,
		limiter:  NewLimiter(options.RequestsPerSecond, options.Burst),
		gather:   New(Options{MaxKeys: 1000, RequestsPerSecond: 1000}, nothing),
		listings: map[string]*listing[D]{},
		waiting:  map[string]map[*waiter]bool{},
	}
}

// Find returns a disk as it was at some time after since, or with the zero time as it is now. For a volume's zone,
// pass the PersistentVolume's creationTimestamp: an earlier disk may have had the same name. Callers share the result,
// and must not change it.
func (f *Finder[D]) Find(ctx context.Context, scope, id string, since time.Time) (disk D, err error) {
	if now := time.Now(); since.IsZero() || since.After(now) {
		since = now
	}
	disk, found, err := f.findInListing(ctx, scope, id, since)
	if found || err != nil {
		return disk, err
	}
	// A listing can miss a disk while its pages shift, so only a Get can show that a disk does not exist.
	err = f.request(ctx, scope, func(ctx context.Context) (err error) {
		disk, err = f.source.Get(ctx, scope, id)
		return err
	})
	return disk, err
}

func (f *Finder[D]) request(ctx context.Context, scope string, send func(context.Context) error) error {
	quota := f.options.Quota.QuotaOf(scope)
	return f.limiter.Do(ctx, quota, func() error { return attempt(ctx, f.options.Timeout, send) })
}

func (f *Finder[D]) findInListing(
	ctx context.Context, scope, id string, since time.Time,
) (disk D, found bool, err error) {
	if disk, found = f.listed(scope, id, since); found {
		return disk, true, nil
	}
	defer f.wait(scope, &waiter{since})()
	if _, err := f.gather.Do(ctx, "", scope+" "+id); err != nil {
		return disk, false, err
	}
	for pages := 0; ; pages++ {
		disk, found = f.listed(scope, id, since)
		if found || pages >= f.pagesWorthListing(scope, since) {
			return disk, found, nil
		}
		page := f.pages.DoChan(scope, func() (any, error) { return nil, f.listPage(context.WithoutCancel(ctx), scope) })
		select {
		case <-ctx.Done():
			return disk, false, ctx.Err()
		case result := <-page:
			if result.Err != nil {
				return disk, false, nil // A request for this one disk may still work, or else gives the error.
			}
		}
	}
}

// wait counts a lookup as waiting, until done is called.
func (f *Finder[D]) wait(scope string, w *waiter) (done func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.waiting[scope] == nil {
		f.waiting[scope] = map[*waiter]bool{}
	}
	f.waiting[scope][w] = true
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.waiting[scope], w)
		if len(f.waiting[scope]) == 0 {
			delete(f.waiting, scope)
		}
	}
}

func (f *Finder[D]) listed(scope, id string, since time.Time) (disk D, found bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if l := f.listings[scope]; l.isRecentEnough(since) {
		disk, found = l.disks[id]
	}
	return disk, found
}

// countWaiting returns how many lookups the scope's listing is recent enough for, and how many need a new one. The
// caller holds the lock.
func (f *Finder[D]) countWaiting(scope string) (forCurrent, forNew int) {
	for w := range f.waiting[scope] {
		if f.listings[scope].isRecentEnough(w.since) {
			forCurrent++
		}
	}
	return forCurrent, len(f.waiting[scope]) - forCurrent
}

// pagesWorthListing returns how many requests the lookups that wait for the same listing as this one would make by
// themselves, or 0 if it should make its own.
func (f *Finder[D]) pagesWorthListing(scope string, since time.Time) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	forCurrent, forNew := f.countWaiting(scope)
	switch l := f.listings[scope]; {
	case !l.isRecentEnough(since) && forNew >= minBacklog:
		return forNew
	case l.isRecentEnough(since) && !l.complete && forCurrent >= minBacklog:
		return forCurrent
	}
	return 0
}

// listPage adds a page to the scope's listing. It starts a new one, unless a backlog is still waiting for the old.
func (f *Finder[D]) listPage(ctx context.Context, scope string) error {
	f.mu.Lock()
	l := f.listings[scope]
	forCurrent, forNew := f.countWaiting(scope)
	if forNew >= minBacklog && (l == nil || l.complete || forCurrent < minBacklog) {
		l = &listing[D]{started: time.Now(), disks: map[string]D{}}
		f.listings[scope] = l
		time.AfterFunc(listingLifetime, func() { f.drop(scope, l.started) })
	}
	f.mu.Unlock()
	if l == nil || l.complete {
		return nil
	}

	var disks map[string]D
	var next string
	err := f.request(ctx, scope, func(ctx context.Context) (err error) {
		disks, next, err = f.source.List(ctx, scope, l.pageToken)
		return err
	})
	if err != nil {
		if pluginsdk.KindOf(err) != pluginsdk.Throttled {
			f.drop(scope, l.started) // Its page token may have expired.
		}
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.Copy(l.disks, disks)
	l.pageToken, l.complete = next, next == ""
	return nil
}

// drop forgets the scope's listing, unless a later one has replaced it.
func (f *Finder[D]) drop(scope string, started time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if l := f.listings[scope]; l != nil && l.started.Equal(started) {
		delete(f.listings, scope)
	}
}
