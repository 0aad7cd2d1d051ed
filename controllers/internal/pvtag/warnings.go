package pvtag

import (
	"context"
	"errors"
	"fmt"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/decision"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	"github.com/volumecontrollermanager/volume-controller-manager/internal/output"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// maxTagsInWarning bounds a list of tags in a Warning. `explain pv` has them all.
const maxTagsInWarning = 5

// warnOfDropped adds one Warning for each source that has a candidate which cannot be a tag.
func warnOfDropped(d *reconcile.Decision, v view) {
	problems := map[source][]string{}
	for _, tag := range v.desired.dropped {
		if !tag.isOverridden {
			d.State = stateInvalid
			problems[tag.source] = append(problems[tag.source], fmt.Sprintf("%.130s (%s)", tag.Key, tag.reason))
		}
	}
	message := func(from source) string {
		return fmt.Sprintf("On the disks of provider %s, no tag is set for these keys of %s: %s",
			v.asked.provider, from, output.Names(problems[from], maxTagsInWarning))
	}
	const remedy = "Rename or remove the labels, or leave them out of pvTag in the manager's configuration. " +
		"The other tags are set."
	if problems[fromPVC] != nil {
		d.WarnOn(reconcile.PVCKind().Ref(v.pvc), "TagInvalid", message(fromPVC), remedy)
	}
	if problems[fromNamespace] != nil {
		d.WarnOn(reconcile.NamespaceKind().Ref(v.namespace), "TagInvalid", message(fromNamespace), remedy)
	}
	if problems[fromStatic] != nil {
		d.WarnOnce(decision.Finding{
			Reason:  "TagInvalid",
			Message: message(fromStatic),
			Remedy:  "Fix them in the manager's configuration. The other tags are set.",
		})
	}
}

// warnOfDisk adds the Warnings that depend on the tags which the disk has.
func warnOfDisk(d *reconcile.Decision, v view, c changes) {
	var items []string
	for _, tag := range c.noRoom {
		items = append(items, tag.Key)
	}
	if len(items) > 0 {
		d.State = stateInvalid
		d.Warn("TagInvalid",
			fmt.Sprintf("The disk can have only %d tags, so these are not set: %s",
				v.disk.MaxTags, output.Names(items, maxTagsInWarning)),
			"Remove some of its tags, or some of the labels that they come from.")
	}
	items = nil
	for _, tag := range c.conflicts {
		value, _ := v.disk.valueOf(tag.Key)
		items = append(items, fmt.Sprintf("%s is %q, and not %q as in %s", tag.Key, value, tag.Value, tag.source))
	}
	if len(items) > 0 {
		d.State = stateConflict
		d.Warn("TagConflict",
			"Someone else has set tags on the disk, which are left as they are: "+output.Names(items, maxTagsInWarning),
			"Remove them from the disk, or set pvTag.overwrite in the manager's configuration.")
	}
}

// reportFailure sets the state, and adds the Warning, for a provider that could not read or change the tags. What is
// likely to hit all of the provider's volumes gets one Event.
func reportFailure(d *reconcile.Decision, v view, verb string, err error) {
	finding := decision.Finding{Type: decision.Warning, Reason: "TagFailed", Cause: err.Error()}
	switch pluginsdk.KindOf(err) {
	case pluginsdk.NotFound:
		d.State, d.Findings = stateNotFound, append(d.Findings, reconcile.VolumeNotFound(err))
		return
	case pluginsdk.InvalidVolume:
		d.State, d.Findings = stateInvalid, append(d.Findings, reconcile.InvalidVolume(err))
		return
	case pluginsdk.PermissionDenied:
		finding.Message = fmt.Sprintf("Provider %s lacks the cloud's permission to %s tags", v.asked.provider, verb)
		finding.Remedy = "Grant it the permissions in docs/tags.md."
	default:
		finding.Message = fmt.Sprintf("Provider %s could not %s the tags of a disk", v.asked.provider, verb)
		finding.Remedy = "If this lasts, check the provider's lines in the manager's log."
	}
	d.State = stateFailed
	finding.Remedy += " The call is retried."
	if pluginsdk.KindOf(err) == "" && !errors.Is(err, context.DeadlineExceeded) {
		d.Findings = append(d.Findings, finding) // It is likely to be about this volume's tags.
		return
	}
	finding.Remedy += " Other volumes with this problem get no Event of their own."
	d.WarnOnce(finding)
}
