package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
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

func TestOurProvidersConform(t *testing.T) {
	w := start(t)
	c := startCeph(w)
	ebsVolume(w, 0)
	w.GCE.Add(h.GCEProject, sim.Disk{Name: "keyed", Zones: []string{pdZone}, KMSKey: "key"})
	w.Azure.Add(sim.ManagedDisk{ID: h.AzureHandle("disk"), Location: "eastus", Zone: "1"})
	w.Cinder.Add(sim.CinderVolume{ID: h.CinderVolumeID(0), Zone: "nova"})
	check := h.Binary(t, "volume-provider-check")
	const notFound = conformance.ExpectError + ": not_found"
	for name, provider := range map[string]struct{ config, samples, want string }{
		"aws": {
			config: fmt.Sprintf("regions: [%s]\nendpoint: %s", h.AWSRegion, w.EC2.URL),
			samples: samplesFlag(t,
				sampleVolume{driver: h.EBSDriver, handle: h.EBSVolumeID(0)},
				sampleVolume{driver: h.EBSDriver, handle: "vol-ffffffff", annotations: notFound},
			),
			want: "15 checks passed",
		},
		"gce": {
			config: "endpoint: " + w.GCE.URL,
			samples: samplesFlag(t,
				sampleVolume{driver: h.PDDriver, handle: h.PDHandle(pdZone, "keyed")},
				sampleVolume{driver: h.PDDriver, handle: h.PDHandle(pdZone, "absent"), annotations: notFound},
			),
			want: "16 checks passed",
		},
		"azure": {
			config: w.AzureConfig(),
			samples: samplesFlag(t,
				sampleVolume{driver: h.AzureDriver, handle: h.AzureHandle("disk")},
				sampleVolume{driver: h.AzureDriver, handle: h.AzureHandle("absent"), annotations: notFound},
			),
			want: "15 checks passed",
		},
		"openstack": {
			config: "cloudsFile: " + h.CloudsFile(t, w.Cinder),
			samples: samplesFlag(t,
				sampleVolume{driver: h.CinderDriver, handle: h.CinderVolumeID(0)},
				sampleVolume{driver: h.CinderDriver, handle: h.CinderVolumeID(1), annotations: notFound},
			),
			want: "15 checks passed",
		},
		"csi-addons": {
			config: "{namespaces: [storage], serviceAccount: " + h.ManagerNamespace + "/" + h.SidecarAccount + "}",
			samples: samplesFlag(t,
				sampleVolume{driver: h.CephDriver, handle: "handle", annotations: conformance.AttachedTo + ": node-1"},
			),
			want: "8 checks passed",
		},
	} {
		binary := h.Binary(t, "volume-provider-"+name)
		config := "--provider-config=" + h.WriteFile(t, "config.yaml", provider.config)
		withSamples := h.Run(t, w.Environment, check, binary,
			config,
			provider.samples,
			"--operations",
			"--write-tags",
			"--kubeconfig="+w.ManagerKubeconfig(),
		)
		wantText(t, withSamples.OK(t), provider.want)
		withoutSamples := h.Run(t, w.Environment, check, binary, config)
		wantText(t, withoutSamples.OK(t), "SKIP  sample volumes")
	}
	if rotations := w.GCE.Rotations(h.GCEProject, "keyed"); rotations != 1 {
		t.Errorf("the disk's key was rotated %d times, want once", rotations)
	}
	if calls := c.controller.Calls(); len(calls) != 2 {
		t.Errorf("the controller sidecar got %v, want 2 calls", calls)
	}

	var report conformance.Report
	result := h.Run(t, nil, check, check, "-o", "json")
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
	source := string(h.Must(os.ReadFile(h.Path(t, "test/examples/provider/main.go")))(t))
	dir := filepath.Dir(h.WriteFile(t, "main.go", source))
	for _, args := range [][]string{
		{"mod", "init", "acme.example/provider"},
		{"mod", "edit", "-require=" + module + "@v0.0.0", "-replace=" + module + "=" + h.Path(t)},
		{"mod", "tidy", "-e"}, // The module cache may lack modules that only the tests of dependencies import.
		{"build", "-o", "volume-provider-acme"},
	} {
		offline := []string{"GOPROXY=off", "GOSUMDB=off", "GOWORK=off"}
		h.Run(t, offline, "go", append([]string{"-C", dir}, args...)...).OK(t)
	}
	heavyModules := regexp.MustCompile(
		`(github.com/aws|cloud.google.com|google.golang.org/api|k8s.io/client-go|k8s.io/apiserver)\S*`)
	for _, file := range []string{"go.mod", "go.sum"} {
		content := string(h.Must(os.ReadFile(filepath.Join(dir, file)))(t))
		if found := heavyModules.FindString(content); found != "" {
			t.Errorf("the vendor's %s depends on %s", file, found)
		}
		if !strings.Contains(content, "go-plugin") {
			t.Errorf("the vendor's %s does not mention go-plugin", file)
		}
	}

	const config = "{zones: {r1: north}}"
	binary := filepath.Join(dir, "volume-provider-acme")
	result := h.Run(t, nil, h.Binary(t, "volume-provider-check"), binary,
		"--provider-config="+h.WriteFile(t, "config.yaml", config),
		samplesFlag(t, sampleVolume{
			driver:      acmeDriver,
			handle:      "r1/7",
			annotations: conformance.ExpectLabels + ": topology.kubernetes.io/zone=north",
		}),
	)
	wantText(t, result.OK(t), "11 checks passed")

	// The example implements neither SpaceReclaimer nor KeyRotator, like a provider built before they existed.
	w.ConfigFile = h.ConfigHeader + "providers: [{name: acme, config: " + config + "}]"
	w.StartManager("--plugin-dir=" + dir)
	w.CreateVolume(h.NewVolume("data", h.CSI(acmeDriver, "r1/7")))
	w.WaitForZone("data", "north")
}

func TestInAVendorsCloudControllerManager(t *testing.T) {
	w := start(t)
	w.InstallCRDs()
	w.Class("fast", h.Rotation.Key("schedule"), "@yearly")
	pvc := w.PVC("shop/data", "fast", func(_ *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) {
		pv.Spec.PersistentVolumeSource = h.CSI(h.PDDriver, h.PDHandle(pdZone, "data"))
	})
	w.CreateVolume(nfsVolume("a-share"))
	for name, handle := range map[string]string{"found": "north/1", "missing": "nowhere", "busy": "busy/1"} {
		w.CreateVolume(h.NewVolume(name, h.CSI(acmeDriver, handle)))
	}
	binary := h.Build(t, "./test/examples/ccm")
	run := func(args ...string) *h.Process {
		args = append(args,
			"--cloud-provider=acme",
			"--kubeconfig="+w.Account("ccm", h.Rule("*", "*", "*")),
			"--secure-port=0",
			"--webhook-secure-port=0",
			"--leader-elect=false",
		)
		return h.StartProcess(t, w.Environment, binary, args...)
	}

	t.Log("by default only pv-label runs, using the cloud's PVLabeler, and a panic there affects only one volume")
	ccm := run()
	w.WaitForZone("found", "north")
	w.WaitForEvent("missing", "VolumeNotFound")
	w.WaitForEvent("a-share", "LookupFailed", "panicked")
	ccm.WaitForLog(`"schedule" is disabled`)
	w.WaitForSchedule(h.Rotation, pvc.Key, "")
	ccm.Kill()

	t.Log("configured providers are used, and --controllers enables the other controllers")
	w.CreateVolume(ebsVolume(w, 0))
	ccm = run(
		"--controllers=*,schedule",
		"--volume-config="+h.WriteFile(t, "config.yaml", w.ConfigFile),
		"--plugin-dir="+h.Path(t, "bin"),
	)
	w.WaitForZone("ebs-0", zoneA)
	w.WaitForSchedule(h.Rotation, pvc.Key, "@yearly")
	provider := ccm.Child("volume-provider-aws")
	ccm.Stop()
	h.Eventually(t, func() error {
		return h.Want(provider != 0 && !h.Alive(provider), "the provider was not found, or is still running")
	})

	t.Log("when the same binary runs as a provider, its RetryError is reported as throttling")
	dir := t.TempDir()
	h.Check(t, os.Symlink(binary, filepath.Join(dir, "volume-provider-acme")))
	m := w.StartManager("--providers=acme", "--plugin-dir="+dir)
	m.WaitForMetric(1, "volume_manager_provider_calls_total", `result="throttled"`)
	m.WaitForState("pv-label", "labelled", 1)
}
