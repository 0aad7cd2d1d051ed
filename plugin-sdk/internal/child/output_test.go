package child

import (
	"strings"
	"testing"

	"github.com/go-logr/logr/funcr"
)

// Whatever a provider prints, the manager logs at most one line for each of its lines, and not its secret.
func FuzzOutput(f *testing.F) {
	const secret = "s3cret-password"
	for _, seed := range []string{
		"plain " + secret + "\r\nsecond line",
		`{"level": "ERROR", "msg": "failed", "err": "\u00733cret-password", "msg": 1, "a b": [{"v": null}]}`,
		`{"level": "INFO", "msg": "a\nb", "\u00733cret-password": 1}`,
		`{"level": "WARN+1", "msg": ""}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, printed string) {
		var logged []string
		logger := funcr.New(func(_, line string) { logged = append(logged, line) }, funcr.Options{Verbosity: 4})
		newOutput(logger, []string{"CLOUD_PASSWORD=" + secret}).copy("stderr", strings.NewReader(printed))
		all, lines := strings.Join(logged, " "), strings.Count(printed, "\n")+1
		if len(logged) > lines || strings.Contains(all, "\n") || strings.Contains(all, secret) {
			t.Errorf("%q was logged as %q", printed, logged)
		}
	})
}
