package pluginsdk

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// install copies the running binary to dir/name. The rename means that a manager never sees half a file, and that a
// copy which is running can be replaced.
func install(name, dir string) error {
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("finding this binary: %w", err)
	}
	source, err := os.Open(self)
	if err != nil {
		return fmt.Errorf("reading this binary: %w", err)
	}
	defer source.Close()

	if err := os.MkdirAll(dir, 0o755); err != nil {
		return fmt.Errorf("installing into %s: %w", dir, err)
	}
	partial, err := os.CreateTemp(dir, ".partial-*")
	if err != nil {
		return fmt.Errorf("installing into %s: %w", dir, err)
	}
	defer os.Remove(partial.Name())
	_, err = io.Copy(partial, source)
	if err = errors.Join(err, partial.Chmod(0o755), partial.Sync(), partial.Close()); err != nil {
		return fmt.Errorf("installing into %s: %w", dir, err)
	}
	target := filepath.Join(dir, name)
	if err := os.Rename(partial.Name(), target); err != nil {
		return fmt.Errorf("installing into %s: %w", dir, err)
	}
	fmt.Println("Installed", target)
	return nil
}
