// Package orphans finds the storage that costs money and belongs to nothing. It only reads. People delete what it
// reports, so it leaves out whatever it is not sure of, and says so. It must not know about any cloud or controller.
package orphans

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// Kind says what was left behind.
type Kind string

const (
	// Disk is an unattached disk that Kubernetes created, and that no volume refers to.
	Disk Kind = "disk"
	// Released is a PersistentVolume in the phase Released or Failed.
	Released Kind = "released"
	// Snapshot is one of our VolumeSnapshots whose PersistentVolumeClaim is gone.
	Snapshot Kind = "snapshot"
)

// Orphan is one row of a report. Its JSON keys are public API.
type Orphan struct {
	Kind      Kind        `json:"kind"`
	Provider  string      `json:"provider"`
	ID        string      `json:"id"`
	Zone      string      `json:"zone"`
	SizeBytes int64       `json:"sizeBytes"`
	Created   metav1.Time `json:"created"`
	// For a disk, these four names come from its tags. For the other kinds, Cluster is the kubeconfig context.
	PV        string `json:"pv"`
	Namespace string `json:"namespace"`
	PVC       string `json:"pvc"`
	Cluster   string `json:"cluster"`

	LastDetached metav1.Time `json:"lastDetached,omitzero"`
	// Released is when a PV entered its phase.
	Released metav1.Time `json:"released,omitzero"`
}

// Report is the result of a search. None of its orphans depends on anything that failed.
type Report struct {
	// Orphans are sorted by kind, and then the largest come first.
	Orphans []Orphan
	// Errors say what could not be read. If there are any, orphans may be missing.
	Errors []string
	// Unchecked says where the search did not look, and why.
	Unchecked []string
	// Notes say what was searched, and what to know before deleting anything.
	Notes []string
}

// Host is the part of the plugin host that a search needs.
type Host interface {
	VolumeLister(provider string) pluginsdk.VolumeLister
	ServingSource(capability pluginsdk.Capability, source pluginsdk.Source) (provider string, known bool)
}

// Query says what to search.
type Query struct {
	// Clusters are all those whose volumes count.
	Clusters []Cluster
	MinAge   time.Duration
	Now      time.Time
	// SnapshotLabel marks our VolumeSnapshots, and holds the UID of their PVC. Without it none is looked for.
	SnapshotLabel string
	// Progress counts n more things of a step. total is 0 if it is not known. It is called concurrently.
	Progress func(step string, n, total int)
}

// view is everything that a search has read.
type view struct {
	// listings has one entry for each provider that is a VolumeLister, and withoutLister names the others.
	listings      []*listing
	withoutLister []string
	volumes       []*volume
	// clusters names those that were read, and unreadable says why the others were not.
	clusters   []string
	unreadable []error
	snapshots  []clusterSnapshots
}

// Find searches the named providers and the clusters. It fails only if ctx ends.
func Find(ctx context.Context, host Host, providers []string, query Query) (*Report, error) {
	var v view
	var running sync.WaitGroup
	for _, name := range providers {
		lister := host.VolumeLister(name)
		if lister == nil {
			v.withoutLister = append(v.withoutLister, name)
			continue
		}
		l := &listing{provider: name, lister: lister}
		v.listings = append(v.listings, l)
		running.Go(func() { l.read(ctx, query) })
	}
	// The clusters are read last. In the other order, a disk that was provisioned in between would seem to have no PV.
	running.Wait()
	v.readClusters(ctx, host, query)
	v.identifyVolumes(ctx, query)
	v.readSnapshots(ctx, query)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return decide(&v, query), nil
}

// decide turns what was read into a report. Each kind of orphan has a function that adds its rows and notes.
func decide(v *view, query Query) *Report {
	r := &Report{}
	r.describeCoverage(v)
	r.addDisks(v, query)
	r.addReleased(v, query)
	r.addSnapshots(v)
	slices.SortFunc(r.Orphans, func(a, b Orphan) int {
		return cmp.Or(
			cmp.Compare(a.Kind, b.Kind),
			cmp.Compare(b.SizeBytes, a.SizeBytes),
			cmp.Compare(a.ID, b.ID),
			cmp.Compare(a.Cluster, b.Cluster),
			cmp.Compare(a.PV, b.PV),
			cmp.Compare(a.Namespace, b.Namespace),
		)
	})
	return r
}

// oldEnough reports whether MinAge has passed since a time. known is false if that depends on a time that is missing.
func (q Query) oldEnough(since time.Time) (old, known bool) {
	if q.MinAge == 0 {
		return true, true
	}
	return !since.IsZero() && q.Now.Sub(since) > q.MinAge, !since.IsZero()
}
