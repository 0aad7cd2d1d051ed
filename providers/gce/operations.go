package gce

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	compute "cloud.google.com/go/compute/apiv1"
	"cloud.google.com/go/compute/apiv1/computepb"
)

// waitUntilDone polls an operation, and returns an error only if polling fails before the operation is done.
//
// It replaces the Google SDK's Wait, which sleeps for up to a minute between polls, and overlooks an operation that
// finishes with an error but no HTTP status.
func waitUntilDone(ctx context.Context, operation *compute.Operation) error {
	for delay := 200 * time.Millisecond; !operation.Done(); delay = min(2*delay, 5*time.Second) {
		select {
		case <-ctx.Done():
		case <-time.After(delay):
		}
		if err := operation.Poll(ctx); err != nil && !operation.Done() {
			return err
		}
	}
	return nil
}

// failureOf says why an operation that is done has failed, or returns "" if it has succeeded.
func failureOf(operation *computepb.Operation) string {
	if operation.GetError() == nil && operation.GetHttpErrorStatusCode() < http.StatusBadRequest {
		return ""
	}
	causes := []string{cmp.Or(operation.GetHttpErrorMessage(), "the operation has an error")}
	for _, cause := range operation.GetError().GetErrors() {
		causes = append(causes, cause.GetCode(), cause.GetMessage())
	}
	return strings.Join(causes, ": ")
}
