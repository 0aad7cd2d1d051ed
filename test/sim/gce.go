package sim

import (
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

const (
	gceToken    = "simulated-token"
	maxURLBytes = 16 << 10
)

var (
	nameFilter = regexp.MustCompile(`^name eq "(.*)"$`)
	plainNames = regexp.MustCompile(`^\([-a-z0-9|]+\)$`)
)

// Disk is a persistent disk. One with several zones is regional.
type Disk struct {
	Name  string
	Zones []string
	// KMSKey is its customer-managed key, if it has one.
	KMSKey string
	// Rotations counts the key updates that were carried out.
	Rotations int
}

func (d *Disk) scope() string {
	if len(d.Zones) > 1 {
		return "regions/" + d.Zones[0][:strings.LastIndexByte(d.Zones[0], '-')]
	}
	return "zones/" + d.Zones[0]
}

// GCE serves Compute Engine's disks, and the metadata server of an instance.
type GCE struct {
	cloud
	// disks is by project, then by name.
	disks map[string]map[string][]*Disk
	// down has the zones that do not answer, each with whether that shows as a scope's warning or as an unreachable.
	down       map[string]bool
	operations gceOperations
}

// NewGCE starts one. Its metadata server speaks for an instance in the given project and zone.
func NewGCE(t Cleaner, project, zone string) *GCE {
	g := &GCE{disks: map[string]map[string][]*Disk{project: {}}, down: map[string]bool{}}
	mux := http.NewServeMux()
	for path, answer := range map[string]string{
		"project/project-id":                      project,
		"instance/zone":                           "projects/1/zones/" + zone,
		"instance/service-accounts/default/token": `{"access_token":"` + gceToken + `","expires_in":3600,"token_type":"Bearer"}`,
	} {
		mux.HandleFunc("GET /computeMetadata/v1/"+path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Metadata-Flavor", "Google")
			_, _ = w.Write([]byte(answer))
		})
	}
	mux.HandleFunc("GET /compute/v1/projects/{project}/aggregated/disks", g.aggregatedList)
	mux.HandleFunc("POST /compute/v1/projects/{project}/{kind}/{place}/disks/{name}/updateKmsKey", g.updateKmsKey)
	mux.HandleFunc("GET /compute/v1/projects/{project}/{kind}/{place}/operations/{name}", g.getOperation)
	g.serve(t, mux)
	return g
}

// Host is the value for $GCE_METADATA_HOST.
func (g *GCE) Host() string { return strings.TrimPrefix(g.URL, "http://") }

// Add creates disks, and their project.
func (g *GCE) Add(project string, disks ...Disk) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.disks[project] == nil {
		g.disks[project] = map[string][]*Disk{}
	}
	for _, d := range disks {
		g.disks[project][d.Name] = append(g.disks[project][d.Name], &d)
	}
}

// ZoneDown hides a zone's disks. A list still succeeds, and tells of the gap on an extra first page that has no
// disks: by a warning on the zone's scope, or else in unreachables.
func (g *GCE) ZoneDown(zone string, asWarning bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.down[zone] = asWarning
}

type object = map[string]any

func answerJSON(w http.ResponseWriter, status int, body object) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func gceError(w http.ResponseWriter, status int, reason, message string) {
	answerJSON(w, status, object{"error": object{"code": status, "message": message, "errors": []object{{"reason": reason, "message": message}}}})
}

// admit answers a request that fails for a general cause, and returns false for it.
func (g *GCE) admit(w http.ResponseWriter, r *http.Request, names []string) bool {
	fault := g.receive(r, r.PathValue("project"), names)
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case r.Header.Get("Authorization") != "Bearer "+gceToken:
		gceError(w, http.StatusUnauthorized, "authError", "Invalid Credentials")
	case len(r.RequestURI) > maxURLBytes:
		gceError(w, http.StatusRequestURITooLong, "badRequest", "The URL is too long")
	case fault == Throttling:
		gceError(w, http.StatusForbidden, "rateLimitExceeded", "Quota exceeded for list requests per minute")
	case fault == Denied:
		gceError(w, http.StatusForbidden, "forbidden", "A required permission is missing")
	case fault != Healthy:
		gceError(w, http.StatusServiceUnavailable, "backendError", "The service is unavailable")
	case g.disks[r.PathValue("project")] == nil:
		gceError(w, http.StatusNotFound, "notFound", "The project was not found")
	default:
		return true
	}
	return false
}

func (g *GCE) aggregatedList(w http.ResponseWriter, r *http.Request) {
	filter := nameFilter.FindStringSubmatch(r.FormValue("filter"))
	if filter == nil || !plainNames.MatchString(filter[1]) {
		// The real filter is a regular expression. Anything but a list of names means that a user's text got in.
		gceError(w, http.StatusBadRequest, "invalid", "Invalid list filter expression")
		return
	}
	names := strings.Split(strings.Trim(filter[1], "()"), "|")
	if !g.admit(w, r, names) {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	project, items := r.PathValue("project"), object{}
	token, toldOfGaps := strings.CutSuffix(r.FormValue("pageToken"), "+")
	if len(g.down) > 0 && !toldOfGaps {
		var unreachables []string
		for zone, asWarning := range g.down {
			if asWarning {
				items["zones/"+zone] = object{"warning": object{"code": "UNREACHABLE"}}
			} else {
				unreachables = append(unreachables, "zones/"+zone)
			}
		}
		answerJSON(w, http.StatusOK, object{"items": items, "unreachables": unreachables, "nextPageToken": token + "+"})
		return
	}

	var found []*Disk
	for _, name := range names {
		found = append(found, g.disks[project][name]...)
	}
	found = slices.DeleteFunc(found, func(d *Disk) bool {
		_, down := g.down[d.Zones[0]]
		return down && len(d.Zones) == 1
	})
	from, to, next := g.page(len(found), token, r.FormValue("maxResults"))
	byScope := map[string][]object{}
	for _, d := range found[from:to] {
		byScope[d.scope()] = append(byScope[d.scope()], describeDisk(project, d))
	}
	items["zones/asia-east1-a"] = object{"warning": object{"code": "NO_RESULTS_ON_PAGE"}}
	for scope, disks := range byScope {
		items[scope] = object{"disks": disks}
	}
	body := object{"kind": "compute#diskAggregatedList", "items": items}
	if next != "" {
		body["nextPageToken"] = next + "+"
	}
	answerJSON(w, http.StatusOK, body)
}

func describeDisk(project string, d *Disk) object {
	base := "https://www.googleapis.com/compute/v1/projects/" + project + "/"
	item := object{"name": d.Name, "selfLink": base + d.scope() + "/disks/" + d.Name, "status": "READY"}
	if len(d.Zones) == 1 {
		item["zone"] = base + d.scope()
	} else {
		var zones []string
		for _, zone := range d.Zones {
			zones = append(zones, base+"zones/"+zone)
		}
		item["region"], item["replicaZones"] = base+d.scope(), zones
	}
	if d.KMSKey != "" {
		item["diskEncryptionKey"] = object{"kmsKeyName": d.KMSKey}
	}
	return item
}
