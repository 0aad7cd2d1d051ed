package orphans

import (
	"errors"
	"fmt"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

func TestWhichSnapshotsAreOrphans(t *testing.T) {
	of := func(pvc types.UID) []snapshot {
		return []snapshot{{Orphan: Orphan{Namespace: "shop", ID: "data-1"}, uid: "snapshot", pvcUID: pvc}}
	}
	type clusters = []clusterSnapshots
	uids := sets.New[types.UID]
	gone := clusterSnapshots{snapshots: of("old")}
	forbidden := apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no"))
	for name, c := range map[string]struct {
		clusters clusters
		// want counts the orphans, the unchecked clusters and the errors.
		want string
	}{
		"its PVC is gone":        {clusters{gone}, "1 0 0"},
		"the same cluster twice": {clusters{gone, gone}, "1 0 0"},
		"its PVC exists":         {clusters{{snapshots: of("old"), pvcUIDs: uids("old")}}, "0 0 0"},
		"its PVC was re-created": {clusters{{snapshots: of("old"), pvcUIDs: uids("new")}}, "1 0 0"},
		"it names no PVC":        {clusters{{snapshots: of("")}}, "0 0 0"},
		"it is being restored":   {clusters{{snapshots: of("old"), dataSources: sets.New("shop/data-1")}}, "0 0 0"},
		"the PVCs are forbidden": {clusters{{snapshots: of("old"), err: forbidden}}, "0 1 0"},
		"listing them fails":     {clusters{{snapshots: of("old"), err: errors.New("timeout")}}, "0 0 1"},
	} {
		var r Report
		r.addSnapshots(&view{snapshots: c.clusters})
		if got := fmt.Sprint(len(r.Orphans), len(r.Unchecked), len(r.Errors)); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
