package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// insideVariable marks the run of the test binary that has its own namespaces.
const insideVariable = "MUSTER_TEST_SANDBOX"

// Scratch is in memory, and goes with the sandbox. The ip command keeps its namespaces there too.
const Scratch = "/run"

// Enter is for TestMain. It returns nil inside the sandbox; outside, it waits for that run and exits
// as it did. An error says why there can be no sandbox.
func Enter() (err error) {
	if os.Getenv(insideVariable) != "" && os.Getpid() == 1 {
		err = setUpNamespaces()
	} else {
		var code int
		if code, err = runInside(); err == nil {
			os.Exit(code)
		}
	}
	if err != nil {
		return fmt.Errorf("this test needs namespaces of its own, and so root or user namespaces: %w", err)
	}
	return nil
}

func runInside() (exitCode int, err error) {
	runtime.LockOSThread() // Pdeathsig follows the thread
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), insideVariable+"=1"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID,
		Pdeathsig:  syscall.SIGKILL,
	}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	if cmd.Wait() != nil {
		return 1, nil
	}
	return 0, nil
}

func setUpNamespaces() error {
	// No mount may be made until it is certain to stay in here.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make the mounts private: %w", err)
	}
	return errors.Join(unix.Mount("proc", "/proc", "proc", 0, ""), unix.Mount("tmpfs", Scratch, "tmpfs", 0, ""), raiseLoopback())
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}
