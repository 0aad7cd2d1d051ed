package pvtag

import (
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
)

// maxSharedObservations bounds the memory for a cluster in which no two volumes have the same tags.
const maxSharedObservations = 1024

// lookupKey is all that the result of a lookup depends on, besides the cloud.
type lookupKey struct {
	uid        types.UID
	provider   string
	candidates []candidate
	// preferred has the volumes that would tag the disk if it is theirs too, the strongest first.
	preferred []types.UID
}

func newLookupKey(pv *caches.PV, provider string, candidates []candidate, preferred []*caches.PV) lookupKey {
	q := lookupKey{uid: pv.UID, provider: provider, candidates: candidates}
	for _, other := range preferred {
		q.preferred = append(q.preferred, other.UID)
	}
	return q
}

func (q lookupKey) equal(other lookupKey) bool {
	return q.uid == other.uid && q.provider == other.provider &&
		slices.Equal(q.candidates, other.candidates) && slices.Equal(q.preferred, other.preferred)
}

// observation is the outcome of the calls about one volume. Its slices are shared, and must not be changed.
type observation struct {
	asked   lookupKey
	askedAt time.Time
	read    reconcile.CallFailure
	// failedVersion is the PV's resourceVersion at the last lookup, if that has failed.
	failedVersion string

	// These are valid unless read has an error. sharedWith names the volume that tags the disk, if that is another.
	desired    desired
	disk       disk
	sharedWith string

	update reconcile.CallFailure
	// retryAt is when an update that has failed may be repeated.
	retryAt time.Time
}

// packedObservation is an observation in a third of the memory, as there is one for every volume.
type packedObservation struct {
	uid                 types.UID
	askedAt, updatedAt  time.Time
	diskID, diskVersion string
	diskTags            caches.Pairs
	// rest has the other fields, in which volumes with the same tags seldom differ.
	rest *observation
}

// observationStore has the last observation of each volume.
type observationStore struct {
	// recent has the last packedObservation.rest for each provider and set of candidates.
	recent *lru.Cache

	mu     sync.Mutex
	byName map[string]*packedObservation
}

func newObservationStore() *observationStore {
	return &observationStore{recent: lru.New(maxSharedObservations), byName: map[string]*packedObservation{}}
}

// get returns the zero observation for a volume that has not been asked about.
func (s *observationStore) get(pv *caches.PV) observation {
	s.mu.Lock()
	p := s.byName[pv.Name]
	s.mu.Unlock()
	if p == nil || p.uid != pv.UID {
		return observation{}
	}
	return p.unpack()
}

func (s *observationStore) set(name string, o observation) {
	p := pack(o)
	if o.read.Err == nil && o.update.Err == nil {
		p.rest = s.share(p.rest)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.byName[name] = p
}

func (s *observationStore) forget(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byName, name)
}

// share returns an equal observation that is in use already, or else its argument.
func (s *observationStore) share(o *observation) *observation {
	key := fmt.Sprint(o.asked.provider, o.asked.candidates)
	if other, ok := s.recent.Get(key); ok && reflect.DeepEqual(other, o) {
		return other.(*observation)
	}
	s.recent.Add(key, o)
	return o
}

func pack(o observation) *packedObservation {
	rest := o
	rest.asked.uid = ""
	rest.askedAt, rest.disk.updatedAt = time.Time{}, time.Time{}
	rest.disk.ID, rest.disk.Version, rest.disk.Tags = "", "", nil
	return &packedObservation{
		uid:         o.asked.uid,
		askedAt:     o.askedAt,
		updatedAt:   o.disk.updatedAt,
		diskID:      o.disk.ID,
		diskVersion: o.disk.Version,
		diskTags:    caches.PairsOf(o.disk.Tags),
		rest:        &rest,
	}
}

func (p *packedObservation) unpack() observation {
	o := *p.rest
	o.asked.uid = p.uid
	o.askedAt, o.disk.updatedAt = p.askedAt, p.updatedAt
	o.disk.ID, o.disk.Version, o.disk.Tags = p.diskID, p.diskVersion, p.diskTags.Map()
	return o
}
