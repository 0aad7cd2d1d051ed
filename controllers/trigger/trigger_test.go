package trigger

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/storage/names"
)

func TestAGeneratedNameIsValidAndKeepsTheOperation(t *testing.T) {
	for _, operation := range Operations() {
		for length := 1; length <= validation.DNS1123SubdomainMaxLength; length++ {
			// One of these two is cut at a dot.
			for _, pattern := range []string{strings.Repeat("a.", 127), "a" + strings.Repeat("a.", 127)} {
				pvc := pattern[:length-1] + "z"
				name := names.SimpleNameGenerator.GenerateName(generateName(pvc, operation))
				if len(validation.IsDNS1123Subdomain(name)) > 0 || !strings.Contains(name, "-"+operation+"-") {
					t.Fatalf("the PVC %s gets the name %s", pvc, name)
				}
			}
		}
	}
}

func TestJobProgress(t *testing.T) {
	const (
		begun      = `"startTime": "2026-01-01t00:00:00z"`
		running    = begun + `, "conditions": [{"type": "Other"}, {"type": "Running", "status": "True"}]`
		backingOff = begun + `, "conditions": [{"type": "Running", "status": "False"}]`
	)
	for status, want := range map[string]progress{
		``:                                 {notStarted, ""},
		running:                            {started, "Running."},
		backingOff + `, "message": "Busy"`: {started, "Busy."},

		running + `, "message": "Busy", "retries": 1`: {started, "Running attempt 2."},
		// csi-addons sets no Running condition.
		begun:                         {started, "Running."},
		begun + `, "message": "Busy"`: {started, "Busy."},

		`"result": "Succeeded", "message": "Done. ", "reclaimedSpace": "4Gi"`: {succeeded, "Done. Reclaimed 4Gi."},
		`"result": "Succeeded", "reclaimedSpace": 0`:                          {succeeded, "Reclaimed 0."},

		`"result": "Succeeded"`:                    {succeeded, "The Job has no message."},
		`"result": "Failed", "message": "Gone"`:    {failed, "Gone."},
		`"result": "Unheard-of", "message": "Odd"`: {failed, "Odd."},
	} {
		obj := &unstructured.Unstructured{}
		if err := utiljson.Unmarshal([]byte(`{"status": {`+status+`}}`), &obj.Object); err != nil {
			t.Fatal(err)
		}
		if got := jobProgress(obj); got != want {
			t.Errorf("the status {%s} gives %+v, want %+v", status, got, want)
		}
	}
}

func TestSnapshotProgress(t *testing.T) {
	for status, want := range map[string]phase{
		``:                                       notStarted,
		`"readyToUse": false`:                    started,
		`"creationTime": "2026-01-01T00:00:00Z"`: started,
		`"error": {"message": "out of space"}`:   started,
		`"readyToUse": true`:                     succeeded,
	} {
		obj := &unstructured.Unstructured{}
		if err := utiljson.Unmarshal([]byte(`{"status": {`+status+`}}`), &obj.Object); err != nil {
			t.Fatal(err)
		}
		if got := snapshotProgress(obj); got.phase != want {
			t.Errorf("the status {%s} gives %+v, want the phase %v", status, got, want)
		}
	}
}
