package batch_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/batch"
)

// These tests run on synctest's clock, so their durations are exact and take no time.

func TestConcurrentCallsShareRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var requests atomic.Int32
		fetch := func(_ context.Context, group string, keys []string) ([]string, error) {
			requests.Add(1)
			if len(keys) == 0 || len(keys) > 100 {
				t.Errorf("a request for %d keys", len(keys))
			}
			return append(keys, group), nil
		}
		b := batch.New(batch.Options{MaxKeys: 100}, fetch)
		var calls sync.WaitGroup
		for i := range 500 {
			time.Sleep(500 * time.Microsecond)
			calls.Go(func() {
				group, key := fmt.Sprint("group-", i%2), fmt.Sprint(i)
				got, err := b.Do(t.Context(), group, key)
				if err != nil || !slices.Contains(got, key) || !slices.Contains(got, group) {
					t.Errorf("key %s got %v, %v", key, got, err)
				}
			})
		}
		calls.Wait()
		if requests.Load() != 6 {
			t.Errorf("%d requests for 250 keys in each of two groups, want 6", requests.Load())
		}

		start := time.Now()
		if _, err := b.Do(t.Context(), "group-0", "alone"); err != nil || time.Since(start) > 2*time.Millisecond {
			t.Errorf("a single call waited %s: %v", time.Since(start), err)
		}
	})
}

func TestAPauseInABacklogDoesNotCostARequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var requests atomic.Int32
		b := batch.New(batch.Options{MaxKeys: 100}, func(context.Context, string, []string) (int, error) {
			requests.Add(1)
			time.Sleep(100 * time.Millisecond)
			return 0, nil
		})
		var calls sync.WaitGroup
		for i := range 200 {
			if i == 101 {
				time.Sleep(30 * time.Millisecond)
			}
			calls.Go(func() { _, _ = b.Do(t.Context(), "group", fmt.Sprint(i)) })
		}
		calls.Wait()
		if requests.Load() != 2 {
			t.Errorf("%d requests for 200 keys, want 2", requests.Load())
		}
	})
}

func TestThrottlingBacksOffOnlyThatGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent []time.Time
		b := batch.New(batch.Options{}, func(_ context.Context, group string, _ []string) (int, error) {
			if group == "unthrottled" {
				return 0, nil
			}
			sent = append(sent, time.Now())
			return 0, pluginsdk.Errorf(pluginsdk.Throttled, "slow down")
		})
		for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(10 * time.Millisecond) {
			_, err := b.Do(t.Context(), "busy", "key")
			if pluginsdk.KindOf(err) != pluginsdk.Throttled || pluginsdk.RetryAfter(err) <= 0 {
				t.Fatalf("got %v, want throttled with a retry delay", err)
			}
		}
		if len(sent) != 6 {
			t.Errorf("%d requests in a minute, want 6: after 0, 1, 3, 7, 15 and 31 seconds", len(sent))
		}
		if _, err := b.Do(t.Context(), "unthrottled", "key"); err != nil {
			t.Errorf("another group got %v", err)
		}
	})
}

func TestRequestIsCancelledWithItsLastCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		ended := make(chan time.Duration, 1)
		b := batch.New(batch.Options{}, func(ctx context.Context, _ string, _ []string) (int, error) {
			<-ctx.Done()
			ended <- time.Since(start)
			return 0, ctx.Err()
		})
		for _, limit := range []time.Duration{time.Second, 3 * time.Second} {
			go func() {
				ctx, cancel := context.WithTimeout(t.Context(), limit)
				defer cancel()
				_, err := b.Do(ctx, "", limit.String())
				if !errors.Is(err, context.DeadlineExceeded) || time.Since(start) != limit {
					t.Errorf("the caller with %s got %v after %s", limit, err, time.Since(start))
				}
			}()
		}
		if after := <-ended; after != 3*time.Second {
			t.Errorf("the request ended after %s", after)
		}
	})
}

func TestPanicFailsOnlyItsBatch(t *testing.T) {
	b := batch.New(batch.Options{}, func(_ context.Context, _ string, keys []string) (byte, error) {
		return keys[0][0], nil // Panics for an empty key.
	})
	if _, err := b.Do(t.Context(), "", ""); err == nil {
		t.Error("no error from a panic")
	}
	if got, err := b.Do(t.Context(), "", "k"); got != 'k' || err != nil {
		t.Errorf("after a panic: %v, %v", got, err)
	}
}

func TestRequestsAreFilledUpToMaxBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var got []string
		b := batch.New(batch.Options{MaxBytes: 8}, func(_ context.Context, _ string, keys []string) (int, error) {
			mu.Lock()
			defer mu.Unlock()
			got = append(got, strings.Join(keys, ","))
			return 0, nil
		})
		var calls sync.WaitGroup
		for _, key := range []string{"aa", "bb", "aa", "cc", "bb", "dddd", "eeee", "far-too-long", "g"} {
			calls.Go(func() { _, _ = b.Do(t.Context(), "", key) })
			synctest.Wait()
		}
		calls.Wait()
		slices.Sort(got)
		if want := []string{"aa,bb,cc", "dddd", "eeee", "far-too-long", "g"}; !slices.Equal(got, want) {
			t.Errorf("got the requests %q, want %q", got, want)
		}
	})
}

// doAll asks for the keys 000 to 199 at once, and returns the errors by key.
func doAll(ctx context.Context, b *batch.Batcher[[]string]) map[string]error {
	var mu sync.Mutex
	failed := map[string]error{}
	var calls sync.WaitGroup
	for i := range 200 {
		calls.Go(func() {
			key := fmt.Sprintf("%03d", i)
			result, err := b.Do(ctx, "", key)
			mu.Lock()
			defer mu.Unlock()
			if !slices.Contains(result, key) {
				failed[key] = err
			}
		})
	}
	calls.Wait()
	return failed
}

func TestSplit(t *testing.T) {
	refused := batch.Split(pluginsdk.Errorf(pluginsdk.Unavailable, "bad request"))
	throttled := batch.Split(pluginsdk.Errorf(pluginsdk.Throttled, "slow down"))
	always := func([]string) bool { return true }
	for name, test := range map[string]struct {
		fails                    func(keys []string) bool
		err                      error
		wantFailed, wantRequests int
	}{
		"one key is at fault":  {func(keys []string) bool { return slices.Contains(keys, "000") }, refused, 1, 17},
		"the size is at fault": {func(keys []string) bool { return len(keys) > 50 }, refused, 0, 7},
		"every key is refused": {always, refused, 200, 399},
		"an unmarked error":    {always, errors.New("outage"), 200, 1},
		"throttled":            {always, throttled, 200, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			start, requests := time.Now(), 0
			b := batch.New(batch.Options{Burst: 1}, func(_ context.Context, _ string, keys []string) ([]string, error) {
				if time.Since(start) < time.Duration(requests)*time.Second/8 {
					t.Errorf("%s: request %d exceeds the rate limit", name, requests)
				}
				requests++
				if test.fails(keys) {
					return nil, test.err
				}
				return keys, nil
			})
			failed := doAll(t.Context(), b)
			if len(failed) != test.wantFailed || requests != test.wantRequests {
				t.Errorf("%s: %d keys failed in %d requests, want %d in %d",
					name, len(failed), requests, test.wantFailed, test.wantRequests)
			}
			for key, err := range failed {
				if !errors.Is(err, test.err) || pluginsdk.KindOf(err) != pluginsdk.KindOf(test.err) {
					t.Fatalf("%s: key %s got %v", name, key, err)
				}
			}
		})
	}
}

func TestSplittingEndsWithItsLastCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refused := errors.New("bad request")
		var requests atomic.Int32
		b := batch.New(batch.Options{}, func(context.Context, string, []string) ([]string, error) {
			requests.Add(1)
			return nil, batch.Split(refused)
		})
		ctx, cancel := context.WithTimeout(t.Context(), 1010*time.Millisecond)
		defer cancel()
		for key, err := range doAll(ctx, b) {
			if !errors.Is(err, refused) {
				t.Fatalf("key %s got %v, which does not name the cause", key, err)
			}
		}
		time.Sleep(time.Minute)
		if requests.Load() != 48 {
			t.Errorf("%d requests, want the burst of 40 and another 8", requests.Load())
		}
	})
}

func TestAQuietPeriodGathersSlowCallsAndGroupsShareAQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var sentAfter []time.Duration
		start := time.Now()
		options := batch.Options{
			QuietPeriod:       time.Second,
			RequestsPerSecond: 0.1,
			Burst:             1,
			Quota:             batch.QuotaFunc(func(string) string { return "account" }),
		}
		b := batch.New(options, func(context.Context, string, []string) (int, error) {
			mu.Lock()
			defer mu.Unlock()
			sentAfter = append(sentAfter, time.Since(start).Round(time.Second))
			return 0, nil
		})
		var calls sync.WaitGroup
		for i := range 21 {
			calls.Go(func() { _, _ = b.Do(t.Context(), fmt.Sprint("group-", i%2), fmt.Sprint(i)) })
			time.Sleep(250 * time.Millisecond)
		}
		calls.Wait()
		if want := []time.Duration{6 * time.Second, 16 * time.Second}; !slices.Equal(sentAfter, want) {
			t.Errorf("requests were sent after %v, want %v", sentAfter, want)
		}
	})
}
