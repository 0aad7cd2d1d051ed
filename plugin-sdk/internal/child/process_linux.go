package child

import "syscall"

// SIGKILL is the one parent-death signal that also ends a stopped process.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
