//go:build release

// Package release smoke-tests each release artifact outside the checkout. `make test-release` builds dist/ first. The
// tests need root, to run buildah and to switch to another user.
package release

import (
	"crypto/sha256"
	"debug/elf"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/yaml"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/sim"
)

const (
	module  = "github.com/volumecontrollermanager/volume-controller-manager"
	manager = "volume-controller-manager"
)

// labelVolumes checks that a manager binary labels one volume of each cloud.
func labelVolumes(t *testing.T, binary string, args ...string) {
	w := h.StartWorld(t)
	w.ManagerBinary = binary
	w.EC2.Add(h.AWSRegion, sim.Volume{ID: h.EBSVolumeID(1), Zone: "us-west-2a"})
	w.GCE.Add(h.GCEProject, sim.Disk{Name: "disk", Zones: []string{"europe-west1-b"}})
	w.CreateVolume(h.NewVolume("ebs", h.CSI(h.EBSDriver, h.EBSVolumeID(1))))
	w.CreateVolume(h.NewVolume("pd", h.CSI(h.PDDriver, h.PDHandle("europe-west1-b", "disk"))))
	config, kubeconfig := filepath.Join(openDir(t), "config"), filepath.Join(openDir(t), "kubeconfig")
	h.Check(t, os.WriteFile(config, []byte(w.ConfigFile), 0o644))
	h.Check(t, os.WriteFile(kubeconfig, h.Must(os.ReadFile(w.ManagerKubeconfig()))(t), 0o644))
	flags := []string{"--plugin-dir=", "--config=" + config, "--kubeconfig=" + kubeconfig}
	m := w.StartManager(append(flags, args...)...)
	w.WaitForZone("ebs", "us-west-2a")
	w.WaitForZone("pd", "europe-west1-b")
	m.Shutdown()
}

// openDir returns a directory that any user can write to, like an emptyDir.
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
	const verifyAndUnpack = `cd "$0"; sha256sum --check SHA256SUMS; tar -xzf ./*_linux_*.tar.gz -C "$1"`
	h.Run(t, nil, "sh", "-ec", verifyAndUnpack, h.Path(t, "dist"), dir).OK(t)
	for _, binary := range h.Must(filepath.Glob(filepath.Join(dir, "volume-*")))(t) {
		file := h.Must(elf.Open(binary))(t)
		if file.Section(".interp") != nil || file.Section(".symtab") != nil {
			t.Errorf("%s is not static and stripped", binary)
		}
		h.Check(t, file.Close())
		wantVersion(t, binary)
	}
	labelVolumes(t, filepath.Join(dir, manager))
}

// TestThePluginAsKrewInstallsIt follows the manifest as krew does.
func TestThePluginAsKrewInstallsIt(t *testing.T) {
	var manifest struct {
		Spec struct {
			Version   string
			Platforms []struct {
				Selector         metav1.LabelSelector
				URI, SHA256, Bin string
				Files            []struct{ From, To string }
			}
		}
	}
	h.Check(t, yaml.Unmarshal(h.Must(os.ReadFile(h.Path(t, "dist", "volumes.yaml")))(t), &manifest))
	if _, err := utilversion.ParseSemantic(manifest.Spec.Version); err != nil || manifest.Spec.Version[0] != 'v' {
		t.Errorf("krew refuses the version %q: %v", manifest.Spec.Version, err)
	}
	platform := manifest.Spec.Platforms[0]
	host := map[string]string{"os": runtime.GOOS, "arch": runtime.GOARCH}
	if !maps.Equal(platform.Selector.MatchLabels, host) {
		t.Errorf("the selector is %v, want %v", platform.Selector.MatchLabels, host)
	}
	archive := h.Path(t, "dist", path.Base(platform.URI))
	if sum := fmt.Sprintf("%x", sha256.Sum256(h.Must(os.ReadFile(archive))(t))); sum != platform.SHA256 {
		t.Errorf("%s has the checksum %s, and the manifest %s", archive, sum, platform.SHA256)
	}
	unpacked, store, bin := t.TempDir(), t.TempDir(), t.TempDir()
	for entry := range strings.Lines(h.Run(t, nil, "tar", "-xvvzf", archive, "-C", unpacked).OK(t)) {
		if !strings.HasPrefix(entry, "-") {
			t.Errorf("krew refuses an entry that is not a regular file: %s", entry)
		}
	}
	for _, files := range platform.Files {
		h.Run(t, nil, "sh", "-c", `mv "$0"/`+files.From+` "$1"`, unpacked, filepath.Join(store, files.To)).OK(t)
	}
	h.Check(t, os.Symlink(filepath.Join(store, platform.Bin), filepath.Join(bin, "kubectl-volumes")))
	h.Run(t, nil, "cp", filepath.Join(store, "kubectl_complete-volumes"), bin).OK(t)

	w := h.StartWorld(t)
	w.EC2.Add(h.AWSRegion, sim.Volume{ID: h.EBSVolumeID(1), Zone: "us-west-2a"})
	w.CreateVolume(h.NewVolume("ebs", h.CSI(h.EBSDriver, h.EBSVolumeID(1))))
	env := append(w.Env(), "KUBECONFIG="+w.Kubeconfig, "PATH="+bin+":"+os.Getenv("PATH"))
	config := "--config=" + h.WriteFile(t, "config.yaml", w.ConfigFile)
	for command, want := range map[string]string{
		"volumes explain pv ebs " + config: "us-west-2a",
		"__complete volumes explain pv e":  "ebs",
	} {
		if out := h.Run(t, env, h.Tool(t, "kubectl"), strings.Fields(command)...).OK(t); !strings.Contains(out, want) {
			t.Errorf("kubectl %s lacks %q:\n%s", command, want, out)
		}
	}
}

func TestGoInstallFromAGitURL(t *testing.T) {
	bin := t.TempDir()
	commit := strings.TrimSpace(h.Run(t, nil, "git", "rev-parse", "HEAD").OK(t))
	moduleCache := strings.TrimSpace(h.Run(t, nil, "go", "env", "GOMODCACHE").OK(t))
	env := []string{
		"GOBIN=" + bin,
		"GOPRIVATE=" + module,
		"GOSUMDB=off",
		"GOPROXY=file://" + moduleCache + "/cache/download",
		"GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + h.Path(t) + ".insteadOf",
		"GIT_CONFIG_VALUE_0=https://" + module,
		"GIT_ALLOW_PROTOCOL=file",
	}
	h.Run(t, env, "go", "install", "-C", bin, module+"/cmd/...@"+commit).OK(t)
	wantVersion(t, filepath.Join(bin, manager))
	labelVolumes(t, filepath.Join(bin, manager))
}

func TestTheImagesFilesAsANonRootUser(t *testing.T) {
	storage := t.TempDir()
	buildah := []string{"--storage-driver=vfs", "--root=" + storage + "/root", "--runroot=" + storage + "/run"}
	run := func(args ...string) string {
		return strings.TrimSpace(h.Run(t, nil, h.Tool(t, "buildah"), slices.Concat(buildah, args)...).OK(t))
	}

	// CI compiles for one architecture. For a second one, each binary is replaced by a file that names it.
	other := "arm64"
	if runtime.GOARCH == other {
		other = "amd64"
	}
	buildContext := t.TempDir()
	h.Run(t, nil, "cp", "-R", h.Path(t, "dist", "linux_"+runtime.GOARCH), buildContext).OK(t)
	h.Check(t, os.Mkdir(filepath.Join(buildContext, "linux_"+other), 0o755))
	providers := []string{"aws", "gce", "azure", "openstack", "csi-addons"}
	names := []string{manager}
	for _, provider := range providers {
		names = append(names, "volume-provider-"+provider)
	}
	for _, name := range names {
		h.Check(t, os.WriteFile(filepath.Join(buildContext, "linux_"+other, name), []byte(name+other), 0o755))
	}
	// The build must replace a list that an earlier one left, not add to it.
	run("manifest", "create", "localhost/"+manager+":test")
	run("manifest", "add", "--arch=s390x", "localhost/"+manager+":test", "containers-storage:"+
		run("commit", "--quiet", run("from", "scratch"), "localhost/earlier"))
	h.Run(t, []string{"BUILDAH_ISOLATION=chroot"}, "make", "-C", h.Path(t), "images",
		"IMAGE_TAG=test", "IMAGE_CONTEXT="+buildContext, "IMAGE_BUILDER=buildah "+strings.Join(buildah, " ")).OK(t)

	// imagesOf returns the ID of each image in a manifest list, by platform.
	imagesOf := func(name string) map[string]string {
		var list struct {
			Manifests []struct {
				Digest   string
				Platform struct{ OS, Architecture string }
			}
		}
		h.Check(t, json.Unmarshal([]byte(run("manifest", "inspect", "localhost/"+name+":test")), &list))
		var stored []struct{ ID, Digest string }
		h.Check(t, json.Unmarshal([]byte(run("images", "--json")), &stored))
		ids := map[string]string{}
		for _, entry := range list.Manifests {
			for _, image := range stored {
				if image.Digest == entry.Digest {
					ids[entry.Platform.OS+"/"+entry.Platform.Architecture] = image.ID
				}
			}
		}
		if len(list.Manifests) != 2 || ids["linux/amd64"] == "" || ids["linux/arm64"] == "" {
			t.Fatalf("%s has the manifests %+v, want linux/amd64 and linux/arm64", name, list.Manifests)
		}
		return ids
	}

	// unpack returns a command that runs an image's entry point as its user.
	unpack := func(name string) string {
		images := imagesOf(name)
		foreign := run("mount", run("from", "--pull-never", "--arch="+other, images["linux/"+other]))
		if got := h.Must(os.ReadFile(filepath.Join(foreign, name)))(t); string(got) != name+other {
			t.Errorf("the %s image of %s has another binary: %.40q", other, name, got)
		}
		image := images["linux/"+runtime.GOARCH]
		root := openDir(t)
		mounted := run("mount", run("from", "--pull-never", image))
		h.Run(t, nil, "cp", "-R", "--preserve=mode", mounted+"/.", root).OK(t)
		var files []string
		h.Check(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				files = append(files, strings.TrimPrefix(path, root))
			}
			return err
		}))
		const format = "--format={{.OCIv1.Config.User}} {{.OCIv1.Config.Entrypoint}}"
		got := fmt.Sprint(files, " ", run("inspect", "--type=image", format, image))
		if want := fmt.Sprintf("[/etc/ssl/certs/ca-certificates.crt /%[1]s] 65532:65532 [/%[1]s]", name); got != want {
			t.Errorf("the image is %s, want %s", got, want)
		}
		const script = "#!/bin/sh\nexec setpriv --reuid=65532 --regid=65532 --clear-groups %s/%s \"$@\"\n"
		command := h.WriteFile(t, name, fmt.Sprintf(script, root, name))
		h.Check(t, os.Chmod(command, 0o700))
		return command
	}
	plugins := openDir(t)
	for _, provider := range providers {
		h.Run(t, nil, unpack("volume-provider-"+provider), "install", plugins).OK(t)
	}
	labelVolumes(t, unpack(manager), "--plugin-dir="+plugins)
}
