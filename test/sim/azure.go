package sim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"
)

const azureToken = "simulated-azure-token"

// azurePath matches a lower-case path. Its groups are the scope of a list, a disk's ID, and the part for its tags.
var azurePath = regexp.MustCompile(`^((/subscriptions/[^/]+/(?:resourcegroups/[^/]+/)?)` +
	`providers/microsoft\.compute/disks(/[^/]+)?)(/providers/microsoft\.resources/tags/default)?$`)

// ManagedDisk is an Azure disk.
type ManagedDisk struct {
	ID, Location string
	// Zone is a number, or empty for a disk that is in no zone.
	Zone string
	// SKU defaults to Premium_LRS, and State to Unattached.
	SKU, State string
	SizeGiB    int
	Created    time.Time
	Tags       map[string]string
}

// Azure simulates the disks and tags of Azure Resource Manager, and the token endpoint of a managed identity.
type Azure struct {
	cloud
	// Auth is the token endpoint. Its URL is the value for $IDENTITY_ENDPOINT.
	Auth Service
	// disks is indexed by the lower-case ID, and ids has those in the order of their creation.
	disks map[string]*ManagedDisk
	ids   []string
	reads *rate.Limiter
}

// NewAzure starts a simulator with the real limit on reads: a bucket of 250 that refills at 25 a second. Its lists have
// pages of 100. When it throttles, it asks for a pause of 20 minutes.
func NewAzure(t Cleaner) *Azure {
	a := &Azure{disks: map[string]*ManagedDisk{}, reads: rate.NewLimiter(25, 250)}
	a.serve(t, http.HandlerFunc(a.handle))
	a.Auth.serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		expires := fmt.Sprint(time.Now().Add(time.Hour).Unix())
		writeJSON(w, statusOf(a.Auth.receive(r, "", nil)), object{"access_token": azureToken, "expires_on": expires})
	}))
	return a
}

// Add creates disks.
func (a *Azure) Add(disks ...ManagedDisk) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, d := range disks {
		id := strings.ToLower(d.ID)
		a.disks[id] = &d
		a.ids = append(a.ids, id)
	}
}

// Tags returns a disk's tags as they are, however far reads lag.
func (a *Azure) Tags(id string) map[string]string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return maps.Clone(a.disks[strings.ToLower(id)].Tags)
}

func writeAzureError(w http.ResponseWriter, status int, code string) {
	writeJSON(w, status, object{"error": object{"code": code, "message": "The simulator refuses the request."}})
}

func (a *Azure) handle(w http.ResponseWriter, r *http.Request) {
	match := azurePath.FindStringSubmatch(strings.ToLower(r.URL.Path))
	if match == nil || r.URL.Query().Get("api-version") == "" || (r.Method == http.MethodPatch) != (match[4] != "") {
		writeAzureError(w, http.StatusBadRequest, "InvalidRequestUri")
		return
	}
	id, scope, isList := match[1], match[2], match[3] == ""
	request := Request{Scope: scope}
	if !isList {
		request.Keys = []string{id}
	}
	var patch struct {
		Operation  string
		Properties struct{ Tags map[string]string }
	}
	if r.Method == http.MethodPatch {
		_ = json.NewDecoder(r.Body).Decode(&patch) // Without an operation, it is refused below.
		request.Write = cmp.Or(patch.Operation, "none")
		request.TagKeys = slices.Sorted(maps.Keys(patch.Properties.Tags))
	}
	fault := a.receiveRequest(r, request)

	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case r.Header.Get("Authorization") != "Bearer "+azureToken:
		writeAzureError(w, http.StatusUnauthorized, "InvalidAuthenticationToken")
	case fault == Throttling, request.Write == "" && !a.reads.Allow():
		w.Header().Set("Retry-After", "1200")
		writeAzureError(w, http.StatusTooManyRequests, "SubscriptionRequestsThrottled")
	case fault == Denied:
		writeAzureError(w, http.StatusForbidden, "AuthorizationFailed")
	case fault != Healthy:
		writeAzureError(w, http.StatusServiceUnavailable, "ServiceUnavailable")
	case isList:
		a.list(w, r, scope)
	case a.disks[id] == nil:
		writeAzureError(w, http.StatusNotFound, "ResourceNotFound")
	case request.Write != "":
		a.patchTags(w, id, request.Write, patch.Properties.Tags)
	default:
		writeJSON(w, http.StatusOK, a.describe(id))
	}
}

func (a *Azure) list(w http.ResponseWriter, r *http.Request, scope string) {
	ids := slices.DeleteFunc(slices.Clone(a.ids), func(id string) bool { return !strings.HasPrefix(id, scope) })
	query := r.URL.Query()
	from, to, next := a.page(len(ids), query.Get("$skiptoken"), "100")
	disks := []object{}
	for _, id := range ids[from:to] {
		disks = append(disks, a.describe(id))
	}
	body := object{"value": disks}
	if next != "" {
		query.Set("$skiptoken", next)
		body["nextLink"] = a.URL + r.URL.EscapedPath() + "?" + query.Encode()
	}
	writeJSON(w, http.StatusOK, body)
}

func (a *Azure) describe(id string) object {
	d := a.disks[id]
	item := object{
		"id":       strings.ToUpper(d.ID), // Azure changes the case of parts of an ID.
		"location": d.Location,
		"sku":      object{"name": cmp.Or(d.SKU, "Premium_LRS")},
		"tags":     a.visibleTags(id, d.Tags),
		"properties": object{
			"diskState":         cmp.Or(d.State, "Unattached"),
			"diskSizeGB":        d.SizeGiB,
			"timeCreated":       d.Created,
			"provisioningState": "Succeeded",
		},
	}
	if d.Zone != "" {
		item["zones"] = []string{d.Zone}
	}
	return item
}

// patchTags ignores the case of names, as Azure does.
func (a *Azure) patchTags(w http.ResponseWriter, id, operation string, patch map[string]string) {
	isValid := operation == "Merge" || operation == "Delete"
	edit := func(tags map[string]string) {
		for name, value := range patch {
			isValid = isValid && !strings.ContainsAny(name, `<>%&\?/`) && len(name) <= 512 && len(value) <= 256
			for existing := range tags {
				if strings.EqualFold(existing, name) {
					name = existing
				}
			}
			if operation == "Merge" {
				tags[name] = value
			} else if value == "" || tags[name] == value {
				delete(tags, name)
			}
		}
		isValid = isValid && len(tags) <= 50
	}
	d := a.disks[id]
	if edited := a.editTags(id, d.Tags, edit); isValid {
		d.Tags = edited
		writeJSON(w, http.StatusOK, object{"properties": object{"tags": edited}})
	} else {
		writeAzureError(w, http.StatusBadRequest, "InvalidTag")
	}
}
