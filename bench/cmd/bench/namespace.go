package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	namespaceVariable = "BENCH_IN_NAMESPACE"
	exitNoLoopback    = 3
)

// Some systems allow a user namespace but grant no capabilities in it.
var errNoLoopback = errors.New("no permission to bring up the loopback device")

func insideNamespace() bool { return os.Getenv(namespaceVariable) != "" }

// rerunInNamespace re-executes this program in a network namespace whose only device
// is lo. The uid is unchanged, so the system's usual ptrace rules apply to cma.
func rerunInNamespace(ctx context.Context, seed uint64) (ran bool, err error) {
	cmd := exec.CommandContext(ctx, "/proc/self/exe", append([]string{fmt.Sprint("--seed=", seed)}, os.Args[1:]...)...)
	cmd.Args[0] = os.Args[0]
	cmd.Env = append(os.Environ(), namespaceVariable+"=1")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getuid(), HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getgid(), HostID: os.Getgid(), Size: 1}},
		AmbientCaps: []uintptr{unix.CAP_NET_ADMIN},
		Pdeathsig:   syscall.SIGKILL,
	}
	if err := cmd.Start(); err != nil {
		return false, err
	}
	if err = cmd.Wait(); cmd.ProcessState.ExitCode() == exitNoLoopback {
		return false, errNoLoopback
	}
	return true, err
}

func enableLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(socket) }()
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	if err := unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request); err != nil {
		return fmt.Errorf("%w: %w", errNoLoopback, err)
	}
	return nil
}
