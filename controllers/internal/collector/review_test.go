package collector

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authorizationv1client "k8s.io/client-go/kubernetes/typed/authorization/v1"
)

func TestReviewsOfUnusedNamespacesAreDropped(t *testing.T) {
	var reviews Reviews
	start := time.Now()
	request := func(context.Context, string) (*review, error) { return &review{}, nil }
	for minute := range 100 {
		now := start.Add(time.Duration(minute) * time.Minute)
		reviews.get(t.Context(), fmt.Sprint("short-lived-", minute), now, request)
	}
	if kept := len(reviews.byNamespace); kept != int(reviewRetention/time.Minute)+1 {
		t.Errorf("%d reviews are kept", kept)
	}
}

func TestOneCallersCancellationFailsNoOther(t *testing.T) {
	var reviews Reviews
	now := time.Now()
	cancelled, cancel := context.WithCancel(t.Context())
	request := func(ctx context.Context, _ string) (*review, error) {
		cancel()
		return &review{}, ctx.Err()
	}
	if r := reviews.get(cancelled, "shop", now, request); r.err == nil {
		t.Error("the cancelled caller got a review")
	}
	if r := reviews.get(t.Context(), "shop", now, request); r.err != nil {
		t.Errorf("the next caller got %v", r.err)
	}
}

// flakyReviews fails its first access review, and allows everything after that.
type flakyReviews struct {
	authorizationv1client.AuthorizationV1Interface
	authorizationv1client.SelfSubjectAccessReviewInterface
	hasFailed bool
}

func (f *flakyReviews) SelfSubjectAccessReviews() authorizationv1client.SelfSubjectAccessReviewInterface {
	return f
}

func (f *flakyReviews) Create(
	_ context.Context, question *authorizationv1.SelfSubjectAccessReview, _ metav1.CreateOptions,
) (*authorizationv1.SelfSubjectAccessReview, error) {
	if !f.hasFailed {
		f.hasFailed = true
		return nil, errors.New("the API server is restarting")
	}
	question.Status.Allowed = true
	return question, nil
}

func TestAnAccessReviewThatFailsIsNotTakenForARefusal(t *testing.T) {
	c, r := &collector{authorization: &flakyReviews{}}, &review{}
	if _, err := c.readOwner(t.Context(), r, &apiType{canGet: true}, "", "owner"); errors.Is(err, errNotPermitted) {
		t.Errorf("got %v", err)
	}
	if allowed, err := c.checkAccess(t.Context(), r, authorizationv1.ResourceAttributes{Verb: "get"}); !allowed {
		t.Errorf("the failure was cached: %v", err)
	}
}
