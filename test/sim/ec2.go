package sim

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"
)

var signedRegion = regexp.MustCompile(`Credential=[^/]+/\d{8}/([^/]+)/(?:ec2|sts)/`)

// Volume is an EBS volume.
type Volume struct {
	ID string
	// Zone is the volume's only zone, or the active zone of a Multi-AZ volume.
	Zone string
	// OtherZones are the standby zones of a Multi-AZ volume. An empty one is reported with a zone ID but no name.
	OtherZones []string
	// MultiAZType makes it a Multi-AZ volume even without OtherZones. With them, the default is multi-az-1.
	MultiAZType string
	// AttachedIn is the zone of the instance that the volume is attached to, if any.
	AttachedIn string
	OutpostARN string
	// Managed hides the volume from requests that do not set IncludeManagedResources.
	Managed bool
	SizeGiB int
	Created time.Time
	// State defaults to in-use for a volume that is attached, and to available for any other.
	State string
	Tags  map[string]string
}

// MarshalXML writes the volume as an item of a DescribeVolumes response.
func (v Volume) MarshalXML(encoder *xml.Encoder, start xml.StartElement) error {
	type standby struct {
		Zone   string `xml:"availabilityZone,omitempty"`
		ZoneID string `xml:"availabilityZoneId"`
	}
	type multiAZ struct {
		Type     string    `xml:"configurationType"`
		Standbys []standby `xml:"standbyAvailabilityZoneSet>item"`
	}
	type attachment struct {
		Zone  string `xml:"availabilityZone"`
		State string `xml:"status"`
	}
	type tag struct {
		Key   string `xml:"key"`
		Value string `xml:"value"`
	}
	item := struct {
		ID          string       `xml:"volumeId"`
		Zone        string       `xml:"availabilityZone"`
		OutpostARN  string       `xml:"outpostArn,omitempty"`
		MultiAZ     *multiAZ     `xml:"multiAvailabilityZoneConfiguration"`
		Attachments []attachment `xml:"attachmentSet>item"`
		Size        int          `xml:"size"`
		Created     string       `xml:"createTime,omitempty"`
		State       string       `xml:"status"`
		Tags        []tag        `xml:"tagSet>item"`
	}{ID: v.ID, Zone: v.Zone, OutpostARN: v.OutpostARN, Size: v.SizeGiB, State: cmp.Or(v.State, "available")}
	if !v.Created.IsZero() {
		item.Created = v.Created.UTC().Format("2006-01-02T15:04:05.000Z")
	}
	for key, value := range v.Tags {
		item.Tags = append(item.Tags, tag{Key: key, Value: value})
	}
	if len(v.OtherZones) > 0 || v.MultiAZType != "" {
		item.MultiAZ = &multiAZ{Type: cmp.Or(v.MultiAZType, "multi-az-1")}
	}
	for i, zone := range v.OtherZones {
		item.MultiAZ.Standbys = append(item.MultiAZ.Standbys, standby{Zone: zone, ZoneID: fmt.Sprint("sim1-az", i+2)})
	}
	if v.AttachedIn != "" {
		item.Attachments = []attachment{{Zone: v.AttachedIn, State: "attached"}}
		item.State = cmp.Or(v.State, "in-use")
	}
	return encoder.EncodeElement(item, start)
}

// EC2 simulates DescribeVolumes, CreateTags and DeleteTags for all regions. It reads the region from the request's
// signature.
type EC2 struct {
	cloud
	volumes map[string]map[string]Volume
	// listings has the results of unfiltered requests, so that they are not sorted again for each page.
	listings   map[ec2Listing][]Volume
	bucket     *rate.Limiter
	tagBuckets map[string]*rate.Limiter
}

type ec2Listing struct {
	region         string
	includeManaged bool
}

// NewEC2 starts an EC2 simulator with the real rate limits: buckets of 100 requests that refill at 20 a second for
// reads, and at 10 for each tag action.
func NewEC2(t Cleaner) *EC2 {
	e := &EC2{
		volumes:  map[string]map[string]Volume{},
		listings: map[ec2Listing][]Volume{},
		bucket:   rate.NewLimiter(20, 100),
		tagBuckets: map[string]*rate.Limiter{
			"CreateTags": rate.NewLimiter(10, 100),
			"DeleteTags": rate.NewLimiter(10, 100),
		},
	}
	e.serve(t, http.HandlerFunc(e.handle))
	return e
}

// Add creates volumes.
func (e *EC2) Add(region string, volumes ...Volume) {
	e.mu.Lock()
	defer e.mu.Unlock()
	clear(e.listings)
	if e.volumes[region] == nil {
		e.volumes[region] = map[string]Volume{}
	}
	for _, v := range volumes {
		e.volumes[region][v.ID] = v
	}
}

func rejectEC2(w http.ResponseWriter, status int, code, message string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Response><Errors><Error><Code>%s</Code><Message>%s</Message></Error></Errors>"+
		"<RequestID>sim</RequestID></Response>", code, message)
}

// rejectFault responds with an error, and returns true, if there is a fault or the bucket is empty.
func rejectFault(w http.ResponseWriter, fault Fault, bucket *rate.Limiter) bool {
	switch {
	case fault == Throttling, !bucket.Allow():
		rejectEC2(w, http.StatusServiceUnavailable, "RequestLimitExceeded", "Request limit exceeded.")
	case fault == Denied:
		rejectEC2(w, http.StatusForbidden, "UnauthorizedOperation", "You are not authorized to perform this operation.")
	case fault != Healthy:
		rejectEC2(w, http.StatusServiceUnavailable, "Unavailable", "The server is overloaded.")
	default:
		return false
	}
	return true
}

func formValues(r *http.Request, prefix string) (values []string) {
	for i := 1; r.PostFormValue(fmt.Sprint(prefix, i)) != ""; i++ {
		values = append(values, r.PostFormValue(fmt.Sprint(prefix, i)))
	}
	return values
}

func (e *EC2) handle(w http.ResponseWriter, r *http.Request) {
	signed := signedRegion.FindStringSubmatch(r.Header.Get("Authorization"))
	switch action := r.PostFormValue("Action"); {
	case signed == nil:
		rejectEC2(w, http.StatusUnauthorized, "AuthFailure", "The request is not signed.")
	case action == "DescribeVolumes":
		e.describeVolumes(w, r, signed[1])
	case e.tagBuckets[action] != nil:
		e.writeTags(w, r, signed[1], action)
	default:
		rejectEC2(w, http.StatusBadRequest, "InvalidAction", "The action is not simulated.")
	}
}

func (e *EC2) describeVolumes(w http.ResponseWriter, r *http.Request, region string) {
	filter := formValues(r, "Filter.1.Value.")
	ids := formValues(r, "VolumeId.")
	fault := e.receive(r, region, slices.Concat(filter, ids))

	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case rejectFault(w, fault, e.bucket):
	case len(filter) > 0 && r.PostFormValue("Filter.1.Name") != "volume-id":
		rejectEC2(w, http.StatusBadRequest, "InvalidParameterValue", "Only the filter volume-id is simulated.")
	case len(filter) > 200:
		rejectEC2(w, http.StatusBadRequest, "FilterLimitExceeded", "The maximum number of filter values is 200.")
	case e.refuses(filter):
		rejectEC2(w, http.StatusBadRequest, "InvalidParameterValue", "A filter value is not valid.")
	case slices.ContainsFunc(ids, func(id string) bool { return e.volumes[region][id].ID == "" }):
		rejectEC2(w, http.StatusBadRequest, "InvalidVolume.NotFound", "A volume does not exist.")
	default:
		includeManaged := len(ids) > 0 || r.PostFormValue("IncludeManagedResources") == "true"
		found := e.match(region, slices.Concat(filter, ids), includeManaged)
		from, to, next := e.page(len(found), r.PostFormValue("NextToken"), r.PostFormValue("MaxResults"))
		page := slices.Clone(found[from:to])
		for i, v := range page {
			page[i].Tags = e.visibleTags(v.ID, v.Tags)
		}
		_ = xml.NewEncoder(w).Encode(struct {
			XMLName   xml.Name `xml:"DescribeVolumesResponse"`
			Volumes   []Volume `xml:"volumeSet>item"`
			NextToken string   `xml:"nextToken,omitempty"`
		}{Volumes: page, NextToken: next})
	}
}

// match returns the volumes whose ID matches one of the values. As in EC2, * and ? are wildcards, and an empty list
// matches every volume.
func (e *EC2) match(region string, values []string, includeManaged bool) []Volume {
	if len(values) == 0 {
		listing := ec2Listing{region, includeManaged}
		if e.listings[listing] == nil {
			e.listings[listing] = e.match(region, []string{"*"}, includeManaged)
		}
		return e.listings[listing]
	}
	var found []Volume
	for _, value := range values {
		if v, ok := e.volumes[region][value]; ok {
			found = append(found, v)
		} else if strings.ContainsAny(value, "*?") {
			for id, v := range e.volumes[region] {
				if matched, _ := path.Match(value, id); matched {
					found = append(found, v)
				}
			}
		}
	}
	slices.SortFunc(found, func(a, b Volume) int { return strings.Compare(a.ID, b.ID) })
	found = slices.CompactFunc(found, func(a, b Volume) bool { return a.ID == b.ID })
	return slices.DeleteFunc(found, func(v Volume) bool { return v.Managed && !includeManaged })
}

// NewIMDS starts the metadata service of an instance that has no role. Its URL is the value for
// $AWS_EC2_METADATA_SERVICE_ENDPOINT. Requests for a session token are not recorded, and never fail.
func NewIMDS(t Cleaner, region string) *Service {
	s := &Service{}
	mux := http.NewServeMux()
	mux.HandleFunc("PUT /latest/api/token", func(w http.ResponseWriter, r *http.Request) {
		const ttl = "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"
		w.Header().Set(ttl, r.Header.Get(ttl))
		fmt.Fprint(w, "simulated-token")
	})
	mux.HandleFunc("GET /latest/dynamic/instance-identity/document", func(w http.ResponseWriter, r *http.Request) {
		writeJSON(w, statusOf(s.receive(r, "", nil)), object{"region": region})
	})
	s.serve(t, mux)
	return s
}

// NewSTS starts an STS that lets anyone assume any role. Its URL is the value for $AWS_ENDPOINT_URL_STS. A request's
// Scope is the region in its signature, if it is signed, and its only key is the action.
func NewSTS(t Cleaner) *Service {
	s := &Service{}
	s.serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reject := func(status int, code string) {
			w.WriteHeader(status)
			fmt.Fprintf(w, "<ErrorResponse><Error><Code>%s</Code></Error></ErrorResponse>", code)
		}
		var region string
		if signed := signedRegion.FindStringSubmatch(r.Header.Get("Authorization")); signed != nil {
			region = signed[1]
		}
		action := r.PostFormValue("Action")
		switch fault := s.receive(r, region, []string{action}); {
		case fault == Throttling:
			reject(http.StatusBadRequest, "Throttling")
		case fault == Denied:
			reject(http.StatusForbidden, "AccessDenied")
		case fault != Healthy:
			reject(http.StatusServiceUnavailable, "ServiceUnavailable")
		case action != "AssumeRole" && action != "AssumeRoleWithWebIdentity":
			reject(http.StatusBadRequest, "InvalidAction")
		default:
			fmt.Fprintf(w, "<%[1]sResponse><%[1]sResult><Credentials><AccessKeyId>assumed</AccessKeyId>"+
				"<SecretAccessKey>not-a-real-secret</SecretAccessKey><SessionToken>simulated</SessionToken>"+
				"<Expiration>2100-01-01T00:00:00Z</Expiration></Credentials></%[1]sResult></%[1]sResponse>", action)
		}
	}))
	return s
}
