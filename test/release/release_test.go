//go:build release

// Package release runs the main job from each form that a release takes, outside the checkout. `make test-release` builds
// dist/ first. It needs root, for buildah and to become another user.
package release

import (
	"debug/elf"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

const (
	module  = "github.com/volumecontrollermanager/volume-controller-manager"
	manager = "volume-controller-manager"
)

// mainJob has a manager label one volume of each cloud.
func mainJob(t *testing.T, binary string, args ...string) {
	w := h.StartWorld(t)
	w.ManagerBinary = binary
	w.EC2.Add(h.AWSRegion, sim.Volume{ID: h.EBSVolumeID(1), Zone: "us-west-2a"})
	w.GCE.Add(h.GCEProject, sim.Disk{Name: "disk", Zones: []string{"europe-west1-b"}})
	w.CreateVolume(h.NewVolume("ebs", h.CSI(h.EBSDriver, h.EBSVolumeID(1))))
	w.CreateVolume(h.NewVolume("pd", h.CSI(h.PDDriver, h.PDHandle("europe-west1-b", "disk"))))
	config, kubeconfig := filepath.Join(openDir(t), "config"), filepath.Join(openDir(t), "kubeconfig")
	h.Check(t, os.WriteFile(config, []byte(w.ConfigFile), 0o644))
	h.Check(t, os.WriteFile(kubeconfig, h.Must(os.ReadFile(w.ManagerKubeconfig()))(t), 0o644))
	m := w.StartManager(append([]string{"--plugin-dir=", "--config=" + config, "--kubeconfig=" + kubeconfig}, args...)...)
	w.WaitForZone("ebs", "us-west-2a")
	w.WaitForZone("pd", "europe-west1-b")
	m.Shutdown()
}

// openDir is a folder that another user can write to, as an emptyDir is.
func openDir(t *testing.T) string {
	dir := h.Must(os.MkdirTemp("", "release-"))(t)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	h.Check(t, os.Chmod(dir, 0o777))
	return dir
}

func wantVersion(t *testing.T, binary string) {
	if version := h.Run(t, nil, binary, "--version").OK(t); !strings.Contains(version, " v") {
		t.Errorf("%s has no version: %s", binary, version)
	}
}

func TestAnUnpackedArchive(t *testing.T) {
	dir := t.TempDir()
	h.Run(t, nil, "sh", "-ec", `cd "$0"; sha256sum --check SHA256SUMS; tar -xzf ./*_linux_*.tar.gz -C "$1"`, h.Path(t, "dist"), dir).OK(t)
	for _, binary := range h.Must(filepath.Glob(filepath.Join(dir, "volume-*")))(t) {
		file := h.Must(elf.Open(binary))(t)
		if file.Section(".interp") != nil || file.Section(".symtab") != nil {
			t.Errorf("%s is not static and stripped", binary)
		}
		h.Check(t, file.Close())
		wantVersion(t, binary)
	}
	mainJob(t, filepath.Join(dir, manager))
}

func TestGoInstallFromAGitURL(t *testing.T) {
	bin, commit := t.TempDir(), strings.TrimSpace(h.Run(t, nil, "git", "rev-parse", "HEAD").OK(t))
	h.Run(t, []string{
		"GOBIN=" + bin, "GOPRIVATE=" + module, "GOSUMDB=off", "GOPROXY=file://" + strings.TrimSpace(h.Run(t, nil, "go", "env", "GOMODCACHE").OK(t)) + "/cache/download",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + h.Path(t) + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module, "GIT_ALLOW_PROTOCOL=file",
	}, "go", "install", "-C", bin, module+"/cmd/...@"+commit).OK(t)
	wantVersion(t, filepath.Join(bin, manager))
	mainJob(t, filepath.Join(bin, manager))
}

func TestTheImagesFilesAsANonRootUser(t *testing.T) {
	storage := t.TempDir()
	buildah := []string{"--storage-driver=vfs", "--root=" + storage + "/root", "--runroot=" + storage + "/run"}
	run := func(args ...string) string {
		return strings.TrimSpace(h.Run(t, nil, h.Tool(t, "buildah"), slices.Concat(buildah, args)...).OK(t))
	}
	h.Run(t, []string{"BUILDAH_ISOLATION=chroot"}, "make", "-C", h.Path(t), "images", "IMAGE_TAG=test", "IMAGE_BUILDER=buildah "+strings.Join(buildah, " ")).OK(t)

	// unpack returns a command that runs an image's entry point as its user.
	unpack := func(name string) string {
		image, root := "localhost/"+name+":test", openDir(t)
		h.Run(t, nil, "cp", "-R", "--preserve=mode", run("mount", run("from", "--pull-never", image))+"/.", root).OK(t)
		var files []string
		h.Check(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				files = append(files, strings.TrimPrefix(path, root))
			}
			return err
		}))
		got := fmt.Sprint(files, " ", run("inspect", "--type=image", "--format={{.OCIv1.Config.User}} {{.OCIv1.Config.Entrypoint}}", image))
		if want := fmt.Sprintf("[/etc/ssl/certs/ca-certificates.crt /%[1]s] 65532:65532 [/%[1]s]", name); got != want {
			t.Errorf("the image is %s, want %s", got, want)
		}
		command := h.WriteFile(t, name, fmt.Sprintf("#!/bin/sh\nexec setpriv --reuid=65532 --regid=65532 --clear-groups %s/%s \"$@\"\n", root, name))
		h.Check(t, os.Chmod(command, 0o700))
		return command
	}
	plugins := openDir(t)
	for _, provider := range []string{"aws", "gce", "csi-addons"} {
		h.Run(t, nil, unpack("volume-provider-"+provider), "install", plugins).OK(t)
	}
	mainJob(t, unpack(manager), "--plugin-dir="+plugins)
}
