//go:build unix

package lock

import (
	"io"
	"os/exec"
	"strconv"
	"syscall"
)

// watchdogScript kills process group $1 when its input closes, which happens
// when this process dies. No system call does that for a whole group.
const watchdogScript = `read _; kill -s KILL -- "-$1"`

// A group is a process group.
type group struct {
	id       int
	watchdog *exec.Cmd // nil on a system without a shell
	input    io.Closer // the watchdog's; kept here, or the garbage collector would close it
}

func startGroup(cmd *exec.Cmd) (*group, error) {
	// In a group but not a session of its own, the child would be suspended on reading the terminal.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	dieWithParent(cmd.SysProcAttr)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	g := &group{id: cmd.Process.Pid}
	watchdog := exec.Command("/bin/sh", "-c", watchdogScript, "muster-lock-watchdog", strconv.Itoa(g.id))
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	// The command is running by now, and goes on without a watchdog if none can start.
	input, err := watchdog.StdinPipe()
	if err != nil {
		return g, nil
	}
	if err := watchdog.Start(); err != nil {
		return g, nil
	}
	g.watchdog, g.input = watchdog, input
	return g, nil
}

// Signalling fails only if the group has already gone, or is no longer ours to signal.
func (g *group) terminate()    { _ = syscall.Kill(-g.id, syscall.SIGTERM) }
func (g *group) kill()         { _ = syscall.Kill(-g.id, syscall.SIGKILL) }
func (g *group) running() bool { return syscall.Kill(-g.id, 0) == nil }

func (g *group) disown() {
	if g.watchdog != nil {
		_ = g.watchdog.Process.Kill()
		_ = g.watchdog.Wait()
	}
}
