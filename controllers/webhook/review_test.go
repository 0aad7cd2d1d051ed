package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	admissionv1 "k8s.io/api/admission/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	strictjson "sigs.k8s.io/json"

	"github.com/volumecontrollermanager/volume-controller-manager/config"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/caches"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/metrics"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/pvlabel"
	"github.com/volumecontrollermanager/volume-controller-manager/controllers/internal/reconcile"
	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

const trueZone = "us-west-2a"

// oneZone is a cloud that has every CSI volume in trueZone, except those whose handle starts with "lost".
type oneZone struct{}

func (oneZone) Hints(pluginsdk.Capability) []string { return nil }

func (oneZone) ServingSource(_ pluginsdk.Capability, source pluginsdk.Source) (string, bool) {
	return source.CSIDriver, true
}

func (oneZone) HasSeparateZones(string) bool { return false }

func (oneZone) CallsInFlight(string) int { return 1 }

func (oneZone) Changed() <-chan struct{} { return nil }

func (oneZone) GetLabelsForVolume(_ context.Context, pv *v1.PersistentVolume) (map[string]string, error) {
	if strings.HasPrefix(pv.Spec.CSI.VolumeHandle, "lost") {
		return nil, pluginsdk.Errorf(pluginsdk.NotFound, "no disk %s", pv.Spec.CSI.VolumeHandle)
	}
	return map[string]string{v1.LabelTopologyZone: trueZone, v1.LabelTopologyRegion: "us-west-2"}, nil
}

func serverOnOneZone(t h.T) (*Server, *h.Cluster) {
	cluster := h.StartCluster(t)
	cluster.CreateNode("node-1", map[string]string{v1.LabelTopologyZone: trueZone, v1.LabelTopologyRegion: "us-west-2"})
	env := &reconcile.Env{
		Config:     config.Default(),
		Cluster:    cluster.Config,
		HTTPClient: h.Must(rest.HTTPClientFor(cluster.Config))(t),
		Metrics:    metrics.New(nil),
		Clock:      clock.RealClock{},
		Routes:     oneZone{},
		Limiter:    &reconcile.Limiter{},
	}
	env.Caches = h.Must(caches.NewSet(t.Context(), env.Cluster, env.HTTPClient, caches.Options{Clock: env.Clock}))(t)
	env.Config.PVLabel.RepairOnCreate = config.RepairNever
	labels := h.Must(pvlabel.New(env, oneZone{}))(t)
	h.Check(t, labels.SyncForAdmission(t.Context()))
	return &Server{env: env, writer: h.Must(reconcile.NewWriter(env, false))(t), admitter: labels}, cluster
}

func reviewOf(object string) []byte {
	return fmt.Appendf(nil, `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
		"uid": "1", "operation": "CREATE", "kind": {"version": "v1", "kind": "PersistentVolume"},
		"object": %s}}`, object)
}

// answer returns nil for a body that is refused.
func answer(t h.T, s *Server, body []byte) *admissionv1.AdmissionResponse {
	recorder := httptest.NewRecorder()
	s.review(recorder, httptest.NewRequestWithContext(t.Context(), http.MethodPost, path, bytes.NewReader(body)))
	if recorder.Code == http.StatusBadRequest {
		return nil
	}
	var review admissionv1.AdmissionReview
	err := json.Unmarshal(recorder.Body.Bytes(), &review)
	if err != nil || review.Response == nil || !review.Response.Allowed {
		t.Fatalf("the volume is not admitted: %d %s", recorder.Code, recorder.Body)
	}
	return review.Response
}

// asStored reads a volume as the API server would, and leaves out what the webhook may write.
func asStored(t *testing.T, object []byte) (rest *v1.PersistentVolume, zone string, affinity *v1.VolumeNodeAffinity) {
	pv := &v1.PersistentVolume{}
	h.Check(t, strictjson.UnmarshalCaseSensitivePreserveInts(object, pv))
	zone, affinity = pv.Labels[v1.LabelTopologyZone], pv.Spec.NodeAffinity
	pv.Spec.NodeAffinity = nil
	maps.DeleteFunc(pv.Labels, func(key, _ string) bool {
		return strings.HasPrefix(key, "topology.kubernetes.io/") ||
			strings.HasPrefix(key, "failure-domain.beta.kubernetes.io/")
	})
	maps.DeleteFunc(pv.Annotations, func(key, _ string) bool { return strings.HasPrefix(key, "volume-manager.io/") })
	return pv, zone, affinity
}

func TestAVolumeWithoutANameMatchesNoInlineAttachment(t *testing.T) {
	s, cluster := serverOnOneZone(t)
	cluster.CreateNode("elsewhere", map[string]string{v1.LabelTopologyZone: "us-west-2b"})
	inline := cluster.Apply(`
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: inline}
spec:
  attacher: csi.example.com
  nodeName: elsewhere
  source:
    inlineVolumeSpec: {accessModes: [ReadWriteOnce], csi: {driver: csi.example.com, volumeHandle: other}}`)
	cluster.Patch(h.RefOf(inline), `{"status": {"attached": true}}`, "status")
	h.Eventually(t, func() error {
		attachment := s.env.Caches.Attachments().Get("inline")
		node := s.env.Caches.Nodes().Get("elsewhere")
		return h.Want(attachment != nil && attachment.Attached && node != nil, "not cached")
	})

	response := answer(t, s, reviewOf(`{"metadata": {"generateName": "pv-"},
		"spec": {"csi": {"driver": "csi.example.com", "volumeHandle": "disk"}}}`))
	if response.Patch == nil || len(response.Warnings) > 0 {
		t.Errorf("got %+v", response)
	}
}

// Whatever the body, the answer admits the volume or is a 400. A patch applies, sets the true zone, touches nothing of
// the user's, and leaves nothing for a second admission.
func FuzzAdmissionBody(f *testing.F) {
	const disk = `"csi": {"driver": "csi.example.com", "volumeHandle": "disk"}`
	for _, object := range []string{
		`{"metadata": {"name": "plain"}, "spec": {` + disk + `}}`,
		`{"spec": {` + disk + `}}`,
		`{"metadata": {"labels": null, "annotations": {"a~b/c": ""}},
			"spec": {"nodeAffinity": null, ` + disk + `}}`,
		`{"metadata": {"labels": {"team": "a", "topology.kubernetes.io/zone": "b",
			"failure-domain.beta.kubernetes.io/region": "c"}}, "spec": {` + disk + `}}`,
		`{"metadata": {"labels": {"topology.kubernetes.io/zone": "b"},
			"annotations": {"volume-manager.io/corrected-labels": "null"}}, "spec": {` + disk + `}}`,
		`{"spec": {"nodeAffinity": {}, ` + disk + `}}`,
		`{"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [{}, {"matchExpressions": [
			{"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["us-west-2a"]}]}]}}, ` + disk + `}}`,
		`{"spec": {"csi": {"driver": "csi.example.com", "volumeHandle": "lost\u0000\n"}}}`,
		`{"Metadata": {"Labels": {"topology.kubernetes.io/zone": "us-west-2a"}}, "Spec": {` + disk + `}}`,
		`{"metadata": {"name": "twice"}, "metadata": {"labels": {"team": "a"}}, "spec": {` + disk + `}, "spec": {}}`,
		`null`, `[]`, `{"spec": 1}`,
	} {
		f.Add(reviewOf(object))
	}
	f.Add([]byte(`{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": null}`))
	s, _ := serverOnOneZone(f)
	if response := answer(f, s, reviewOf(`{"spec": {`+disk+`}}`)); response == nil || response.Patch == nil {
		f.Fatalf("a plain volume is not patched: %+v", response)
	}

	f.Fuzz(func(t *testing.T, body []byte) {
		response := answer(t, s, body)
		if response == nil || response.Patch == nil {
			return
		}
		var review admissionv1.AdmissionReview
		h.Check(t, strictjson.UnmarshalCaseSensitivePreserveInts(body, &review))
		patched := h.Must(h.Must(jsonpatch.DecodePatch(response.Patch))(t).Apply(review.Request.Object.Raw))(t)
		before, _, ownAffinity := asStored(t, review.Request.Object.Raw)
		after, zone, affinity := asStored(t, patched)
		switch {
		case response.UID != review.Request.UID:
			t.Errorf("the answer is to %q", response.UID)
		case zone != trueZone:
			t.Errorf("%s gives the zone %q", response.Patch, zone)
		case !equality.Semantic.DeepEqual(before, after),
			ownAffinity != nil && !equality.Semantic.DeepEqual(ownAffinity, affinity):
			t.Errorf("%s changes what is the user's: %s", response.Patch, patched)
		}
		if again := answer(t, s, reviewOf(string(patched))); again == nil || again.Patch != nil {
			t.Errorf("after %s, a second admission answers %+v", response.Patch, again)
		}
	})
}
