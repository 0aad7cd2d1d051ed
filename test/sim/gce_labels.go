package sim

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"

	"github.com/google/uuid"
)

var (
	labelKey   = regexp.MustCompile(`^[\p{Ll}\p{Lo}][\p{Ll}\p{Lo}\p{N}_-]{0,62}$`)
	labelValue = regexp.MustCompile(`^[\p{Ll}\p{Lo}\p{N}_-]{0,63}$`)
)

// Labels returns the labels of the first disk with a name as they are, however far reads lag.
func (g *GCE) Labels(project, name string) map[string]string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return maps.Clone(g.disks[project][name][0].Labels)
}

// EditLabels changes the labels of the first disk with a name, as another program would.
func (g *GCE) EditLabels(project, name string, edit func(labels map[string]string)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	d := g.disks[project][name][0]
	d.Labels = g.editTags(d.path(project), d.Labels, edit)
}

func (d *Disk) path(project string) string { return project + "/" + d.scope() + "/disks/" + d.Name }

func fingerprintOf(labels map[string]string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", labels))
	return base64.StdEncoding.EncodeToString(sum[:8])
}

// setLabels replaces all of a disk's labels.
func (g *GCE) setLabels(w http.ResponseWriter, r *http.Request) {
	var body struct {
		Labels           map[string]string
		LabelFingerprint string
	}
	err := json.NewDecoder(r.Body).Decode(&body)
	isValid := err == nil && len(body.Labels) <= 64
	for key, value := range body.Labels {
		isValid = isValid && labelKey.MatchString(key) && labelValue.MatchString(value)
	}
	project, name := r.PathValue("project"), r.PathValue("name")
	request := Request{Keys: []string{name}, Write: "setLabels", TagKeys: slices.Sorted(maps.Keys(body.Labels))}
	if !g.admitRequest(w, r, request) {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	switch d := g.diskOf(r); {
	case d == nil:
		writeGCEError(w, http.StatusNotFound, "notFound", "The disk was not found")
	case !isValid:
		writeGCEError(w, http.StatusBadRequest, "invalid", "The labels are not valid")
	case body.LabelFingerprint != fingerprintOf(d.Labels):
		writeGCEError(w, http.StatusPreconditionFailed, "conditionNotMet", "The labels have changed")
	default:
		id := uuid.NewString()
		operation := g.startOperation(id, d, func() {})
		if !operation.fails {
			d.Labels = g.editTags(d.path(project), d.Labels, func(labels map[string]string) {
				clear(labels)
				maps.Copy(labels, body.Labels)
			})
		}
		operation.write(w, id)
	}
}
