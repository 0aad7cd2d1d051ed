package sim

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"
)

// Tags returns a volume's tags as they are, however far reads lag.
func (e *EC2) Tags(region, id string) map[string]string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return maps.Clone(e.volumes[region][id].Tags)
}

// EditTags changes a volume's tags, as another program would.
func (e *EC2) EditTags(region, id string, edit func(tags map[string]string)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.editVolumeTags(region, id, edit)
}

func (e *EC2) editVolumeTags(region, id string, edit func(map[string]string)) {
	v := e.volumes[region][id]
	v.Tags = e.editTags(id, v.Tags, edit)
	e.volumes[region][id] = v
	clear(e.listings)
}

// writeTags serves CreateTags and DeleteTags. One bad volume fails the whole request.
func (e *EC2) writeTags(w http.ResponseWriter, r *http.Request, region, action string) {
	ids := formValues(r, "ResourceId.")
	tags := map[string]*string{}
	for i := 1; r.PostForm.Has(fmt.Sprintf("Tag.%d.Key", i)); i++ {
		var value *string
		if field := fmt.Sprintf("Tag.%d.Value", i); r.PostForm.Has(field) {
			value = new(r.PostFormValue(field))
		}
		tags[r.PostFormValue(fmt.Sprintf("Tag.%d.Key", i))] = value
	}
	keys := slices.Sorted(maps.Keys(tags))
	fault := e.receiveRequest(r, Request{Scope: region, Keys: ids, Write: action, TagKeys: keys})
	edit := func(existing map[string]string) {
		if len(tags) == 0 && action == "DeleteTags" {
			maps.DeleteFunc(existing, func(key, _ string) bool { return !strings.HasPrefix(key, "aws:") })
		}
		for key, value := range tags {
			if action == "CreateTags" {
				existing[key] = *value
			} else if value == nil || *value == existing[key] {
				delete(existing, key)
			}
		}
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	isMissing := func(id string) bool { return e.volumes[region][id].ID == "" }
	hasTooMany := func(id string) bool {
		after := map[string]string{}
		maps.Copy(after, e.volumes[region][id].Tags)
		edit(after)
		maps.DeleteFunc(after, func(key, _ string) bool { return strings.HasPrefix(key, "aws:") })
		return len(after) > 50
	}
	switch {
	case rejectFault(w, fault, e.tagBuckets[action]):
	case len(ids) == 0, len(ids) > 1000, !areValidEC2Tags(tags):
		rejectEC2(w, http.StatusBadRequest, "InvalidParameterValue", "A resource list or a tag is not valid.")
	case slices.ContainsFunc(ids, isMissing):
		rejectEC2(w, http.StatusBadRequest, "InvalidVolume.NotFound", "A volume does not exist.")
	case slices.ContainsFunc(ids, hasTooMany):
		rejectEC2(w, http.StatusBadRequest, "TagLimitExceeded", "A resource would have more than 50 tags.")
	default:
		for _, id := range ids {
			e.editVolumeTags(region, id, edit)
		}
		fmt.Fprintf(w, "<%[1]sResponse><return>true</return></%[1]sResponse>", action)
	}
}

func areValidEC2Tags(tags map[string]*string) bool {
	for key, value := range tags {
		if key == "" || utf8.RuneCountInString(key) > 127 || strings.HasPrefix(strings.ToLower(key), "aws:") ||
			value != nil && utf8.RuneCountInString(*value) > 256 {
			return false
		}
	}
	return true
}
