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
	var r logRecord
	decoder := json.NewDecoder(strings.NewReader(line))
	decoder.UseNumber()
	if decoder.Decode(&r.fields) != nil || decoder.More() {
		return r, false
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

func (r logRecord) writeTo(logger klog.Logger) {
	var cause error
	var values []any
	for _, key := range slices.Sorted(maps.Keys(r.fields)) {
		value := r.fields[key]
		switch {
		case key == "err" && r.level >= slog.LevelError:
			cause = errors.New(fmt.Sprint(value))
			continue
		case slices.Contains([]string{"provider", "logger", "caller", "ts", "v"}, key):
			key = "provider." + key // The manager's log sets these keys itself.
		}
		values = append(values, unsafeInKey.ReplaceAllString(key, "_"), value)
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
