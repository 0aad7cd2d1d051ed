package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/conformance"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

const acmeDriver = "disk.acme.example"

// sampleVolume is a volume for volume-provider-check. The annotations are flow-style YAML.
type sampleVolume struct{ driver, handle, annotations string }

// samplesFlag writes the volumes to a file, and returns the --volumes flag for it.
func samplesFlag(t *testing.T, samples ...sampleVolume) string {
	var manifests []string
	for i, sample := range samples {
		manifests = append(manifests, fmt.Sprintf(`apiVersion: v1
kind: PersistentVolume
metadata: {name: sample-%d, annotations: {%s}}
spec: {csi: {driver: %s, volumeHandle: %s}}
`, i, sample.annotations, sample.driver, sample.handle))
	}
	return "--volumes=" + h.WriteFile(t, "volumes.yaml", strings.Join(manifests, "---\n"))
}

// wantConformance runs volume-provider-check, and wants every check to pass or be skipped as listed. The tests'
// binaries may be dynamically linked, so that warning is ignored.
func wantConformance(t *testing.T, env, skipped []string, args ...string) {
	t.Helper()
	result := h.Run(t, env, h.Binary(t, "volume-provider-check"), append(args, "--output=json")...)
	var report conformance.Report
	h.Check(t, json.Unmarshal([]byte(result.OK(t)), &report))
	for _, check := range report.Checks {
		want := conformance.Pass
		if slices.Contains(skipped, check.Name) {
			want = conformance.Skip
		}
		if check.Status != want && check.Name != "static binary" {
			t.Errorf("%s: got %s (%s), want %s", check.Name, check.Status, check.Detail, want)
		}
	}
}

// cloudSamples returns the samples that the guide asks for: two zones, and a missing disk.
func cloudSamples(t *testing.T, driver string, handles, labels []string) string {
	return samplesFlag(t,
		sampleVolume{driver, handles[0], conformance.ExpectLabels + ": " + strconv.Quote(labels[0])},
		sampleVolume{driver, handles[1], conformance.ExpectLabels + ": " + strconv.Quote(labels[1])},
		sampleVolume{driver, handles[2], conformance.ExpectError + ": not_found"},
	)
}

func zoneLabels(region string, zones ...string) (labels []string) {
	for _, zone := range zones {
		labels = append(labels, v1.LabelTopologyRegion+"="+region+","+v1.LabelTopologyZone+"="+zone)
	}
	return labels
}

func TestOurProvidersConform(t *testing.T) {
	w := start(t)
	c := startCeph(w)
	const otherPDZone = h.GCERegion + "-c"
	w.EC2.Add(h.AWSRegion, sim.Volume{ID: h.EBSVolumeID(0), Zone: zoneA})
	w.EC2.Add(h.AWSRegion, sim.Volume{ID: h.EBSVolumeID(1), Zone: zoneB})
	w.GCE.Add(h.GCEProject, sim.Disk{Name: "keyed", Zones: []string{pdZone}, KMSKey: "key"})
	w.GCE.Add(h.GCEProject, sim.Disk{Name: "other", Zones: []string{otherPDZone}, KMSKey: "key"})
	w.Azure.Add(sim.ManagedDisk{ID: h.AzureHandle("a"), Location: "eastus", Zone: "1"})
	w.Azure.Add(sim.ManagedDisk{ID: h.AzureHandle("b"), Location: "eastus", Zone: "2"})
	w.Cinder.Add(sim.CinderVolume{ID: h.CinderVolumeID(0), Zone: "a"})
	w.Cinder.Add(sim.CinderVolume{ID: h.CinderVolumeID(1), Zone: "b"})
	dead := h.StartClouds(t)
	dead.EC2.Fail(sim.Hanging)
	dead.GCE.Fail(sim.Hanging)
	dead.Azure.Fail(sim.Hanging)
	dead.Cinder.Fail(sim.Hanging)

	noOperations := []string{"space reclaim", "key rotation"}
	var running sync.WaitGroup
	for name, provider := range map[string]struct {
		config        func(*h.Clouds) string
		args, skipped []string
	}{
		"aws": {
			config: func(c *h.Clouds) string {
				return fmt.Sprintf("regions: [%s]\nendpoint: %s", h.AWSRegion, c.EC2.URL)
			},
			args: []string{cloudSamples(t, h.EBSDriver,
				[]string{h.EBSVolumeID(0), h.EBSVolumeID(1), h.EBSVolumeID(2)},
				zoneLabels(h.AWSRegion, zoneA, zoneB))},
			skipped: noOperations,
		},
		"gce": {
			config: func(c *h.Clouds) string { return "endpoint: " + c.GCE.URL },
			args: []string{"--operations", cloudSamples(t, h.PDDriver,
				[]string{h.PDHandle(pdZone, "keyed"), h.PDHandle(otherPDZone, "other"), h.PDHandle(pdZone, "absent")},
				zoneLabels(h.GCERegion, pdZone, otherPDZone))},
			skipped: []string{"space reclaim"},
		},
		"azure": {
			config: (*h.Clouds).AzureConfig,
			args: []string{cloudSamples(t, h.AzureDriver,
				[]string{h.AzureHandle("a"), h.AzureHandle("b"), h.AzureHandle("absent")},
				zoneLabels("eastus", "eastus-1", "eastus-2"))},
			skipped: noOperations,
		},
		"openstack": {
			config: func(c *h.Clouds) string { return "cloudsFile: " + h.CloudsFile(t, c.Cinder) },
			args: []string{cloudSamples(t, h.CinderDriver,
				[]string{h.CinderVolumeID(0), h.CinderVolumeID(1), h.CinderVolumeID(2)},
				zoneLabels(sim.CinderRegion, "a", "b"))},
			skipped: noOperations,
		},
	} {
		args := slices.Concat(provider.args, []string{
			h.Binary(t, "volume-provider-"+name),
			"--provider-config=" + h.WriteFile(t, "config.yaml", provider.config(w.Clouds)),
			"--outage-config=" + h.WriteFile(t, "outage.yaml", provider.config(dead)),
			"--write-tags",
		})
		// Each waits for its dead cloud, so they all run at once.
		running.Go(func() {
			t.Run(name, func(t *testing.T) { wantConformance(t, w.Environment, provider.skipped, args...) })
		})
	}
	running.Wait()

	check := h.Binary(t, "volume-provider-check")
	addons := h.Binary(t, "volume-provider-csi-addons")
	config := "--provider-config=" + h.WriteFile(t, "config.yaml",
		"{namespaces: [storage], serviceAccount: "+h.ManagerNamespace+"/"+h.SidecarAccount+"}")
	samples := samplesFlag(t, sampleVolume{h.CephDriver, "handle", conformance.AttachedTo + ": node-1"})
	result := h.Run(t, nil, check, addons, config, samples, "--operations", "--kubeconfig="+w.ManagerKubeconfig())
	wantText(t, result.OK(t), "PASS space reclaim", "PASS key rotation", "not checked: that needs --outage-config")
	wantText(t, h.Run(t, nil, check, addons, config).OK(t), "SKIP sample volumes")
	if rotations := w.GCE.Rotations(h.GCEProject, "keyed"); rotations != 1 {
		t.Errorf("the disk's key was rotated %d times, want once", rotations)
	}
	if calls := c.controller.Calls(); len(calls) != 2 {
		t.Errorf("the controller sidecar got %v, want 2 calls", calls)
	}

	var report conformance.Report
	result = h.Run(t, nil, check, check, "-o", "json")
	h.Check(t, json.Unmarshal([]byte(result.Stdout), &report))
	if result.Status != 1 || report.Passed {
		t.Errorf("checking a program that is not a provider gave %+v, want a failed report and exit status 1", result)
	}
	for _, args := range [][]string{
		{},
		{"/nonexistent"},
		{check, "-o", "xml"},
		{check, "--volumes=" + h.WriteFile(t, "volumes.yaml", "spec: {cis: {}}")},
	} {
		if result := h.Run(t, nil, check, args...); result.Status != 2 {
			t.Errorf("the arguments %v gave %+v, want exit status 2", args, result)
		}
	}
}

func TestTheExampleProviderBuildsAsASeparateModule(t *testing.T) {
	w := start(t)
	const module = "github.com/volumecontrollermanager/volume-controller-manager"
	dir := t.TempDir()
	h.Check(t, os.CopyFS(dir, os.DirFS(h.Path(t, "test/examples/provider"))))
	for _, args := range [][]string{
		{"mod", "init", "acme.example/provider"},
		{"mod", "edit", "-require=" + module + "@v0.0.0", "-replace=" + module + "=" + h.Path(t)},
		{"mod", "tidy", "-e"}, // The module cache may lack modules that only the tests of dependencies import.
		{"test"},
		{"build", "-o", "volume-provider-acme"},
	} {
		offline := []string{"GOPROXY=off", "GOSUMDB=off", "GOWORK=off"}
		h.Run(t, offline, "go", append([]string{"-C", dir}, args...)...).OK(t)
	}
	// go.sum also has what the SDK's own tests import.
	const cloudSDKs = `github.com/aws|cloud.google.com|google.golang.org/api|github.com/Azure/azure|gophercloud`
	const kubernetes = `k8s.io/client-go|k8s.io/apiserver`
	for file, heavy := range map[string]string{"go.mod": cloudSDKs + "|" + kubernetes, "go.sum": cloudSDKs} {
		content := string(h.Must(os.ReadFile(filepath.Join(dir, file)))(t))
		if found := regexp.MustCompile(heavy).FindString(content); found != "" {
			t.Errorf("the vendor's %s depends on %s", file, found)
		}
		if !strings.Contains(content, "go-plugin") {
			t.Errorf("the vendor's %s does not mention go-plugin", file)
		}
	}

	const config = "{zones: {r1: north-1, r2: north-2}}"
	check := func(args ...string) h.Result {
		args = append(args, filepath.Join(dir, "volume-provider-acme"), "--volumes="+filepath.Join(dir, "volumes.yaml"))
		return h.Run(t, nil, h.Binary(t, "volume-provider-check"), args...)
	}
	configFlag := "--provider-config=" + h.WriteFile(t, "config.yaml", config)
	wantText(t, check(configFlag).OK(t), "PASS sample volumes", "PASS sample coverage", "PASS client certificate")
	for cause, args := range map[string][]string{
		"there is no rack": nil,
		"does not implement SpaceReclaimer or KeyRotator": {configFlag, "--operations"},
	} {
		result := check(args...)
		if wantText(t, result.Stdout, cause); result.Status != 1 {
			t.Errorf("the arguments %v gave the exit status %d, want 1", args, result.Status)
		}
	}

	// The example implements neither SpaceReclaimer nor KeyRotator, like a provider built before they existed.
	w.ConfigFile = h.ConfigHeader + "providers: [{name: acme, config: " + config + "}]"
	w.StartManager("--plugin-dir=" + dir)
	w.CreateVolume(h.NewVolume("data", h.CSI(acmeDriver, "r1/7")))
	w.WaitForZone("data", "north-1")
}
