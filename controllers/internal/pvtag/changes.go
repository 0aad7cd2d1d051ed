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

	// These sort the desired tags. foreign are on the disk already, and conflicts with another value.
	ours, foreign, conflicts, noRoom []candidate
}

func (c changes) isEmpty() bool { return len(c.set)+len(c.remove) == 0 }

func (c changes) update(read pluginsdk.DiskTags) pluginsdk.TagUpdate {
	return pluginsdk.TagUpdate{Disk: read, Set: c.set, Remove: c.remove}
}

// compare works out the changes. With mayRemove false, recorded tags that are no longer desired stay.
func (r rules) compare(want desired, recorded record, d disk, mayRemove bool) changes {
	c := changes{set: map[string]string{}, remove: map[string]string{}}
	owned := recorded.without(func(tag pluginsdk.Tag) bool {
		return d.isGone(tag) || slices.Contains(want.refusedKeys, tag.Key)
	})
	for _, tag := range want.tags {
		for key := range owned {
			if d.sameKey(key, tag.Key) {
				tag.Key = key // A change of case is no new tag.
			}
		}
		value, isThere := d.valueOf(tag.Key)
		// A recorded tag with another value has drifted, unless someone set it before we could.
		isOurs := slices.Contains(owned[tag.Key], value) || owned[tag.Key] != nil && !d.hasAppeared(tag.Key)
		switch {
		case owned.size() > maxRecordSize && !owned.has(tag.Tag): // It follows once the removals have succeeded.
		case !isThere, isOurs, r.Overwrite:
			c.ours = append(c.ours, tag)
		case value == tag.Value:
			c.foreign = append(c.foreign, tag)
		default:
			c.conflicts = append(c.conflicts, tag)
		}
	}
	c.fitToLimit(owned, d, mayRemove)

	c.record = maps.Clone(owned)
	for _, tag := range c.ours {
		c.record.putFirst(tag.Tag)
		value, isThere := d.valueOf(tag.Key)
		if !isThere || value != tag.Value || len(c.record[tag.Key]) > 1 {
			c.set[tag.Key] = tag.Value
			c.overwrites = c.overwrites || isThere && !c.record.has(pluginsdk.Tag{Key: tag.Key, Value: value})
		}
	}
	for key, values := range owned {
		if !mayRemove || hasKey(c.ours, key) {
			continue
		}
		// The removal is sent whatever the read has shown. The provider makes it only if the value matches.
		c.remove[key] = values[0]
		if value, isThere := d.valueOf(key); isThere && slices.Contains(values, value) {
			c.remove[key] = value
		}
	}
	return c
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
