package sim

import (
	"maps"
	"slices"
	"time"
)

// pastTags are the tags that a disk had until a time.
type pastTags struct {
	until time.Time
	tags  map[string]string
}

// SetReadLag makes reads show each disk's tags as they were this long ago.
func (c *cloud) SetReadLag(lag time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.readLag = lag
}

// Writes returns the requests so far that change something, including the rejected ones.
func (c *cloud) Writes() []Request {
	return slices.DeleteFunc(c.Requests(), func(r Request) bool { return r.Write == "" })
}

// FailWrites sets the fault of all later requests that change something.
func (c *cloud) FailWrites(fault Fault) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writeFault = fault
}

// DenyWritesTo takes away the permission to change the disks with these IDs or names.
func (c *cloud) DenyWritesTo(keys ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.denied = keys
}

// Intercept calls before ahead of each later request, so that a test can do something between any two calls.
func (c *cloud) Intercept(before func(Request)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.intercept = before
}

// editTags returns an edited copy of a disk's tags, and keeps the old ones for lagging reads. The caller holds the
// lock.
func (c *cloud) editTags(disk string, tags map[string]string, edit func(map[string]string)) map[string]string {
	if c.readLag > 0 {
		if c.pastTags == nil {
			c.pastTags = map[string][]pastTags{}
		}
		c.pastTags[disk] = append(c.pastTags[disk], pastTags{until: time.Now(), tags: tags})
	}
	edited := map[string]string{}
	maps.Copy(edited, tags)
	edit(edited)
	return edited
}

// visibleTags returns what a read shows of a disk's current tags. The caller holds the lock.
func (c *cloud) visibleTags(disk string, current map[string]string) map[string]string {
	for _, past := range c.pastTags[disk] {
		if time.Since(past.until) < c.readLag {
			return past.tags
		}
	}
	return current
}
