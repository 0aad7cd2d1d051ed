package operation

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/apis"
)

const (
	// ScheduledAt is a Job's annotation with its nominal time, in RFC 3339.
	ScheduledAt = apis.Group + "/scheduled-at"
	// ScheduleChangedAt is a CronJob's annotation with the time from which its schedule counts, in RFC 3339.
	ScheduleChangedAt = "volume-manager.io/schedule-changed-at"

	// maxCronJobName leaves room for a Job's suffix.
	maxCronJobName = validation.DNS1123SubdomainMaxLength - len("-1790000000")
)

// CronJobName returns the name of a claim's CronJob. A salt gives another, for when that one is taken.
func (o Operation) CronJobName(claim, salt string) string {
	return fit(claim, "-"+o.Name, salt, maxCronJobName)
}

// JobName returns the name of a CronJob's Job for a nominal time. As there is only one, no retry can make a second Job.
func JobName(cronJob string, nominal time.Time) string {
	return fit(cronJob, fmt.Sprint("-", nominal.Unix()), "", validation.DNS1123SubdomainMaxLength)
}

func fit(stem, suffix, salt string, limit int) string {
	if salt == "" && len(stem)+len(suffix) <= limit {
		return stem + suffix
	}
	sum := sha256.Sum256([]byte(stem + "/" + salt))
	suffix = fmt.Sprintf("-%x%s", sum[:4], suffix)
	return strings.TrimRight(stem[:min(len(stem), limit-len(suffix))], ".") + suffix
}
