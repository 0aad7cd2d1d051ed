package child

import (
	"bytes"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/time/rate"
	"k8s.io/klog/v2"
)

const (
	maxLineBytes   = 8 << 10
	linesPerSecond = 100
	linesBurst     = 1000
	keptLines      = 10
)

var secretName = regexp.MustCompile(`(?i)(SECRET|TOKEN|PASSWORD|_KEY|_KEY_ID)$`)

// output forwards what a provider prints to the manager's log, a line at a time.
type output struct {
	logger klog.Logger
	// redact hides the values of the provider's secret environment variables.
	redact  *strings.Replacer
	limiter *rate.Limiter

	mu      sync.Mutex
	dropped int
	stderr  []string
}

func newOutput(logger klog.Logger, env []string) *output {
	var secrets []string
	for _, variable := range env {
		// Skip short values: redacting them would also hide ordinary words.
		if name, value, _ := strings.Cut(variable, "="); len(value) >= 8 && secretName.MatchString(name) {
			quoted := strconv.Quote(value) // That is how it appears in a line of JSON.
			secrets = append(secrets, value, "[redacted]", quoted[1:len(quoted)-1], "[redacted]")
		}
	}
	return &output{
		logger:  logger,
		redact:  strings.NewReplacer(secrets...),
		limiter: rate.NewLimiter(linesPerSecond, linesBurst),
	}
}

func (o *output) stream(name string) *lineWriter {
	return &lineWriter{emit: func(line string) { o.log(name, line) }}
}

// copy forwards a pipe to the log until the pipe is closed.
func (o *output) copy(name string, pipe io.Reader) {
	lines := o.stream(name)
	_, _ = io.Copy(lines, pipe)
	lines.flush()
}

func (o *output) log(stream, line string) {
	line = o.redact.Replace(strings.ToValidUTF8(line, "?"))
	o.mu.Lock()
	defer o.mu.Unlock()
	if stream == "stderr" {
		o.stderr = append(o.stderr[max(0, len(o.stderr)+1-keptLines):], line)
	}
	if !o.limiter.Allow() {
		o.dropped++
		return
	}
	if o.dropped > 0 {
		o.logger.Info("Dropped provider output that exceeded the rate limit", "lines", o.dropped)
		o.dropped = 0
	}
	if record, ok := parseLogRecord(line); ok {
		record.writeTo(o.logger, o.redact)
	} else {
		o.logger.Info("Provider output", "stream", stream, "line", line)
	}
}

func (o *output) lastLines() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.stderr)
}

// lineWriter splits bytes into lines, and truncates each line to maxLineBytes.
type lineWriter struct {
	emit func(string)
	line []byte
}

func (w *lineWriter) Write(data []byte) (int, error) {
	for part := range bytes.Lines(data) {
		w.line = append(w.line, part[:min(len(part), maxLineBytes-len(w.line))]...)
		if part[len(part)-1] == '\n' {
			w.flush()
		}
	}
	return len(data), nil
}

func (w *lineWriter) flush() {
	if line := bytes.TrimRight(w.line, "\r\n"); len(line) > 0 {
		w.emit(string(line))
	}
	w.line = w.line[:0]
}
