package pvtag

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// probeSuffix stands in for the * of a prefix while that is converted, so that the prefix is not trimmed as a key's
// end would be.
const probeSuffix = "x"

// conversion is what a provider makes of a tag.
type conversion struct {
	pluginsdk.Tag
	problem error
}

// desired is what becomes of a volume's candidates on its cloud, whatever tags the disk has.
type desired struct {
	// tags are converted, have distinct keys, and are in the order of the candidates.
	tags    []candidate
	dropped []droppedTag
	// refusedKeys are those in the record that the provider would never have set.
	refusedKeys []string
}

// droppedTag is a candidate that does not become a tag.
type droppedTag struct {
	candidate
	reason string
	// isOverridden says that a stronger source has the very same key, which is nobody's mistake.
	isOverridden bool
}

// protectedKeys returns the entries whose tags never come from a PVC.
func (r rules) protectedKeys() []string {
	return slices.Concat(r.FromNamespaceLabels, slices.Sorted(maps.Keys(r.Static)))
}

// probeOf returns the tag whose conversion shows how the cloud spells an entry of protectedKeys.
func probeOf(entry string) pluginsdk.Tag {
	if prefix, isPrefix := strings.CutSuffix(entry, "*"); isPrefix {
		return pluginsdk.Tag{Key: prefix + probeSuffix}
	}
	return pluginsdk.Tag{Key: entry}
}

// tagsToConvert returns those whose conversions resolve needs.
func (r rules) tagsToConvert(candidates []candidate, recorded record) (tags []pluginsdk.Tag) {
	for _, c := range candidates {
		tags = append(tags, c.Tag)
	}
	for _, entry := range r.protectedKeys() {
		tags = append(tags, probeOf(entry))
	}
	for key := range recorded {
		tags = append(tags, pluginsdk.Tag{Key: key})
	}
	return tags
}

// resolve converts the candidates, and settles between those that turn out to be the same tag.
func (r rules) resolve(
	candidates []candidate, recorded record, conversions map[pluginsdk.Tag]conversion, ignoresCase bool,
) (d desired) {
	identity := func(key string) string {
		if ignoresCase {
			return strings.ToLower(key)
		}
		return key
	}
	var protected []string
	for _, entry := range r.protectedKeys() {
		converted := conversions[probeOf(entry)]
		switch key := identity(converted.Key); {
		case converted.problem != nil: // No label gets such a tag.
		case strings.HasSuffix(entry, "*"):
			protected = append(protected, strings.TrimSuffix(key, probeSuffix)+"*")
		default:
			protected = append(protected, key)
		}
	}

	takenBy := map[string]candidate{}
	for _, c := range candidates {
		converted := conversions[c.Tag]
		winner, isTaken := takenBy[identity(converted.Key)]
		drop := droppedTag{candidate: c}
		switch {
		case c.source == fromPVC && isListed(r.protectedKeys(), c.Key):
			drop.reason, drop.isOverridden = "this key never comes from a PVC", true
		case converted.problem != nil:
			drop.reason = converted.problem.Error()
		case isTaken:
			drop.reason = fmt.Sprintf("%s of %s becomes the same tag, %s", winner.Key, winner.source, converted.Key)
			drop.isOverridden = winner.Key == c.Key
		case c.source == fromPVC && isListed(protected, identity(converted.Key)):
			drop.reason = fmt.Sprintf("it becomes the tag %s, which never comes from a PVC", converted.Key)
		default:
			takenBy[identity(converted.Key)] = c
			d.tags = append(d.tags, candidate{converted.Tag, c.source})
			continue
		}
		d.dropped = append(d.dropped, drop)
	}

	for key := range recorded {
		if converted := conversions[pluginsdk.Tag{Key: key}]; converted.problem != nil || converted.Key != key {
			d.refusedKeys = append(d.refusedKeys, key)
		}
	}
	return d
}
