package sim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
)

// The only secret that the simulated Keystone accepts, and its only region.
const (
	KeystoneSecret = `s3cret "with" #odd;characters`
	CinderRegion   = "RegionOne"
)

// CinderVolume is a volume of OpenStack.
type CinderVolume struct {
	ID, Zone string
	// Status defaults to available.
	Status   string
	SizeGiB  int
	Created  time.Time
	Metadata map[string]string
}

// Cinder simulates Keystone and the volumes of Cinder, with the faults that the real ones cannot be made to have.
type Cinder struct {
	cloud
	// Keystone shares Cinder's URL. A request's only key is its body.
	Keystone Service
	volumes  map[string]*CinderVolume
	ids      []string
	token    int
}

// NewCinder starts a simulator. Keystone's URL is its own with /v3.
func NewCinder(t Cleaner) *Cinder {
	c := &Cinder{volumes: map[string]*CinderVolume{}}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v3/auth/tokens", c.signIn)
	mux.HandleFunc("GET /volume/{$}", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusMultipleChoices, object{"versions": []object{{"id": "v3.0", "status": "CURRENT"}}})
	})
	const volumes = "/volume/v3/project/volumes/"
	mux.HandleFunc("GET "+volumes+"detail", c.admit(c.list))
	mux.HandleFunc("GET "+volumes+"{id}", c.admit(func(w http.ResponseWriter, r *http.Request) {
		writeJSON(w, http.StatusOK, object{"volume": c.volumes[r.PathValue("id")].describe()})
	}))
	mux.HandleFunc(volumes+"{id}/metadata", c.admit(c.metadata))
	mux.HandleFunc("DELETE "+volumes+"{id}/metadata/{key}", c.admit(c.deleteMetadata))
	c.serve(t, mux)
	c.Keystone.URL = c.URL + "/v3"
	return c
}

// Add creates volumes.
func (c *Cinder) Add(volumes ...CinderVolume) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, v := range volumes {
		c.volumes[v.ID] = &v
		c.ids = append(c.ids, v.ID)
	}
}

// Metadata returns that of a volume.
func (c *Cinder) Metadata(id string) map[string]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.volumes[id].Metadata)
}

// EditMetadata changes that of a volume, as another program would.
func (c *Cinder) EditMetadata(id string, edit func(map[string]string)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.volumes[id].Metadata = c.editTags(id, c.volumes[id].Metadata, edit)
}

// ExpireTokens makes every client sign in again.
func (c *Cinder) ExpireTokens() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.token++
}

// signIn echoes the request in a refusal, as a careless proxy might.
func (c *Cinder) signIn(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	status := statusOf(c.Keystone.receive(r, "", []string{string(body)}))
	secret, _ := json.Marshal(KeystoneSecret)
	if status == http.StatusOK && !strings.Contains(string(body), string(secret)) {
		status = http.StatusUnauthorized
	}
	if status != http.StatusOK {
		writeJSON(w, status, object{"error": object{"message": "Refused: " + string(body)}})
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var endpoints []object
	for _, kind := range []string{"public", "internal"} {
		endpoints = append(endpoints,
			object{"interface": kind, "region": CinderRegion, "url": c.URL + "/volume/v3/project"})
	}
	w.Header().Set("X-Subject-Token", fmt.Sprint("token-", c.token))
	writeJSON(w, http.StatusCreated, object{"token": object{
		"catalog": []object{{"type": "volumev3", "endpoints": endpoints}},
	}})
}

// admit applies the checks and faults that all of Cinder's requests share. It calls serve with the lock held.
func (c *Cinder) admit(serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		id := r.PathValue("id")
		request := Request{Keys: strings.Fields(id)}
		if r.Method != http.MethodGet {
			request.Write = r.Method
		}
		fault := c.receiveRequest(r, request)
		c.mu.Lock()
		defer c.mu.Unlock()
		switch {
		case r.Header.Get("X-Auth-Token") != fmt.Sprint("token-", c.token):
			w.WriteHeader(http.StatusUnauthorized)
		case fault != Healthy:
			writeJSON(w, statusOf(fault), object{"computeFault": object{"message": "It is simulated."}})
		case id != "" && c.volumes[id] == nil:
			writeJSON(w, http.StatusNotFound, object{"itemNotFound": object{"message": "There is no such volume."}})
		default:
			serve(w, r)
		}
	}
}

func (v *CinderVolume) describe() object {
	return object{
		"id":                v.ID,
		"availability_zone": v.Zone,
		"status":            cmp.Or(v.Status, "available"),
		"size":              v.SizeGiB,
		"created_at":        v.Created.UTC().Format("2006-01-02T15:04:05.000000"),
		"metadata":          v.Metadata,
	}
}

func (c *Cinder) list(w http.ResponseWriter, r *http.Request) {
	offset := fmt.Sprint(slices.Index(c.ids, r.FormValue("marker")) + 1)
	from, to, next := c.page(len(c.ids), offset, r.FormValue("limit"))
	volumes := []object{}
	for _, id := range c.ids[from:to] {
		volumes = append(volumes, c.volumes[id].describe())
	}
	body := object{"volumes": volumes}
	if next != "" {
		body["volumes_links"] = []object{{"rel": "next", "href": c.URL + "/an-address-behind-the-proxy"}}
	}
	writeJSON(w, http.StatusOK, body)
}

// metadata serves GET, POST, which merges, and PUT, which replaces.
func (c *Cinder) metadata(w http.ResponseWriter, r *http.Request) {
	v := c.volumes[r.PathValue("id")]
	var body struct{ Metadata map[string]string }
	_ = json.NewDecoder(r.Body).Decode(&body) // A GET has none.
	if etag := r.Header.Get("If-Match"); etag != "" && etag != fingerprintOf(v.Metadata) {
		w.WriteHeader(http.StatusPreconditionFailed)
		return
	}
	v.Metadata = c.editTags(v.ID, v.Metadata, func(metadata map[string]string) {
		if r.Method == http.MethodPut {
			clear(metadata)
		}
		maps.Copy(metadata, body.Metadata)
	})
	w.Header().Set("ETag", fingerprintOf(v.Metadata))
	writeJSON(w, http.StatusOK, object{"metadata": v.Metadata})
}

// deleteMetadata has the faults of the real one: it takes .json for a format, and has no route for a slash.
func (c *Cinder) deleteMetadata(w http.ResponseWriter, r *http.Request) {
	v, key := c.volumes[r.PathValue("id")], strings.TrimSuffix(r.PathValue("key"), ".json")
	if strings.Contains(key, "/") {
		http.NotFound(w, r)
		return
	}
	v.Metadata = c.editTags(v.ID, v.Metadata, func(metadata map[string]string) { delete(metadata, key) })
}
