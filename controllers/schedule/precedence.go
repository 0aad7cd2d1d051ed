package schedule

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/settings"
)

const overrideAnnotation = "volume-manager.io/override-namespaces"

// level is what one of the claim, its Namespace and its StorageClass says.
type level struct {
	// source is KIND/NAME.
	source           string
	schedule         string
	hasSchedule, off bool
	// counts is false for a level that the precedence passes over.
	counts bool
}

// verdict is what the levels say together.
type verdict struct {
	precedence settings.Precedence
	// winner is the level whose schedule decides, and off one that switches the operation off. Either may be nil.
	winner, off  *level
	inherited    bool
	classMissing bool
}

func listed(list, item string) bool {
	return slices.ContainsFunc(strings.Split(list, ","), func(entry string) bool { return strings.TrimSpace(entry) == item })
}

// weigh reads the three levels, and tells d what each says.
func (r rules) weigh(d *decision.Decision, v view) verdict {
	className := ptr.Deref(v.claim.Spec.StorageClassName, "")
	result := verdict{precedence: v.settings.Precedence, classMissing: className != "" && v.class == nil}
	var classAnnotations map[string]string
	if v.class != nil {
		classAnnotations = v.class.Annotations
	}
	if result.precedence == settings.SCFirst && listed(classAnnotations[overrideAnnotation], v.claim.Namespace) {
		result.precedence = settings.PVCFirst
		d.Tell("Precedence", "pvc-first, as StorageClass/%s lists this namespace in %s", className, overrideAnnotation)
	} else {
		d.Tell("Precedence", "%s (%s)", result.precedence, v.settings.PrecedenceFrom)
	}

	users := result.precedence == settings.PVCFirst
	claim := r.read(d, "PersistentVolumeClaim/"+v.claim.Name, v.claim.Annotations, users)
	namespace := r.read(d, "Namespace/"+v.claim.Namespace, v.namespace.Annotations, users)
	class := &level{}
	switch {
	case className == "":
		d.Tell("StorageClass", "none")
	case result.classMissing:
		d.Tell("StorageClass/"+className, "does not exist, which says nothing")
	default:
		class = r.read(d, "StorageClass/"+className, classAnnotations, true)
	}

	if drivers := v.namespace.Annotations[r.keys.drivers]; users && namespace.hasSchedule && strings.TrimSpace(drivers) != "" && !listed(drivers, v.volume.Spec.CSI.Driver) {
		namespace.hasSchedule = false
		if !claim.hasSchedule {
			d.Findings = append(d.Findings, decision.Finding{
				Type: decision.Note, Reason: "DriverNotListed",
				Message: fmt.Sprintf("The schedule of %s is not for this volume: %s lacks its driver %s, which csi-addons would overlook", namespace.source, r.keys.drivers, v.volume.Spec.CSI.Driver),
				Remedy:  "Add the driver to that list if the schedule should count.",
			})
		}
	}
	for _, l := range []*level{class, namespace, claim} {
		if l.counts && l.hasSchedule {
			result.winner = l
		}
		if l.counts && l.off {
			result.off = l
		}
	}
	result.inherited = result.winner != claim
	r.pointOutIgnored(d, v, result, claim, namespace)
	return result
}

func (r rules) read(d *decision.Decision, source string, annotations map[string]string, counts bool) *level {
	l := &level{source: source, counts: counts}
	l.schedule, l.hasSchedule = annotations[r.keys.schedule]
	says := "no schedule"
	if l.hasSchedule {
		says = fmt.Sprintf("%.100q", l.schedule)
	}
	if enable, ok := annotations[r.keys.enable]; ok {
		word := strings.ToLower(strings.TrimSpace(enable))
		l.off, says = word == "false", fmt.Sprintf("%s, and enable: %.20q", says, enable)
		if counts && !l.off && word != "true" {
			d.Findings = append(d.Findings, decision.Finding{
				Type: decision.Warning, Reason: "InvalidAnnotation", Message: fmt.Sprintf("%s has %s: %.20q, which switches nothing off", source, r.keys.enable, enable),
				Remedy: `Set it to "false", or remove it.`,
			})
		}
	}
	if !counts && (l.hasSchedule || l.off) {
		says += " (does not count under sc-first)"
	}
	d.Tell(source, "%s", says)
	return l
}

// pointOutIgnored gives a word of why for each annotation that has no effect.
func (r rules) pointOutIgnored(d *decision.Decision, v view, result verdict, claim, namespace *level) {
	copied := claim.hasSchedule && r.copiedByCSIAddons(v.claim)
	if copied {
		d.Findings = append(d.Findings, decision.Finding{
			Type: decision.Note, Reason: "CopiedSchedule",
			Message: fmt.Sprintf("csi-addons copied the schedule %.100q onto this claim, where under pvc-first it counts as the claim's own", claim.schedule),
			Remedy:  fmt.Sprintf("To unpin it: kubectl annotate pvc %s -n %s %s-", v.claim.Name, v.claim.Namespace, r.keys.schedule),
		})
	}
	ignored := func(kind decision.FindingType, message, remedy string) {
		if slices.ContainsFunc(v.cronJobs, r.excluded) {
			kind = decision.Note // The exception is made.
		}
		d.Findings = append(d.Findings, decision.Finding{Type: kind, Reason: "ScheduleIgnored", Message: message, Remedy: remedy})
	}
	const underSCFirst = " is ignored: the precedence is sc-first, so the StorageClass alone decides"
	exception := func() string {
		return fmt.Sprintf("For an exception, ask an admin to put %s on the CronJob, or this namespace in %s on the StorageClass.", r.keys.exclude, overrideAnnotation)
	}
	switch own := claim.hasSchedule && !copied; {
	case own && !claim.counts:
		ignored(decision.Warning, fmt.Sprintf("The claim's %s, %.100q,%s", r.keys.schedule, claim.schedule, underSCFirst), exception())
	case claim.off && !claim.counts:
		ignored(decision.Warning, "The claim's "+r.keys.enable+underSCFirst, exception())
	case own && result.off != nil && result.off != claim:
		ignored(decision.Warning, fmt.Sprintf(`The claim's %s is ignored: %s has %s: "false"`, r.keys.schedule, result.off.source, r.keys.enable), "Ask its owner to remove that annotation.")
	}
	if !namespace.counts && (namespace.hasSchedule || namespace.off) {
		ignored(decision.Note, "What "+namespace.source+" says of "+r.op.Title+underSCFirst, exception())
	}
}

// copiedByCSIAddons relies on the cache, which keeps no other manager's fields.
func (r rules) copiedByCSIAddons(claim *v1.PersistentVolumeClaim) bool {
	for _, entry := range claim.ManagedFields {
		if bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:`+r.keys.schedule+`"`)) {
			return true
		}
	}
	return false
}
