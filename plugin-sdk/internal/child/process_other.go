//go:build !linux

package child

import "syscall"

// There is no parent-death signal here: the SDK's parent watch stands in for it.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true}
}
