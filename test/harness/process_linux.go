package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// Children die with a test that is killed, and get no Ctrl-C that was meant for the demo.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// Child returns the ID of the process's living child whose command line holds a text, or 0.
func (p *Process) Child(text string) int {
	entries, _ := filepath.Glob("/proc/[0-9]*")
	for _, entry := range entries {
		pid, _ := strconv.Atoi(filepath.Base(entry))
		if fields := stat(pid); len(fields) > 1 && fields[1] == strconv.Itoa(p.PID()) {
			if command, _ := os.ReadFile(entry + "/cmdline"); strings.Contains(string(command), text) && Alive(pid) {
				return pid
			}
		}
	}
	return 0
}

// Alive reports whether a process exists and is no zombie.
func Alive(pid int) bool {
	fields := stat(pid)
	return len(fields) > 0 && fields[0] != "Z"
}

// stat returns the fields after the command's name: the state, the parent, and so on.
func stat(pid int) []string {
	content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return strings.Fields(string(content[strings.LastIndexByte(string(content), ')')+1:]))
}
