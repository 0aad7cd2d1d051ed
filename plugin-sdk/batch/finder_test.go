package batch_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/batch"
)

// numberedDisks are named 0, 1 and so on, and listed 100 to a page. A disk is the time at which it was read.
type numberedDisks struct {
	count       int
	listErr     error
	gets, pages atomic.Int32
}

func (n *numberedDisks) Get(_ context.Context, _, id string) (time.Time, error) {
	n.gets.Add(1)
	time.Sleep(100 * time.Millisecond)
	if i, _ := strconv.Atoi(id); i >= n.count {
		return time.Time{}, pluginsdk.Errorf(pluginsdk.NotFound, "there is no disk %s", id)
	}
	return time.Now(), nil
}

func (n *numberedDisks) List(_ context.Context, _, token string) (disks map[string]time.Time, next string, _ error) {
	n.pages.Add(1)
	from, _ := strconv.Atoi(token)
	disks = map[string]time.Time{}
	for i := from; i < min(from+100, n.count); i++ {
		disks[fmt.Sprint(i)] = time.Now()
	}
	if from+100 < n.count {
		next = fmt.Sprint(from + 100)
	}
	time.Sleep(100 * time.Millisecond)
	return disks, next, n.listErr
}

func TestTheRequestsOfAFinder(t *testing.T) {
	for name, c := range map[string]struct {
		disks, lookups, stride int
		gets, pages            int32
	}{
		"a lone lookup":                  {disks: 50000, lookups: 1, gets: 1},
		"a few lookups":                  {disks: 50000, lookups: 4, stride: 1, gets: 4},
		"a backlog in two waves":         {disks: 1000, lookups: 1000, stride: 1, pages: 10},
		"a backlog at the start of many": {disks: 50000, lookups: 1000, stride: 1, pages: 10},
		"a small backlog among many":     {disks: 50000, lookups: 10, stride: 5000, pages: 9, gets: 9},
		"a backlog with missing disks":   {disks: 998, lookups: 1000, stride: 1, pages: 10, gets: 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			source, created := &numberedDisks{count: c.disks}, time.Now()
			f := batch.NewFinder(batch.Options{}, source)
			var lookups errgroup.Group
			lookups.SetLimit(600)
			for i := range c.lookups {
				lookups.Go(func() error {
					_, err := f.Find(t.Context(), "project", fmt.Sprint(i*c.stride), created)
					if isMissing := i*c.stride >= c.disks; (err != nil) != isMissing {
						t.Errorf("%s: disk %d: got %v", name, i*c.stride, err)
					}
					return nil
				})
			}
			_ = lookups.Wait()
			if source.gets.Load() != c.gets || source.pages.Load() != c.pages {
				t.Errorf("%s: got %d gets and %d pages", name, source.gets.Load(), source.pages.Load())
			}
		})
	}
}

func findAll(t *testing.T, f *batch.Finder[time.Time], n int, since time.Time, want pluginsdk.ErrorKind) {
	start := time.Now()
	var lookups sync.WaitGroup
	for i := range n {
		lookups.Go(func() {
			readAt, err := f.Find(t.Context(), "project", fmt.Sprint(i), since)
			isStale := readAt.Before(since) || since.IsZero() && readAt.Before(start)
			if pluginsdk.KindOf(err) != want || err == nil && isStale {
				t.Errorf("disk %d: got %v, %v at %v", i, readAt, err, start)
			}
		})
	}
	lookups.Wait()
}

func TestAListingAnswersOnlyForOlderVolumes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, created := &numberedDisks{count: 50}, time.Now()
		f := batch.NewFinder(batch.Options{}, source)
		findAll(t, f, 50, created, "")
		findAll(t, f, 50, created, "")
		findAll(t, f, 1, time.Now(), "")
		findAll(t, f, 1, time.Time{}, "")
		findAll(t, f, 50, time.Now(), "")
		time.Sleep(time.Hour)
		findAll(t, f, 50, created, "")
		if source.gets.Load() != 2 || source.pages.Load() != 3 {
			t.Errorf("got %d gets and %d pages", source.gets.Load(), source.pages.Load())
		}
	})
}

func TestAFinderObeysRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := &numberedDisks{count: 50, listErr: pluginsdk.Throttledf(20*time.Minute, "slow down")}
		f := batch.NewFinder(batch.Options{}, source)
		findAll(t, f, 50, time.Time{}, pluginsdk.Throttled)
		source.listErr = nil
		time.Sleep(19 * time.Minute)
		findAll(t, f, 1, time.Time{}, pluginsdk.Throttled)
		time.Sleep(2 * time.Minute)
		findAll(t, f, 50, time.Time{}, "")
		if source.gets.Load() != 0 || source.pages.Load() != 2 {
			t.Errorf("got %d gets and %d pages", source.gets.Load(), source.pages.Load())
		}
	})
}

func TestAFinderGetsEachDiskIfItMayNotList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := &numberedDisks{count: 50, listErr: pluginsdk.Errorf(pluginsdk.PermissionDenied, "only some disks")}
		findAll(t, batch.NewFinder(batch.Options{}, source), 50, time.Time{}, "")
	})
}
