package conformance

import (
	"context"
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/internal/child"
)

// The checks in this file cover the provider as a program: its configuration, command line, info and shutdown.

const errInProcess = skipError("it needs the provider's binary")

func (s *suite) badConfiguration(ctx context.Context) error {
	const key = "noSuchSettingOfAnyProvider"
	config := map[string]any{}
	_ = json.Unmarshal(s.Config, &config) // If there is no valid configuration, send only the unknown key.
	if config == nil {
		config = map[string]any{}
	}
	config[key] = true
	data, _ := json.Marshal(config)
	switch err := s.start(ctx, data); {
	case err == nil:
		return fmt.Errorf("it accepts the unknown key %s, so a typo in its configuration would go unnoticed", key)
	case !errors.Is(err, child.ErrRejected) || !strings.Contains(err.Error(), key):
		return fmt.Errorf("an unknown key must cause an error that names the key: %w", err)
	}
	return nil
}

func (s *suite) staticBinary() error {
	if s.InProcess != nil {
		return errInProcess
	}
	return checkStatic(s.spec.Path)
}

// checkStatic checks that a program can run in the manager's image, which has no libc, shell or interpreter.
func checkStatic(path string) error {
	const consequence = ", so it cannot run in the manager's scratch image"
	binary, err := elf.Open(path)
	if err != nil {
		return warning("it is a script, or not a Linux binary" + consequence)
	}
	defer binary.Close()
	if slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return warning("it is dynamically linked" + consequence + ": build it with CGO_ENABLED=0")
	}
	return nil
}

func (s *suite) clientCertificate(ctx context.Context, provider *child.Instance) error {
	if s.InProcess != nil {
		return errInProcess
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return provider.CheckClientAuthentication(ctx)
}

func (s *suite) commandLine(ctx context.Context) error {
	if s.InProcess != nil {
		return errInProcess
	}
	dir, err := os.MkdirTemp("", "provider-check-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	for _, args := range [][]string{{"--version"}, {"install", dir}} {
		timedOut := fmt.Errorf("it did not exit within %s", callTimeout)
		bounded, cancel := context.WithTimeoutCause(ctx, callTimeout, timedOut)
		cmd := exec.CommandContext(bounded, s.spec.Path, args...)
		cmd.WaitDelay = time.Second
		cmd.Env = os.Environ()
		for name, value := range s.Env {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
		out, err := cmd.CombinedOutput()
		if err != nil && bounded.Err() != nil {
			// We killed the command, so its exit status explains nothing.
			err = context.Cause(bounded)
		}
		cancel()
		if err != nil {
			return fmt.Errorf("%s: %w: %.300s", args[0], err, out)
		}
	}
	if installed, _ := filepath.Glob(filepath.Join(dir, "volume-provider-*")); len(installed) != 1 {
		return errors.New("`install DIR` must create volume-provider-NAME in DIR")
	}
	return nil
}

func (s *suite) info(_ context.Context, provider *child.Instance) error {
	info := provider.Info
	support := provider.InitialSupport
	hasKnownCapability := hasCapability(provider, pluginsdk.CapabilityPVLabeler) ||
		hasCapability(provider, pluginsdk.CapabilitySpaceReclaimer) ||
		hasCapability(provider, pluginsdk.CapabilityVolumeLister) ||
		hasCapability(provider, pluginsdk.CapabilityVolumeTagger) ||
		hasCapability(provider, pluginsdk.CapabilityKeyRotator)
	fileName, named := strings.CutPrefix(s.spec.Name, "volume-provider-")
	switch {
	case len(validation.IsDNS1123Label(info.GetName())) > 0 || info.GetName() == "check":
		return fmt.Errorf(`%q is not a valid provider name: it must be a DNS label (lower-case letters, digits `+
			`and "-"), and must not be "check"`, info.GetName())
	case named && s.InProcess == nil && fileName != info.GetName():
		return fmt.Errorf("its name is %q, but the binary is %s", info.GetName(), s.spec.Name)
	case info.GetVersion() == "" && s.InProcess == nil:
		return errors.New("it has no version")
	case !hasKnownCapability:
		return fmt.Errorf("it reports the capabilities %q, but none of them is known", info.GetCapabilities())
	case !info.GetDiscoversClaims() && (!support.GetSynced() || len(support.GetClaims()) == 0):
		return errors.New("it does not discover its supported drivers, " +
			"so its first WatchClaims message must list them and set synced")
	}
	for _, entry := range support.GetClaims() {
		for _, source := range entry.GetInTreeSources() {
			if pv := inTreeVolume(source, ""); pluginsdk.SourceOf(pv).InTree != source {
				return fmt.Errorf("%q is not a valid in-tree source: it must be a field of a PersistentVolume's spec",
					source)
			}
		}
	}
	return nil
}

// inTreeVolume returns a volume of the given in-tree source. Sources name their ID field differently, so it sets id in
// all of those fields.
func inTreeVolume(source, id string) *v1.PersistentVolume {
	fields := map[string]string{}
	idFields := []string{"volumeID", "pdName", "diskName", "diskURI", "volumePath", "pdID", "image", "shareName"}
	for _, name := range idFields {
		fields[name] = id
	}
	data, _ := json.Marshal(map[string]any{
		"metadata": map[string]string{"name": "conformance"},
		"spec":     map[string]any{source: fields},
	})
	pv := &v1.PersistentVolume{}
	_ = json.Unmarshal(data, pv) // An unknown source results in a volume with no source.
	return pv
}

func (s *suite) shutdown(_ context.Context, provider *child.Instance) error {
	if s.InProcess != nil {
		return errInProcess
	}
	provider.Stop()
	if provider.ExitStatus() != 0 {
		return errors.New("it must exit with status 0 within 2 seconds of a shutdown request")
	}
	return nil
}
