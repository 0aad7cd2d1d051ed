package e2e

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

const webhookPath = "/mutate-persistentvolume"

func webhookPort(port int) string { return fmt.Sprint("--webhook-port=", port) }

func writeCertificate(t *testing.T, dir string) (folder string, trust []byte) {
	certificate, key, err := cert.GenerateSelfSignedCertKey("localhost", []net.IP{net.IPv4(127, 0, 0, 1)}, nil)
	h.Check(t, err)
	h.Check(t, os.WriteFile(filepath.Join(dir, "tls.key"), key, 0o600))
	h.Check(t, os.WriteFile(filepath.Join(dir, "tls.crt"), certificate, 0o600))
	return dir, certificate
}

// registerWebhook uses failurePolicy Ignore, as we ship it. A call that fails shows as a volume born without labels.
func registerWebhook(w *h.World, port int, trust []byte) {
	w.Apply(`
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: volume-controller-manager}
webhooks:
- name: pv-label.volume-manager.io
  clientConfig: {url: "https://127.0.0.1:%d%s", caBundle: %q}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [persistentvolumes]}]
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Ignore
`, port, webhookPath, base64.StdEncoding.EncodeToString(trust))
}

// admit has the API server admit a volume without storing it, so that only the webhook can have changed it.
func admit(w *h.World, pv *v1.PersistentVolume) (admitted *v1.PersistentVolume, warnings string) {
	admitted = &v1.PersistentVolume{}
	result := w.Kube.CoreV1().RESTClient().Post().Resource("persistentvolumes").Param("dryRun", metav1.DryRunAll).Body(pv).Do(w.T.Context())
	h.Check(w.T, result.Into(admitted))
	return admitted, fmt.Sprint(result.Warnings())
}

func bornLabelled(w *h.World) error {
	pv, warnings := admit(w, ebsVolume(w, 0))
	return h.Want(pv.Labels[v1.LabelTopologyZone] == zoneA && pv.Spec.NodeAffinity != nil, "admitted without topology; warnings: %s", warnings)
}

// service stands in for a Service. It sends each new connection to the next replica that takes it, and reset ends the
// open ones, so that the next call shakes hands anew.
type service struct {
	port int
	open atomic.Pointer[context.CancelFunc]
}

func startService(t *testing.T, replicas ...int) *service {
	listener := h.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { _ = listener.Close() })
	s := &service{port: listener.Addr().(*net.TCPAddr).Port}
	go func() {
		for turn := 0; ; turn++ {
			front, err := listener.Accept()
			if err != nil {
				return
			}
			var back net.Conn
			for i := 0; i < len(replicas) && back == nil; i++ {
				back, _ = net.Dial("tcp", fmt.Sprint("127.0.0.1:", replicas[(turn+i)%len(replicas)]))
			}
			if back == nil {
				_ = front.Close()
				continue
			}
			end := context.CancelFunc(func() { _, _ = front.Close(), back.Close() })
			s.open.Store(&end)
			go func() { _, _ = io.Copy(front, back); end() }()
			go func() { _, _ = io.Copy(back, front); end() }()
		}
	}()
	return s
}

func (s *service) reset() {
	if end := s.open.Load(); end != nil {
		(*end)()
	}
}

func servedCertificate(t *testing.T, port int) []byte {
	conn := h.Must(tls.Dial("tcp", fmt.Sprint("127.0.0.1:", port), &tls.Config{InsecureSkipVerify: true}))(t)
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0].Raw
}

func TestWebhookOnTwoReplicasThroughARenewal(t *testing.T) {
	w := start(t)
	w.ConfigFile += "webhook: {certValidity: 24s}\n"
	ports := []int{h.FreePort(), h.FreePort()}
	front := startService(t, ports...)
	registerWebhook(w, front.port, nil)
	replicas := []*h.Manager{w.StartManager(webhookPort(ports[0])), w.StartManager(webhookPort(ports[1]))}
	h.Eventually(t, func() error { return bornLabelled(w) })

	first := servedCertificate(t, ports[0])
	h.Eventually(t, func() error {
		h.Check(t, bornLabelled(w))
		renewed := !bytes.Equal(servedCertificate(t, ports[0]), first) && !bytes.Equal(servedCertificate(t, ports[1]), first)
		front.reset()
		return h.Want(renewed, "a replica still serves the first certificate")
	})
	for _, replica := range replicas {
		h.Eventually(t, func() error { return bornLabelled(w) })
		if replica.Metric("volume_manager_webhook_requests_total", `result="patched"`) == 0 {
			t.Error("a replica patched no volume")
		}
	}

	t.Log("a caBundle that a deploy tool wipes is put back")
	configuration := h.Ref{APIVersion: "admissionregistration.k8s.io/v1", Kind: "MutatingWebhookConfiguration", Key: "volume-controller-manager"}
	registerWebhook(w, front.port, nil)
	h.Eventually(t, func() error {
		return h.Want(strings.Contains(fmt.Sprint(w.Get(configuration).Object["webhooks"]), "caBundle:LS0t"), "there is no caBundle")
	})
}

func TestWebhookDecidesAsTheControllerAndNeverRefuses(t *testing.T) {
	w := start(t)
	port := h.FreePort()
	certs, trust := writeCertificate(t, t.TempDir())
	registerWebhook(w, port, trust)
	m := w.StartManager(webhookPort(port), "--webhook-cert-dir="+certs)
	h.Eventually(t, func() error { return bornLabelled(w) })

	for _, cases := range loadLabelCases(t, w) {
		replaceNodes(w, cases[0].Nodes)
		for _, c := range cases {
			h.Eventually(t, func() error {
				pv, warnings := admit(w, c.volume("born"))
				return errors.Join(c.check(pv), h.Want(strings.Contains(warnings, c.Want.Event), "%s: warnings %s, want %s", c.Name, warnings, c.Want.Event))
			})
		}
	}
	replaceNodes(w, nil)

	t.Log("with the cloud down or hanging a volume is admitted unchanged, and the controller catches up")
	for _, fault := range []sim.Fault{sim.Hanging, sim.Outage} {
		w.EC2.Fail(fault)
		if pv, warnings := admit(w, ebsVolume(w, 0)); len(pv.Labels) > 0 || !strings.Contains(warnings, "admitted unchanged") {
			t.Errorf("fault %d: labels %v, warnings %s", fault, pv.Labels, warnings)
		}
	}
	w.CreateVolume(ebsVolume(w, 1))
	w.EC2.Fail(sim.Healthy)
	w.WaitForZone("ebs-1", zoneA)

	t.Log("a new certificate in the folder is picked up")
	before := servedCertificate(t, port)
	writeCertificate(t, certs)
	h.Eventually(t, func() error {
		return h.Want(!bytes.Equal(servedCertificate(t, port), before), "the old certificate is served")
	})

	review := `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"`
	for body, want := range map[string]int{
		"": 400, "{": 400, "null": 400, "[]": 400, `{"kind": "Pod"}`: 400, review + "}": 400,
		review + `, "request": {"uid": "1", "operation": "CREATE", "kind": {"version": "v1", "kind": "PersistentVolume"}, "object": {"spec": 1}}}`: 200,
		strings.Repeat(" ", 4<<20): 413,
	} {
		request := h.Must(http.NewRequest(http.MethodPost, fmt.Sprintf("https://127.0.0.1:%d%s", port, webhookPath), strings.NewReader(body)))(t)
		request.Header.Set("Expect", "100-continue")
		client := h.InsecureClient()
		client.Transport.(*http.Transport).ExpectContinueTimeout = time.Minute
		response, err := client.Do(request)
		h.Check(t, err)
		_ = response.Body.Close()
		if response.StatusCode != want {
			t.Errorf("%.40q: status %d, want %d", body, response.StatusCode, want)
		}
	}
	m.Shutdown()
	wantNone(t, "requests about certificates", w.Requests(h.ManagerAccount, 0).To("secrets", "mutatingwebhookconfigurations"))
}
