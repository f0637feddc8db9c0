package perftest

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The second process of a pair is given this flag, and its control connection at this descriptor.
const (
	pairServerFlag = "pair-server"
	pairSocket     = 3
)

// pairExitTimeout is how long the second process may take to exit after a successful run.
const pairExitTimeout = 5 * time.Second

// runPair is a client that starts its own server. They talk over a socket pair, so no port is opened for that.
func (s *session) runPair(ctx context.Context) error {
	cpus := s.cpus
	if cpus == nil {
		threads := s.Threads
		for _, p := range s.batch {
			threads = max(threads, p.Threads)
		}
		cpus = choosePairCPUs(threads)
	}
	if err := pinProcess(cpus); err != nil { // all of them, so that an invalid CPU is rejected here
		return err
	}
	local := cpus[:(len(cpus)+1)/2]
	remote := cpus[len(cpus)/2:]

	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("making a socket pair: %w", err)
	}
	conn, err := newSocketConn(sockets[0])
	if err != nil {
		_ = unix.Close(sockets[1])
		return err
	}
	defer func() { _ = conn.Close() }()
	server, err := s.startPairServer(os.NewFile(uintptr(sockets[1]), "control"), remote)
	if err != nil {
		return fmt.Errorf("starting the second process: %w", err)
	}
	if err = pinProcess(local); err == nil {
		err = s.runRole(ctx, conn, "second process", s.runClient)
	}
	exitTimeout := pairExitTimeout
	if err != nil {
		exitTimeout = 0
	}
	defer time.AfterFunc(exitTimeout, func() { _ = server.Process.Kill() }).Stop()
	if exit := server.Wait(); err == nil && exit != nil {
		return fmt.Errorf("the second process: %w", exit)
	}
	return err
}

func (s *session) startPairServer(socket *os.File, cpus []int) (*exec.Cmd, error) {
	defer func() { _ = socket.Close() }()
	cmd := exec.Command("/proc/self/exe", "perftest", "--"+pairServerFlag)
	cmd.Args[0] = os.Args[0]
	if len(cpus) > 0 {
		cmd.Args = append(cmd.Args, "-c", formatCPUs(cpus))
	}
	cmd.Stderr = s.out.stderr
	cmd.ExtraFiles = []*os.File{socket}
	// In a group of its own it gets no Ctrl-C from the terminal, and so only the first process reports one.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	return cmd, cmd.Start()
}

// runPairServer reports a failure only to the first process, so that the user sees one line.
func (s *session) runPairServer(ctx context.Context) error {
	conn, err := newSocketConn(pairSocket)
	if err != nil {
		return invalidf("--%s is for --pair to use: %w", pairServerFlag, err)
	}
	_ = s.runRole(ctx, conn, "first process", func(ctx context.Context) error {
		if err := pinProcess(s.cpus); err != nil {
			return err
		}
		return s.serve(ctx)
	})
	return nil
}

func newSocketConn(socket int) (net.Conn, error) {
	file := os.NewFile(uintptr(socket), "control")
	defer func() { _ = file.Close() }()
	return net.FileConn(file)
}
