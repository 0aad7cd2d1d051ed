package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

const (
	socketDirPrefix = "vcm-sockets-"
	// A socket's path holds 103 bytes on the meanest system. Our folder, go-plugin's and the socket's name take 61.
	maxSocketBase = 42
)

// socketDir is the private folder of one host's sockets. It is locked while the host lives, so that the next host can
// tell which folders a killed one left behind.
type socketDir struct {
	path string
	lock *os.File
}

// newSocketDir takes the first usable place. In a container with a read-only root that is /dev/shm.
func newSocketDir() (*socketDir, error) {
	var failures []error
	for _, base := range []string{os.TempDir(), "/tmp", "/dev/shm"} {
		if len(base) > maxSocketBase {
			failures = append(failures, fmt.Errorf("%s is too long for a socket's path", base))
			continue
		}
		sweep(base)
		path, err := os.MkdirTemp(base, socketDirPrefix)
		if err == nil {
			var dir *socketDir
			if dir, err = lockSocketDir(path); err == nil {
				return dir, nil
			}
			_ = os.Remove(path)
		}
		failures = append(failures, err)
	}
	return nil, fmt.Errorf("no folder for the providers' sockets; set TMPDIR to a short, writable one: %w", errors.Join(failures...))
}

func lockSocketDir(path string) (*socketDir, error) {
	lock, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf("locking %s: %w", path, err), lock.Close())
	}
	return &socketDir{path: path, lock: lock}, nil
}

// sweep removes the folders of dead hosts. An empty one is left, as its host may be just about to lock it.
func sweep(base string) {
	used, _ := filepath.Glob(filepath.Join(base, socketDirPrefix+"*", "plugin-dir*"))
	for _, path := range used {
		if dir, err := lockSocketDir(filepath.Dir(path)); err == nil {
			dir.remove()
		}
	}
}

func (d *socketDir) remove() {
	_ = os.RemoveAll(d.path)
	_ = d.lock.Close()
}
