package pvtag

import (
	"cmp"
	"maps"
	"math"
	"slices"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// maxRecordSize keeps labels that change while every update fails from filling up the PV's annotations.
const maxRecordSize = 500

// changes bring a disk in step with its sources.
type changes struct {
	// record must be on the PV before set and remove are sent.
	record      record
	set, remove map[string]string
	// overwrites says that set replaces a value that is not ours.
	overwrites bool
	// takenOver has the keys of someone else's tags that the record gains.
	takenOver []string

	// These sort the desired tags. foreign are on the disk already, and conflicts with another value.
	ours, foreign, conflicts, noRoom []candidate
}

func (c changes) isEmpty() bool { return len(c.set)+len(c.remove) == 0 }

func (c changes) update(read pluginsdk.DiskTags) pluginsdk.TagUpdate {
	return pluginsdk.TagUpdate{Disk: read, Set: c.set, Remove: c.remove}
}

// withoutPVCTags returns the changes without the tags that the PVC sets, unless those are all that is set.
func (c changes) withoutPVCTags() changes {
	others := maps.Clone(c.set)
	for _, tag := range c.ours {
		if tag.source == fromPVC {
			delete(others, tag.Key)
		}
	}
	if len(others) > 0 {
		c.set = others
	}
	return c
}

// compare works out the changes. With mayRemove false, recorded tags that are no longer desired stay.
func (r rules) compare(want desired, recorded record, d disk, mayRemove bool) changes {
	owned := recorded.without(func(tag pluginsdk.Tag) bool {
		return d.isGone(tag) || slices.Contains(want.refusedKeys, tag.Key)
	})
	c := r.sortByOwner(want.tags, owned, d)
	c.fitToLimit(owned, d, mayRemove)
	c.addSets(owned, d)
	if mayRemove {
		c.addRemovals(owned, d)
	}
	return c
}

// sortByOwner fills in ours, foreign and conflicts.
func (r rules) sortByOwner(tags []candidate, owned record, d disk) (c changes) {
	for _, tag := range tags {
		for key := range owned {
			if d.sameKey(key, tag.Key) {
				tag.Key = key // A change of case is no new tag.
			}
		}
		if owned.size() > maxRecordSize && !owned.has(tag.Tag) {
			continue // There is room for it again once an update has succeeded.
		}
		switch value, isThere := d.valueOf(tag.Key); {
		case !isThere, isOurs(tag.Key, value, owned, d):
			c.ours = append(c.ours, tag)
		case r.Overwrite:
			c.ours, c.takenOver = append(c.ours, tag), append(c.takenOver, tag.Key)
		case value == tag.Value:
			c.foreign = append(c.foreign, tag)
		default:
			c.conflicts = append(c.conflicts, tag)
		}
	}
	return c
}

// isOurs takes a tag on the disk. One whose key is recorded with another value has drifted, unless someone was seen to
// set it before we could.
func isOurs(key, value string, owned record, d disk) bool {
	return slices.Contains(owned[key], value) || owned[key] != nil && !d.hasAppeared(key)
}

func (c *changes) addSets(owned record, d disk) {
	c.record, c.set = maps.Clone(owned), map[string]string{}
	for _, tag := range c.ours {
		c.record.putFirst(tag.Tag)
		value, isThere := d.valueOf(tag.Key)
		// While the record has an earlier value too, a read that shows the new one may be lagging.
		if !isThere || value != tag.Value || len(c.record[tag.Key]) > 1 {
			c.set[tag.Key] = tag.Value
			c.overwrites = c.overwrites || isThere && !slices.Contains(c.record[tag.Key], value)
		}
	}
}

// addRemovals adds one whatever the read has shown. The provider makes it only if the value matches.
func (c *changes) addRemovals(owned record, d disk) {
	c.remove = map[string]string{}
	for key, values := range owned {
		if hasKey(c.ours, key) {
			continue
		}
		c.remove[key] = values[0]
		if value, isThere := d.valueOf(key); isThere && slices.Contains(values, value) {
			c.remove[key] = value
		}
	}
}

// fitToLimit moves the tags for which the disk has no room from ours to noRoom: those of the weakest source, and among
// them first those that are new.
func (c *changes) fitToLimit(owned record, d disk, mayRemove bool) {
	room := math.MaxInt
	if d.MaxTags > 0 {
		room = max(d.MaxTags, len(d.Tags))
	}
	// A tag that we cannot remove takes its room whether or not it is desired.
	isFixed := func(key string) bool {
		value, isThere := d.valueOf(key)
		for ownKey, values := range owned {
			if mayRemove && d.sameKey(key, ownKey) && slices.Contains(values, value) {
				return false
			}
		}
		return isThere
	}
	for key := range d.Tags {
		if isFixed(key) {
			room--
		}
	}
	isRecorded := func(tag candidate) int { return min(len(owned[tag.Key]), 1) }
	slices.SortStableFunc(c.ours, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(b.source, a.source), cmp.Compare(isRecorded(b), isRecorded(a)))
	})
	var fitting []candidate
	for _, tag := range c.ours {
		switch {
		case isFixed(tag.Key):
		case room > 0:
			room--
		default:
			c.noRoom = append(c.noRoom, tag)
			continue
		}
		fitting = append(fitting, tag)
	}
	c.ours = fitting
}

func hasKey(tags []candidate, key string) bool {
	return slices.ContainsFunc(tags, func(tag candidate) bool { return tag.Key == key })
}
