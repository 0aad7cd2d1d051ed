package gce

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"google.golang.org/api/googleapi"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// classifyError gives the error of a Compute API call its [pluginsdk.ErrorKind].
func classifyError(call string, err error) error {
	apiErr, ok := errors.AsType[*googleapi.Error](err)
	if !ok {
		// Leave out the request URL, which would fill the message with the names of the other disks in the batch.
		if urlErr, ok := errors.AsType[*url.Error](err); ok {
			err = urlErr.Err
		}
		// A failure to get a token already has a kind.
		return pluginsdk.Errorf(cmp.Or(pluginsdk.KindOf(err), pluginsdk.Unavailable), "%s: %w", call, err)
	}
	message := fmt.Sprintf("%s: %d %s", call, apiErr.Code, apiErr.Message)
	status := apiErr.Code
	if isThrottled(err) {
		status = http.StatusTooManyRequests
	} else if isTransient(err) {
		status = http.StatusServiceUnavailable
	}
	return pluginsdk.HTTPErrorf(status, apiErr.Header, "%s", message)
}

func isThrottled(err error) bool {
	return hasStatus(err, http.StatusTooManyRequests) || hasReason(err, "rateLimitExceeded", "userRateLimitExceeded")
}

// isTransient reports whether the same request may succeed later, although its status is 400. That is how Compute
// Engine reports a disk that is still being created, or is busy with another operation.
func isTransient(err error) bool {
	return isThrottled(err) || hasReason(err, "resourceNotReady", "resourceInUseByAnotherResource")
}

func hasStatus(err error, statuses ...int) bool {
	apiErr, ok := errors.AsType[*googleapi.Error](err)
	return ok && slices.Contains(statuses, apiErr.Code)
}

func hasReason(err error, reasons ...string) bool {
	apiErr, ok := errors.AsType[*googleapi.Error](err)
	return ok && slices.ContainsFunc(apiErr.Errors, func(item googleapi.ErrorItem) bool {
		return slices.Contains(reasons, item.Reason)
	})
}
