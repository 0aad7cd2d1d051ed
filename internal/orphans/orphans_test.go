package orphans

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

const (
	acmeDriver = "disk.acme.example"
	day        = 24 * time.Hour
)

// testHost has a lister for each provider, or nil for one without the capability.
type testHost struct {
	listers  map[string]pluginsdk.VolumeLister
	routes   map[pluginsdk.Source]string
	unsynced bool
}

func (t testHost) VolumeLister(provider string) pluginsdk.VolumeLister { return t.listers[provider] }

func (t testHost) ServingSource(_ pluginsdk.Capability, source pluginsdk.Source) (string, bool) {
	return t.routes[source], t.routes[source] != "" || !t.unsynced
}

// acme is a provider with one disk on each page. A handle is "acme:" and the IDs that it could mean.
type acme struct {
	disks map[string][]pluginsdk.Disk
	// intercept may replace the answer for a page.
	intercept func(scope string, page *pluginsdk.DiskPage) error
}

func (*acme) ListScopes(context.Context) ([]string, error) { return []string{"north", "south"}, nil }

func (a *acme) ListVolumes(_ context.Context, scope, token string) (page pluginsdk.DiskPage, err error) {
	if i, _ := strconv.Atoi(token); i < len(a.disks[scope]) {
		page = pluginsdk.DiskPage{Disks: a.disks[scope][i : i+1], NextPageToken: strconv.Itoa(i + 1)}
	}
	if a.intercept != nil {
		err = a.intercept(scope, &page)
	}
	return page, err
}

func (*acme) IdentifyVolume(_ context.Context, pv *v1.PersistentVolume) (id pluginsdk.VolumeIdentity, err error) {
	handle := "acme:"
	if pv.Spec.Cinder != nil {
		handle += pv.Spec.Cinder.VolumeID
	} else {
		handle = pv.Spec.CSI.VolumeHandle
	}
	ids, valid := strings.CutPrefix(handle, "acme:")
	if !valid {
		return id, errors.New("no such handle")
	}
	if id.IDs = strings.Fields(ids); len(id.IDs) > 1 {
		id.Ambiguity = "there are several"
	}
	return id, nil
}

// testCluster is the content of a cluster.
type testCluster struct {
	pvs       []v1.PersistentVolume
	pods      []v1.Pod
	forbidden string
}

func (c *testCluster) named(name string) Cluster {
	list := func(_ context.Context, resource string, _ metav1.ListOptions) (runtime.Object, error) {
		switch resource {
		case c.forbidden:
			return nil, errors.New("forbidden")
		case "pods":
			return &v1.PodList{Items: c.pods}, nil
		}
		return &v1.PersistentVolumeList{Items: c.pvs}, nil
	}
	return Cluster{name: name, list: list}
}

func (c *testCluster) addPV(source v1.PersistentVolumeSource) *v1.PersistentVolume {
	pv := h.NewVolume(fmt.Sprint("pv-", len(c.pvs)), source)
	pv.UID = types.UID(fmt.Sprintf("%p-%s", c, pv.Name))
	c.pvs = append(c.pvs, *pv)
	return &c.pvs[len(c.pvs)-1]
}

func (c *testCluster) addPod(source v1.VolumeSource) {
	c.pods = append(c.pods, v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"},
		Spec:       v1.PodSpec{Volumes: []v1.Volume{{Name: "data", VolumeSource: source}}},
	})
}

// scene starts with the orphans a and b in the scope north, and c in south.
type scene struct {
	acme
	host        testHost
	providers   []string
	main, other testCluster
	minAge      time.Duration
}

func newScene() *scene {
	s := &scene{providers: []string{"acme"}, minAge: day}
	disk := func(id string) pluginsdk.Disk {
		return pluginsdk.Disk{ID: id, Unused: true, CreatedByKubernetes: true, Created: time.Now().Add(-2 * day)}
	}
	s.disks = map[string][]pluginsdk.Disk{"north": {disk("a"), disk("b")}, "south": {disk("c")}}
	s.host.listers = map[string]pluginsdk.VolumeLister{"acme": &s.acme}
	s.host.routes = map[pluginsdk.Source]string{{CSIDriver: acmeDriver}: "acme", {InTree: "cinder"}: "acme"}
	return s
}

func (s *scene) a() *pluginsdk.Disk { return &s.disks["north"][0] }

// addReleased adds a PV of the disk a that entered a phase some time ago.
func (s *scene) addReleased(phase v1.PersistentVolumePhase, ago time.Duration) *v1.PersistentVolume {
	pv := s.main.addPV(h.CSI(acmeDriver, "acme:a"))
	pv.Status.Phase = phase
	pv.Status.LastPhaseTransitionTime = &metav1.Time{Time: time.Now().Add(-ago)}
	return pv
}

// failNorth fails the pages of north after the first, n times.
func (s *scene) failNorth(n int, err error) {
	s.intercept = func(scope string, page *pluginsdk.DiskPage) error {
		if scope != "north" || page.NextPageToken == "1" || n == 0 {
			return nil
		}
		n--
		return err
	}
}

func (s *scene) find(ctx context.Context) (*Report, error) {
	return Find(ctx, s.host, s.providers, Query{
		Clusters: []Cluster{s.main.named("main"), s.other.named("other"), s.main.named("main-again")},
		MinAge:   s.minAge,
		Now:      time.Now(),
		Progress: func(string, int, int) {},
	})
}

func TestFind(t *testing.T) {
	unavailable := pluginsdk.Errorf(pluginsdk.Unavailable, "an outage")
	tests := map[string]struct {
		change func(*scene)
		// want has the IDs of the disks, and PV=ID for each released PV.
		want, wantError, wantNote string
	}{
		"nothing refers to them": {change: func(*scene) {}, want: "a b c", wantNote: "Other clusters"},
		"the largest is first":   {change: func(s *scene) { s.disks["south"][0].SizeBytes = 1 }, want: "c a b"},
		"attached":               {change: func(s *scene) { s.a().Unused = false }, want: "b c"},
		"made by hand":           {change: func(s *scene) { s.a().CreatedByKubernetes = false }, want: "b c"},
		"young":                  {change: func(s *scene) { s.a().Created = time.Now().Add(-day) }, want: "b c"},
		"of unknown age": {
			change:   func(s *scene) { s.a().Created = time.Time{} },
			want:     "b c",
			wantNote: "1 unused disk of unknown age",
		},
		"of unknown age, with no minimum": {
			change: func(s *scene) { s.a().Created, s.minAge = time.Time{}, 0 },
			want:   "a b c",
		},
		"seen attached, and then again": {
			change: func(s *scene) {
				s.disks["north"] = append(s.disks["north"], *s.a())
				s.a().Unused = false
			},
			want: "b c",
		},
		"a PV in another cluster": {change: func(s *scene) { s.other.addPV(h.CSI(acmeDriver, "acme:a")) }, want: "b c"},
		"a restored disk whose tags name a PV": {
			change: func(s *scene) { s.a().PV = s.main.addPV(h.CSI(acmeDriver, "acme:b")).Name },
			want:   "a c",
		},
		"a PV that is created during the listing": {
			change: func(s *scene) {
				s.intercept = func(scope string, page *pluginsdk.DiskPage) error {
					if scope == "south" && page.NextPageToken == "" {
						s.main.addPV(h.CSI(acmeDriver, "acme:c"))
					}
					return nil
				}
			},
			want: "a b",
		},
		"a PV of a renamed driver": {
			change:   func(s *scene) { s.main.addPV(h.CSI("fork.example", "A")) },
			want:     "b c",
			wantNote: "CSI driver fork.example, which has 1 PV",
		},
		"an in-tree PV that no provider supports": {
			change: func(s *scene) {
				s.main.addPV(v1.PersistentVolumeSource{AzureDisk: &v1.AzureDiskVolumeSource{DataDiskURI: "/disks/A"}})
				s.main.addPod(v1.VolumeSource{PortworxVolume: &v1.PortworxVolumeSource{VolumeID: "b"}})
				s.main.addPod(v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: "/mnt/c"}})
			},
			want: "c",
		},
		"a PV that names the wrong location": {
			change: func(s *scene) { s.main.addPV(h.CSI(acmeDriver, "acme:west/a")) },
			want:   "b c",
		},
		"a PV whose disk is elsewhere": {
			change:   func(s *scene) { s.main.addPV(h.CSI(acmeDriver, "acme:z")) },
			want:     "a b c",
			wantNote: "did not list the disk of 1 volume, such as PV pv-0 in cluster main",
		},
		"inline volumes": {
			change: func(s *scene) {
				s.other.addPod(v1.VolumeSource{Cinder: &v1.CinderVolumeSource{VolumeID: "a"}})
				csi := &v1.CSIVolumeSource{Driver: acmeDriver, VolumeAttributes: map[string]string{"disk": "b"}}
				s.main.addPod(v1.VolumeSource{CSI: csi})
				s.main.addPod(v1.VolumeSource{DownwardAPI: &v1.DownwardAPIVolumeSource{}})
			},
			want: "c",
		},
		"an ambiguous PV": {
			change:    func(s *scene) { s.main.addPV(h.CSI(acmeDriver, "acme:a c")) },
			want:      "b",
			wantError: "PV pv-0 in cluster main is ambiguous",
		},
		"a PV that cannot be identified": {
			change:    func(s *scene) { s.main.addPV(h.CSI(acmeDriver, "?")) },
			wantError: "could not identify PV pv-0",
		},
		"a PV whose provider is not known yet": {
			change: func(s *scene) {
				s.host.unsynced = true
				s.other.addPV(h.CSI("new.example", "1"))
			},
			wantError: "not known which provider",
		},
		"unreadable Pods": {change: func(s *scene) { s.other.forbidden = "pods" }, wantError: "listing pods"},
		"an unreadable cluster": {
			change: func(s *scene) {
				s.other.forbidden = "persistentvolumes"
				s.addReleased(v1.VolumeReleased, 2*day)
			},
			want:      "pv-0=",
			wantError: "cluster other could not be read",
		},
		"a released PV whose disk an unidentified PV may have": {
			change: func(s *scene) {
				s.addReleased(v1.VolumeReleased, 2*day)
				s.other.addPV(h.CSI(acmeDriver, "?"))
			},
			want:      "pv-0=",
			wantError: "could not identify",
		},
		"a brief outage": {change: func(s *scene) { s.failNorth(3, unavailable) }, want: "a b c"},
		"a long outage":  {change: func(s *scene) { s.failNorth(4, unavailable) }, want: "c", wantError: "an outage"},
		"a minute of throttling": {
			change: func(s *scene) { s.failNorth(6, pluginsdk.Throttledf(10*time.Second, "slow down")) },
			want:   "a b c",
		},
		"endless throttling": {
			change:    func(s *scene) { s.failNorth(-1, pluginsdk.Throttledf(0, "slow down")) },
			want:      "c",
			wantError: "acme in north is incomplete",
		},
		"a refusal is not retried": {
			change:    func(s *scene) { s.failNorth(1, pluginsdk.Errorf(pluginsdk.PermissionDenied, "denied")) },
			want:      "c",
			wantError: "denied",
		},
		"an endless listing": {
			change: func(s *scene) {
				s.intercept = func(_ string, page *pluginsdk.DiskPage) error {
					page.NextPageToken = "1"
					return nil
				}
			},
			wantError: "repeats a page token",
		},
		"a provider without the capability": {
			change:   func(s *scene) { s.providers = []string{"old", "acme"} },
			want:     "a b c",
			wantNote: "Provider old does not implement VolumeLister",
		},
		"no provider, and so no need for Pods": {
			change: func(s *scene) {
				s.providers, s.host, s.main.forbidden = nil, testHost{}, "pods"
				s.addReleased(v1.VolumeReleased, 2*day)
			},
			want:     "pv-0=acme:a",
			wantNote: "disks were not checked",
		},
		"a failed PV":        {change: func(s *scene) { s.addReleased(v1.VolumeFailed, 2*day) }, want: "b c pv-0=a"},
		"an available PV":    {change: func(s *scene) { s.addReleased(v1.VolumeAvailable, 2*day) }, want: "b c"},
		"a PV just released": {change: func(s *scene) { s.addReleased(v1.VolumeReleased, time.Hour) }, want: "b c"},
		"a PV released at an unknown time": {
			change:   func(s *scene) { s.addReleased(v1.VolumeReleased, 0).Status.LastPhaseTransitionTime = nil },
			want:     "b c",
			wantNote: "1 released PV of unknown age",
		},
		"a released PV whose disk has another, just released": {
			change: func(s *scene) {
				s.addReleased(v1.VolumeReleased, 2*day)
				s.addReleased(v1.VolumeReleased, time.Minute)
			},
			want: "b c pv-0=",
		},
		"a released PV whose disk is attached": {
			change: func(s *scene) {
				s.addReleased(v1.VolumeReleased, 2*day)
				s.a().Unused = false
			},
			want:     "b c pv-0=",
			wantNote: "it is in use",
		},
		"a released PV whose disk may be in a scope that was not listed": {
			change: func(s *scene) {
				s.addReleased(v1.VolumeReleased, 2*day)
				s.failNorth(1, pluginsdk.Errorf(pluginsdk.PermissionDenied, "denied"))
			},
			want:      "c pv-0=",
			wantError: "denied",
		},
		"an ambiguous released PV": {
			change:    func(s *scene) { s.addReleased(v1.VolumeReleased, 2*day).Spec.CSI.VolumeHandle = "acme:a c" },
			want:      "b pv-0=",
			wantError: "is ambiguous",
		},
		"a released PV whose disk has a new PV": {
			change: func(s *scene) {
				s.addReleased(v1.VolumeReleased, 2*day)
				s.other.addPV(v1.PersistentVolumeSource{Cinder: &v1.CinderPersistentVolumeSource{VolumeID: "a"}})
			},
			want:     "b c pv-0=",
			wantNote: "Keep the disk of PV pv-0 in cluster main: PV pv-0 in cluster other",
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newScene()
				test.change(s)
				report := h.Must(s.find(t.Context()))(t)
				var got []string
				for _, orphan := range report.Orphans {
					prefix := map[Kind]string{Released: orphan.PV + "="}[orphan.Kind]
					got = append(got, prefix+orphan.ID)
				}
				if strings.Join(got, " ") != test.want {
					t.Errorf("got the orphans %q, want %q", got, test.want)
				}
				errs := strings.Join(report.Errors, "\n")
				if !strings.Contains(errs, test.wantError) || (errs == "") != (test.wantError == "") {
					t.Errorf("got the errors %q, want %q", errs, test.wantError)
				}
				notes := strings.Join(slices.Concat(report.Unchecked, report.Notes), "\n")
				if !strings.Contains(notes, test.wantNote) {
					t.Errorf("got the notes %q, want %q", notes, test.wantNote)
				}
			})
		})
	}
}

func TestInterruptedSearchHasNoReport(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	s := newScene()
	s.intercept = func(string, *pluginsdk.DiskPage) error {
		cancel()
		return pluginsdk.Throttledf(time.Minute, "slow down")
	}
	if report, err := s.find(ctx); report != nil || !errors.Is(err, context.Canceled) {
		t.Errorf("got %+v, %v", report, err)
	}
}
