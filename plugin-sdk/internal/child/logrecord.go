package child

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/klog/v2"
)

// klog quotes messages and values, but prints keys as they are.
var unsafeInKey = regexp.MustCompile(`[^\w./-]`)

// logRecord is a line in the format of slog's JSON handler.
type logRecord struct {
	level   slog.Level
	message string
	fields  map[string]any
}

// parseLogRecord returns false for a line in any other format.
func parseLogRecord(line string) (logRecord, bool) {
	r := logRecord{fields: map[string]any{}}
	if !strings.HasPrefix(line, "{") || !json.Valid([]byte(line)) {
		return r, false
	}
	decoder := json.NewDecoder(strings.NewReader(line))
	decoder.UseNumber()
	_, _ = decoder.Token() // The line is a valid object, so nothing below fails.
	for decoder.More() {
		token, _ := decoder.Token()
		key := fmt.Sprint(token)
		var value any
		_ = decoder.Decode(&value)
		// slog repeats a key for an attribute that is named like one of its own, such as msg.
		if _, repeated := r.fields[key]; repeated {
			key = "provider." + key
		}
		r.fields[key] = value
	}
	level, _ := r.fields[slog.LevelKey].(string)
	message, hasMessage := r.fields[slog.MessageKey].(string)
	if !hasMessage || r.level.UnmarshalText([]byte(level)) != nil {
		return r, false
	}
	r.message = message
	for _, key := range []string{slog.TimeKey, slog.LevelKey, slog.MessageKey} {
		delete(r.fields, key)
	}
	return r, true
}

// writeTo redacts the record again, as the line may have had a secret with other escapes.
func (r logRecord) writeTo(logger klog.Logger, redact *strings.Replacer) {
	r.message = redact.Replace(r.message)
	var cause error
	var values []any
	for _, key := range slices.Sorted(maps.Keys(r.fields)) {
		value := r.fields[key]
		if text := fmt.Sprint(value); redact.Replace(text) != text {
			value = redact.Replace(text)
		}
		switch {
		case key == "err" && r.level >= slog.LevelError:
			cause = errors.New(fmt.Sprint(value))
			continue
		case slices.Contains([]string{"provider", "logger", "caller", "ts", "v"}, key):
			key = "provider." + key // The manager's log sets these keys itself.
		}
		values = append(values, unsafeInKey.ReplaceAllString(redact.Replace(key), "_"), value)
	}
	switch {
	case r.level >= slog.LevelError:
		logger.Error(cause, r.message, values...)
	case r.level >= slog.LevelWarn: // A structured klog line cannot be a warning.
		logger.WithValues("level", slog.LevelWarn.String()).Info(r.message, values...)
	case r.level >= slog.LevelInfo:
		logger.Info(r.message, values...)
	default:
		logger.V(4).Info(r.message, values...)
	}
}
