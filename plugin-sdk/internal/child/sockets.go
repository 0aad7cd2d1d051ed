package child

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

// SocketDir is the private folder of one host's sockets. It is locked while the host lives, so that the next host can
// tell which folders a killed one left behind.
type SocketDir struct {
	Path string
	lock *os.File
}

// NewSocketDir takes the first usable place. In a container with a read-only root that is /dev/shm.
func NewSocketDir() (*SocketDir, error) {
	var failures []error
	for _, base := range []string{os.TempDir(), "/tmp", "/dev/shm"} {
		if len(base) > maxSocketBase {
			failures = append(failures, fmt.Errorf("%s is too long for a socket's path", base))
			continue
		}
		sweep(base)
		path, err := os.MkdirTemp(base, socketDirPrefix)
		if err == nil {
			var dir *SocketDir
			if dir, err = lockSocketDir(path); err == nil {
				return dir, nil
			}
			_ = os.Remove(path)
		}
		failures = append(failures, err)
	}
	return nil, fmt.Errorf("no folder for the providers' sockets; set TMPDIR to a short, writable one: %w", errors.Join(failures...))
}

func lockSocketDir(path string) (*SocketDir, error) {
	lock, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf("locking %s: %w", path, err), lock.Close())
	}
	return &SocketDir{Path: path, lock: lock}, nil
}

// sweep removes the folders of dead hosts. An empty one is left, as its host may be just about to lock it.
func sweep(base string) {
	used, _ := filepath.Glob(filepath.Join(base, socketDirPrefix+"*", "plugin-dir*"))
	for _, path := range used {
		if dir, err := lockSocketDir(filepath.Dir(path)); err == nil {
			dir.Remove()
		}
	}
}

// Remove deletes the folder.
func (d *SocketDir) Remove() {
	_ = os.RemoveAll(d.Path)
	_ = d.lock.Close()
}
