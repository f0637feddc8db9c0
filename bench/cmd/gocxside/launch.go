package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"

	seccomp "github.com/elastic/go-seccomp-bpf"
	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/bench/internal/cpus"
)

// A rank finds its number in this variable, and a socket to its peer at this descriptor.
const (
	rankVariable = "GOCXSIDE_RANK"
	peerSocket   = 3
)

// servedOption makes the ranks read the iteration count of each pass from standard input.
const servedOption = "served"

// withoutCMA answers cross-process copies with EPERM, as Yama does between siblings on Ubuntu.
var withoutCMA = seccomp.Filter{NoNewPrivs: true, Policy: seccomp.Policy{
	DefaultAction: seccomp.ActionAllow,
	Syscalls:      []seccomp.SyscallGroup{{Names: []string{"process_vm_readv", "process_vm_writev"}, Action: seccomp.ActionErrno}},
}}

// servePairs runs a pair for each input line. The driver writes nothing until it has the
// response to its last line, so the scanner never buffers input that is meant for a rank.
func servePairs() error {
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		fields := append(strings.Fields(lines.Text()), servedOption)
		workloadIndex := slices.IndexFunc(fields, func(field string) bool { return !strings.Contains(field, "=") })
		if err := launch(fields[workloadIndex:], fields[:workloadIndex]); err != nil {
			return err
		}
		fmt.Println("ended")
	}
	return lines.Err()
}

// launch runs both ranks. As under an MPI launcher, each is pinned before its
// runtime starts, which therefore sets GOMAXPROCS to 1.
func launch(args, settings []string) error {
	o, err := parse(args)
	if err != nil {
		return err
	}
	pair, err := cpus.Pair(o.oneCore)
	if err != nil {
		return err
	}
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	done := make(chan struct{})
	for rank, cpu := range pair {
		go func() {
			cmd := exec.CommandContext(ctx, "/proc/self/exe", args...)
			cmd.Env = slices.Concat(os.Environ(), settings, []string{rankVariable + "=" + strconv.Itoa(rank)})
			if err := launchRank(cmd, cpu, o.denyCMA, os.NewFile(uintptr(sockets[rank]), "peer")); err != nil {
				cancel(fmt.Errorf("rank %d: %w", rank, err))
			}
			done <- struct{}{}
		}()
	}
	for range pair {
		<-done
	}
	return context.Cause(ctx)
}

// launchRank binds and restricts a thread of its own, from which the rank inherits both.
func launchRank(cmd *exec.Cmd, cpu int, denyCMA bool, socket *os.File) error {
	defer func() { _ = socket.Close() }()
	if err := cpus.PinThread(cpu); err != nil {
		return err
	}
	if denyCMA {
		if err := seccomp.LoadFilter(withoutCMA); err != nil {
			return fmt.Errorf("denying cma: %w", err)
		}
	}
	cmd.Args[0] = os.Args[0]
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = os.Stdin, os.Stdout, os.Stderr, []*os.File{socket}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd.Run()
}
