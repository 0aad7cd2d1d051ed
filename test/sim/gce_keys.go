package sim

import (
	"encoding/json"
	"net/http"

	"github.com/google/uuid"
)

// gceOperations holds the operations by name. That of a key update is its request ID.
type gceOperations struct {
	byID     map[string]*gceOperation
	failNext int
	// refusal is the reason with which key updates are refused, if they are.
	refusal string
}

// gceOperation finishes when it is first polled, so a client that does not wait rotates nothing.
type gceOperation struct {
	disk        *Disk
	finish      func()
	done, fails bool
}

// FailOperations makes the next n operations start successfully and then finish with an error.
func (g *GCE) FailOperations(n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.operations.failNext = n
}

// RefuseKeyUpdates answers key updates with a 400 that has the given reason, such as resourceNotReady. An empty reason
// accepts them again.
func (g *GCE) RefuseKeyUpdates(reason string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.operations.refusal = reason
}

// Rotations returns the total number of key updates of the disks with the given name.
func (g *GCE) Rotations(project, name string) (n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, d := range g.disks[project][name] {
		n += d.Rotations
	}
	return n
}

// requestScope returns the "zones/ZONE" or "regions/REGION" part of a request's path.
func requestScope(r *http.Request) string {
	return r.PathValue("kind") + "/" + r.PathValue("location")
}

func (g *GCE) updateKmsKey(w http.ResponseWriter, r *http.Request) {
	var body struct{ KmsKeyName string }
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil || body.KmsKeyName != "" {
		writeGCEError(w, http.StatusBadRequest, "invalid", "Only an update to the primary version is simulated")
		return
	}
	name := r.PathValue("name")
	id := r.URL.Query().Get("requestId")
	if !g.admit(w, r, []string{name}) {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	switch d := g.diskOf(r); {
	case uuid.Validate(id) != nil || id == uuid.Nil.String():
		writeGCEError(w, http.StatusBadRequest, "invalid", "The requestId must be a UUID other than zero")
	case d == nil:
		writeGCEError(w, http.StatusNotFound, "notFound", "The disk was not found")
	case g.operations.refusal != "":
		writeGCEError(w, http.StatusBadRequest, g.operations.refusal, "The key cannot be updated")
	case d.KMSKey == "":
		writeGCEError(w, http.StatusBadRequest, "invalid", "The disk has no customer-managed key")
	default:
		g.startOperation(id, d, func() { d.Rotations++ }).write(w, id)
	}
}

// diskOf returns the disk in a request's path, or nil. The caller holds the lock.
func (g *GCE) diskOf(r *http.Request) *Disk {
	for _, d := range g.disks[r.PathValue("project")][r.PathValue("name")] {
		if d.scope() == requestScope(r) {
			return d
		}
	}
	return nil
}

// startOperation returns the existing operation if the name has been used. The caller holds the lock.
func (g *GCE) startOperation(name string, d *Disk, finish func()) *gceOperation {
	if g.operations.byID == nil {
		g.operations.byID = map[string]*gceOperation{}
	}
	if g.operations.byID[name] == nil {
		g.operations.byID[name] = &gceOperation{disk: d, finish: finish, fails: g.operations.failNext > 0}
		g.operations.failNext--
	}
	return g.operations.byID[name]
}

func (g *GCE) getOperation(w http.ResponseWriter, r *http.Request) {
	if !g.admit(w, r, nil) {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	op := g.operations.byID[r.PathValue("name")]
	if op == nil || op.disk.scope() != requestScope(r) {
		writeGCEError(w, http.StatusNotFound, "notFound", "The operation was not found")
		return
	}
	if !op.done && !op.fails {
		op.finish()
	}
	op.done = true
	op.write(w, r.PathValue("name"))
}

func (op *gceOperation) write(w http.ResponseWriter, name string) {
	body := object{"kind": "compute#operation", "name": name, "status": "RUNNING"}
	if op.done {
		body["status"] = "DONE"
	}
	if op.done && op.fails {
		body["error"] = object{"errors": []object{{
			"code":    "KMS_KEY_DISABLED",
			"message": "The key's primary version is disabled",
		}}}
		body["httpErrorStatusCode"] = http.StatusBadRequest
		body["httpErrorMessage"] = "BAD REQUEST"
	}
	writeJSON(w, http.StatusOK, body)
}
