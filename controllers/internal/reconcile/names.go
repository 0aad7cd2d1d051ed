package reconcile

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
)

// RunName returns the name of the object that is the run of a scheduled time, such as a CronJob's Job. It is
// deterministic, so a retried create cannot make a duplicate. A salt gives another name, for when that one is taken.
func RunName(parent string, scheduled time.Time, salt string) string {
	return FitName(parent, fmt.Sprint("-", scheduled.Unix()), salt, validation.DNS1123SubdomainMaxLength)
}

// FitName joins a stem and a suffix. With a salt, or if they are too long, a hash keeps the name unique.
func FitName(stem, suffix, salt string, limit int) string {
	if salt == "" && len(stem)+len(suffix) <= limit {
		return stem + suffix
	}
	sum := sha256.Sum256([]byte(stem + "/" + salt))
	suffix = fmt.Sprintf("-%x%s", sum[:4], suffix)
	return strings.TrimRight(stem[:min(len(stem), limit-len(suffix))], ".") + suffix
}
