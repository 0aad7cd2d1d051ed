package status

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
)

func TestPair(t *testing.T) {
	pvc := &caches.PVC{
		Meta:   caches.Meta{Key: "shop/data", UID: "new"},
		Labels: caches.PairsOf(map[string]string{"tier": "db"}),
		Volume: "bound",
		Bound:  true,
	}
	bound := &caches.PV{Meta: caches.Meta{Name: "bound"}, PVC: pvc.Key, PVCUID: pvc.UID}
	released := &caches.PV{Meta: caches.Meta{Name: "released"}, PVC: pvc.Key, PVCUID: "old"}
	free := &caches.PV{Meta: caches.Meta{Name: "free"}}
	all := []*caches.PV{released, bound, free}
	for name, c := range map[string]struct {
		pvs       []*caches.PV
		namespace string
		selector  labels.Set
		want      string
	}{
		"all":                    {pvs: all, want: "bound:shop/data free: released:"},
		"one namespace":          {pvs: all, namespace: "shop", want: "bound:shop/data released:"},
		"a selector":             {pvs: all, selector: labels.Set{"tier": "db"}, want: "bound:shop/data"},
		"one that matches none":  {pvs: all, selector: labels.Set{"tier": "web"}},
		"the PVs cannot be read": {want: ":shop/data"},
	} {
		var got []string
		for _, v := range Pair(c.pvs, []*caches.PVC{pvc}, c.namespace, c.selector.AsSelector()) {
			got = append(got, cmp.Or(v.PV, &caches.PV{}).Name+":"+cmp.Or(v.PVC, &caches.PVC{}).Key)
		}
		slices.Sort(got)
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
