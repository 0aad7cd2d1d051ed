package pvtag

import (
	"testing"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
)

// Whatever is in the annotation, a record that is read from it is written back as it is.
func FuzzRecord(f *testing.F) {
	f.Add(`{"volumeHandle": "disk", "tags": {"team": "a", "": ""}, "replacing": {"team": ["b"], "other": []}}`)
	f.Add(`{"volumeHandle": "another disk", "tags": {"team": "a"}}`)
	f.Add(`null`)
	read := func(annotation string) (record, error) {
		return readRecord(&caches.PV{Handle: "disk", Annotations: caches.PairsOf(tags{recordAnnotation: annotation})})
	}
	f.Fuzz(func(t *testing.T, annotation string) {
		first, err := read(annotation)
		if err != nil || len(first) == 0 {
			return
		}
		if again, err := read(first.annotation("disk").(string)); err != nil || !again.equal(first) {
			t.Errorf("%q was read as %v, and once written as %v, %v", annotation, first, again, err)
		}
	})
}
