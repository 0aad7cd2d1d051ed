package sim

import (
	"cmp"
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	gceToken        = "simulated-token"
	maxURLBytes     = 16 << 10
	maxFilterLength = 4096
)

var (
	nameFilter = regexp.MustCompile(`^name eq "(.*)"$`)
	plainNames = regexp.MustCompile(`^\([-a-z0-9|]+\)$`)
)

// Disk is a persistent disk. A disk with several zones is regional.
type Disk struct {
	Name  string
	Zones []string
	// UnlistedZones is how many of a regional disk's zones a list leaves out.
	UnlistedZones int
	// KMSKey is its customer-managed key, if it has one.
	KMSKey string
	// Rotations counts the key updates that were carried out.
	Rotations int

	SizeGiB               int
	Created, LastDetached time.Time
	// Status defaults to READY.
	Status string
	// AttachedTo is the name of the instance that uses the disk, if any.
	AttachedTo string
	// ReplicaOf is the disk that is replicated into this one asynchronously, if any.
	ReplicaOf   string
	Description string
	Labels      map[string]string
}

func (d *Disk) scope() string {
	if len(d.Zones) > 1 {
		return "regions/" + d.Zones[0][:strings.LastIndexByte(d.Zones[0], '-')]
	}
	return "zones/" + d.Zones[0]
}

// GCE simulates Compute Engine's disk API, and the metadata server of an instance.
type GCE struct {
	cloud
	// Auth is the metadata server, and the OAuth token endpoint at /token. It shares the API's URL.
	Auth Service
	// disks is indexed by project, then by name.
	disks map[string]map[string][]*Disk
	// listings has the disks of each project in the order of their creation, for unfiltered lists.
	listings map[string][]*Disk
	// down has the zones that do not respond. The value is true if a list reports the outage as a warning on the
	// zone's scope, and false if it names the zone in unreachables.
	down       map[string]bool
	operations gceOperations
}

// NewGCE starts a GCE simulator. Its metadata server describes an instance in the given project and zone.
func NewGCE(t Cleaner, project, zone string) *GCE {
	g := &GCE{
		disks:    map[string]map[string][]*Disk{project: {}},
		listings: map[string][]*Disk{},
		down:     map[string]bool{},
	}
	mux := http.NewServeMux()
	tokenJSON := `{"access_token":"` + gceToken + `","expires_in":3600,"token_type":"Bearer"}`
	for path, value := range map[string]string{
		"project/project-id":                      project,
		"instance/zone":                           "projects/1/zones/" + zone,
		"instance/service-accounts/default/token": tokenJSON,
	} {
		mux.HandleFunc("GET /computeMetadata/v1/"+path, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Metadata-Flavor", "Google")
			if fault := g.Auth.receive(r, project, []string{path}); fault != Healthy {
				w.WriteHeader(statusOf(fault))
				return
			}
			_, _ = w.Write([]byte(value))
		})
	}
	mux.HandleFunc("POST /token", func(w http.ResponseWriter, r *http.Request) {
		switch fault := g.Auth.receive(r, project, []string{r.PostFormValue("grant_type")}); fault {
		case Healthy:
			writeJSON(w, http.StatusOK, object{"access_token": gceToken, "expires_in": 3600, "token_type": "Bearer"})
		case Denied:
			writeJSON(w, http.StatusBadRequest, object{"error": "invalid_grant"})
		default:
			w.WriteHeader(statusOf(fault))
		}
	})
	mux.HandleFunc("GET /compute/v1/projects/{project}/aggregated/disks", g.aggregatedList)
	mux.HandleFunc("POST /compute/v1/projects/{project}/{kind}/{location}/disks/{name}/updateKmsKey", g.updateKmsKey)
	mux.HandleFunc("POST /compute/v1/projects/{project}/{kind}/{location}/disks/{name}/setLabels", g.setLabels)
	mux.HandleFunc("GET /compute/v1/projects/{project}/{kind}/{location}/operations/{name}", g.getOperation)
	g.serve(t, mux)
	g.Auth.URL = g.URL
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
		g.listings[project] = append(g.listings[project], &d)
	}
}

// ZoneDown hides a zone's disks. A list still succeeds, and reports the outage on an extra first page that has no
// disks: as a warning on the zone's scope if asWarning is true, and otherwise in unreachables.
func (g *GCE) ZoneDown(zone string, asWarning bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.down[zone] = asWarning
}

type object = map[string]any

func writeJSON(w http.ResponseWriter, status int, body object) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func writeGCEError(w http.ResponseWriter, status int, reason, message string) {
	writeJSON(w, status, object{"error": object{
		"code":    status,
		"message": message,
		"errors":  []object{{"reason": reason, "message": message}},
	}})
}

// admit applies the checks and faults that all API requests share. If the request fails one, admit writes the error
// response and returns false.
func (g *GCE) admit(w http.ResponseWriter, r *http.Request, names []string) bool {
	return g.admitRequest(w, r, Request{Keys: names})
}

func (g *GCE) admitRequest(w http.ResponseWriter, r *http.Request, request Request) bool {
	request.Scope = r.PathValue("project")
	fault := g.receiveRequest(r, request)
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case r.Header.Get("Authorization") != "Bearer "+gceToken:
		writeGCEError(w, http.StatusUnauthorized, "authError", "Invalid Credentials")
	case len(r.RequestURI) > maxURLBytes:
		writeGCEError(w, http.StatusRequestURITooLong, "badRequest", "The URL is too long")
	case len(r.URL.Query().Get("filter")) > maxFilterLength:
		writeGCEError(w, http.StatusBadRequest, "invalid", "The filter is longer than 4096 characters")
	case g.refuses(request.Keys):
		writeGCEError(w, http.StatusBadRequest, "invalid", "A disk name is not valid")
	case fault == Throttling:
		writeGCEError(w, http.StatusForbidden, "rateLimitExceeded", "Quota exceeded for list requests per minute")
	case fault == Denied:
		writeGCEError(w, http.StatusForbidden, "forbidden", "A required permission is missing")
	case fault != Healthy:
		writeGCEError(w, http.StatusServiceUnavailable, "backendError", "The service is unavailable")
	case g.disks[r.PathValue("project")] == nil:
		writeGCEError(w, http.StatusNotFound, "notFound", "The project was not found")
	default:
		return true
	}
	return false
}

func (g *GCE) aggregatedList(w http.ResponseWriter, r *http.Request) {
	var names []string
	if r.FormValue("filter") != "" {
		filter := nameFilter.FindStringSubmatch(r.FormValue("filter"))
		if filter == nil || !plainNames.MatchString(filter[1]) {
			// The real filter is a regular expression. Anything but a list of names means that user input was injected.
			writeGCEError(w, http.StatusBadRequest, "invalid", "Invalid list filter expression")
			return
		}
		names = strings.Split(strings.Trim(filter[1], "()"), "|")
	}
	if !g.admit(w, r, names) {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	project := r.PathValue("project")
	items := object{}
	// A page token ends in "+" once the page that reports the outages has been sent.
	token, outagesReported := strings.CutSuffix(r.FormValue("pageToken"), "+")
	if len(g.down) > 0 && !outagesReported {
		var unreachables []string
		for zone, asWarning := range g.down {
			if asWarning {
				items["zones/"+zone] = object{"warning": object{"code": "UNREACHABLE"}}
			} else {
				unreachables = append(unreachables, "zones/"+zone)
			}
		}
		writeJSON(w, http.StatusOK, object{
			"items":         items,
			"unreachables":  unreachables,
			"nextPageToken": token + "+",
		})
		return
	}

	var found []*Disk
	if names == nil {
		found = slices.Clone(g.listings[project])
	}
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
		byScope[d.scope()] = append(byScope[d.scope()], g.describeDisk(project, d))
	}
	items["zones/asia-east1-a"] = object{"warning": object{"code": "NO_RESULTS_ON_PAGE"}}
	for scope, disks := range byScope {
		items[scope] = object{"disks": disks}
	}
	body := object{"kind": "compute#diskAggregatedList", "items": items}
	if next != "" {
		body["nextPageToken"] = next + "+"
	}
	writeJSON(w, http.StatusOK, body)
}

func (g *GCE) describeDisk(project string, d *Disk) object {
	base := "https://www.googleapis.com/compute/v1/projects/" + project + "/"
	item := object{
		"name":     d.Name,
		"selfLink": base + d.scope() + "/disks/" + d.Name,
		"status":   cmp.Or(d.Status, "READY"),
		"sizeGb":   strconv.Itoa(d.SizeGiB),
	}
	// Compute Engine gives its times with the offset of the US west coast.
	for key, at := range map[string]time.Time{"creationTimestamp": d.Created, "lastDetachTimestamp": d.LastDetached} {
		if !at.IsZero() {
			item[key] = at.In(time.FixedZone("", -8*3600)).Format("2006-01-02T15:04:05.000-07:00")
		}
	}
	if d.Description != "" {
		item["description"] = d.Description
	}
	labels := g.visibleTags(d.path(project), d.Labels)
	item["labelFingerprint"] = fingerprintOf(labels)
	if labels != nil {
		item["labels"] = labels
	}
	if d.AttachedTo != "" {
		item["users"] = []string{base + "zones/" + d.Zones[0] + "/instances/" + d.AttachedTo}
	}
	if d.ReplicaOf != "" {
		item["asyncPrimaryDisk"] = object{"disk": d.ReplicaOf}
	}
	if len(d.Zones) == 1 {
		item["zone"] = base + d.scope()
	} else {
		var zones []string
		for _, zone := range d.Zones[d.UnlistedZones:] {
			zones = append(zones, base+"zones/"+zone)
		}
		item["region"] = base + d.scope()
		item["replicaZones"] = zones
	}
	if d.KMSKey != "" {
		item["diskEncryptionKey"] = object{"kmsKeyName": d.KMSKey}
	}
	return item
}
