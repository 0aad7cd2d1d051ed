package conformance

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
)

func FuzzSampleFiles(f *testing.F) {
	f.Add("spec: {csi: {driver: a.example, volumeHandle: b}}\n---\nitems: [{metadata: {name: c}}]")
	f.Add(`[{"metadata": {"annotations": {"` + ExpectLabels + `": "a=b"}}, "spec": {"cinder": {"volumeID": "1"}}}]`)
	f.Add("regions: &a [us-west-2]\n1: *a")
	f.Fuzz(func(t *testing.T, content string) {
		path := filepath.Join(t.TempDir(), "file.yaml")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if config, err := LoadConfig(path); err == nil && config != nil && !json.Valid(config) {
			t.Errorf("the configuration became %q", config)
		}
		if volumes, err := LoadVolumes(path); err == nil && (len(volumes) == 0 || volumes[0].Name == "") {
			t.Errorf("got the volumes %v, and no error", volumes)
		}
	})
}
