package main

import (
	"context"
	"fmt"
	"net/rpc"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/bench/internal/cpus"
)

// A process with this variable set is a node, and takes calls on its standard input.
const nodeVariable = "SCALE_NODE"

func serveParent() error {
	if err := rpc.Register(new(Node)); err != nil {
		return err
	}
	// On the netpoller, the wait for a call holds no thread that the scheduler must take back.
	if err := unix.SetNonblock(0, true); err != nil {
		return err
	}
	rpc.ServeConn(os.NewFile(0, "parent"))
	return nil
}

// A nodeGroup is the nodes of one measurement. After its first failure, calls do nothing.
type nodeGroup struct {
	ctx   context.Context
	setup setup
	stops []func()
	err   error
}

// start runs a node that is pinned before its runtime starts, as a rank is.
func (t *nodeGroup) start(cpu int) *rpc.Client {
	if t.err != nil {
		return nil
	}
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.err = err
		return nil
	}
	parentSocket, childSocket := os.NewFile(uintptr(sockets[0]), "node"), os.NewFile(uintptr(sockets[1]), "parent")
	ctx, kill := context.WithCancel(t.ctx)
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Env, cmd.Stdin, cmd.Stderr = append(os.Environ(), nodeVariable+"=1"), childSocket, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started, done := make(chan error), make(chan struct{})
	go func() {
		defer close(done)
		err := cpus.PinThread(cpu)
		if err == nil {
			err = cmd.Start()
		}
		_ = childSocket.Close()
		started <- err
		_ = cmd.Wait() // a call reports an early end
	}()
	node := rpc.NewClient(parentSocket)
	t.stops = append(t.stops, func() { kill(); <-done; _ = node.Close() })
	t.err = <-started
	call[None](t, node, "Open", Settings{t.setup.transport, t.setup.singleOwner})
	return node
}

func (t *nodeGroup) stop() {
	for _, stop := range t.stops {
		stop()
	}
}

func call[Reply, Args any](t *nodeGroup, node *rpc.Client, method string, args Args) (reply Reply) {
	if t.err == nil {
		if err := node.Call("Node."+method, args, &reply); err != nil {
			t.err = fmt.Errorf("%s: %w", method, err)
		}
	}
	return reply
}
