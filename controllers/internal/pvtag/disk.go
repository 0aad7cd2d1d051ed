package pvtag

import (
	"slices"
	"strings"
	"time"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// maxReadLag is how long a read may still show a tag that we have removed.
const maxReadLag = time.Minute

// disk is what this process knows of a disk's tags. A restart loses appeared, after which such a tag counts as drift.
type disk struct {
	// DiskTags is the last read, with our updates since.
	pluginsdk.DiskTags
	// appeared has the keys that an earlier read did not show, and that now have a value which is not ours. If we were
	// about to set such a tag, someone else was faster.
	appeared []string
	// gone has the tags that our recent updates have removed or replaced.
	gone      []pluginsdk.Tag
	updatedAt time.Time
}

// sameKey reports whether two keys are the same tag on this disk.
func (d disk) sameKey(a, b string) bool { return a == b || d.IgnoresCase && strings.EqualFold(a, b) }

func (d disk) hasAppeared(key string) bool {
	return slices.ContainsFunc(d.appeared, func(other string) bool { return d.sameKey(key, other) })
}

func (d disk) isGone(tag pluginsdk.Tag) bool {
	return slices.ContainsFunc(d.gone, func(other pluginsdk.Tag) bool {
		return d.sameKey(tag.Key, other.Key) && tag.Value == other.Value
	})
}

// valueOf leaves out a tag that only a lagging read can have shown.
func (d disk) valueOf(key string) (value string, isThere bool) {
	tag, isThere := d.Lookup(key)
	return tag.Value, isThere && !d.isGone(tag)
}

func (d disk) afterRead(read pluginsdk.DiskTags, recorded record, now time.Time) disk {
	next := disk{DiskTags: read}
	if read.ID != d.ID {
		return next
	}
	for key, value := range read.Tags {
		_, wasThere := d.Lookup(key)
		if (!wasThere || d.hasAppeared(key)) && !recorded.has(pluginsdk.Tag{Key: key, Value: value}) {
			next.appeared = append(next.appeared, key)
		}
	}
	if now.Sub(d.updatedAt) < maxReadLag {
		next.gone, next.updatedAt = d.gone, d.updatedAt
	}
	return next
}

// afterUpdate also takes an update that has failed, since the cloud may have made it all the same.
func (d disk) afterUpdate(c changes, succeeded bool, now time.Time) disk {
	isSet := func(key string) bool {
		_, ok := pluginsdk.DiskTags{Tags: c.set, IgnoresCase: d.IgnoresCase}.Lookup(key)
		return ok
	}
	d.gone = slices.DeleteFunc(slices.Clone(d.gone), func(tag pluginsdk.Tag) bool {
		value, ok := c.set[tag.Key]
		return ok && value == tag.Value
	})
	if !succeeded {
		return d
	}
	d.Tags, d.updatedAt = c.update(d.DiskTags).Result(), now
	d.appeared = slices.DeleteFunc(slices.Clone(d.appeared), isSet)
	for key, value := range c.remove {
		d.gone = append(d.gone, pluginsdk.Tag{Key: key, Value: value})
	}
	for key := range c.set {
		for _, replaced := range c.record[key][1:] {
			d.gone = append(d.gone, pluginsdk.Tag{Key: key, Value: replaced})
		}
	}
	return d
}

// agreesOn reports whether a newer read shows the same as d for each key that changes.
func (d disk) agreesOn(c changes, read pluginsdk.DiskTags) bool {
	for _, tags := range []map[string]string{c.set, c.remove} {
		for key := range tags {
			before, wasThere := d.Lookup(key)
			if after, isThere := read.Lookup(key); before.Value != after.Value || wasThere != isThere {
				return false
			}
		}
	}
	return d.ID == read.ID
}
