// Package testpeer gives a test a second process that exports a region.
package testpeer

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ucttest"
)

// RegionSize is the length of the peer's region, which starts as zeros.
const RegionSize = 4096

// A Command is something that the peer does on request.
type Command string

// The commands.
const (
	ReadRegion Command = "show"       // replies with the region's bytes
	Revoke     Command = "revoke"     // closes the region
	RevokeKey  Command = "revoke key" // keeps the region open
	Protect    Command = "protect"    // makes the process undumpable, which bars others from its memory
)

// A Peer is the second process.
type Peer struct {
	Endpoint uct.Endpoint // not started
	Key      []byte
	t        *testing.T
	channel  *uct.Channel
	pid      int
}

const (
	addressVariable = "TESTPEER_ADDRESS"
	testTimeout     = 30 * time.Second
)

// Start runs the calling top-level test again in a second process, where Start
// serves instead of returning, and connects to it. The error is the handshake's.
// The test's end kills the process.
func Start(t *testing.T, component uct.Component, adjust ...func(*exec.Cmd)) (*Peer, error) {
	t.Helper()
	if address := os.Getenv(addressVariable); address != "" {
		serve(t, component, address)
		os.Exit(0)
	}
	listener := ucttest.IPv4.Listen(t).(*net.TCPListener)
	cmd := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), addressVariable+"="+listener.Addr().String())
	cmd.Stdout = os.Stderr
	cmd.Stderr = os.Stderr
	for _, f := range adjust {
		f(cmd)
	}
	err := cmd.Start()
	if errors.Is(err, unix.ENOEXEC) {
		t.Skip("an emulated test cannot start itself")
	}
	must(t, err)
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	must(t, listener.SetDeadline(time.Now().Add(testTimeout)))
	conn, err := listener.Accept()
	must(t, err)
	p := &Peer{t: t, channel: uct.NewChannel(conn, false), pid: cmd.Process.Pid}
	if _, p.Endpoint, err = connect(t, component, p.channel); err != nil {
		return nil, err
	}
	p.Key, err = p.channel.Exchange(nil)
	must(t, err)
	return p, nil
}

// Do has the peer run a command, and returns its reply.
func (p *Peer) Do(command Command) []byte {
	p.t.Helper()
	_, _ = p.channel.Exchange([]byte(command)) // a failure stays with the channel
	reply, err := p.channel.Exchange(nil)
	must(p.t, err)
	return reply
}

// Kill returns when the process has ended. It stays a zombie, so its pid is not reused.
func (p *Peer) Kill() {
	must(p.t, unix.Kill(p.pid, unix.SIGKILL))
	for errors.Is(unix.Waitid(unix.P_PID, p.pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
		continue
	}
}

// Unprivileged runs f on a thread that has no capabilities and ends with f, so
// that f may restrict it further. Like any other goroutine, f must not call t.Fatal.
func Unprivileged(t *testing.T, f func()) {
	t.Helper()
	failure := make(chan error)
	go func() {
		runtime.LockOSThread()
		var none [2]unix.CapUserData
		err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])
		if err == nil {
			f()
		}
		failure <- err
	}()
	must(t, <-failure)
}

func connect(t *testing.T, component uct.Component, channel *uct.Channel) (uct.Domain, uct.Endpoint, error) {
	t.Cleanup(func() { _ = channel.Close() })
	loop, err := poll.NewLoop()
	must(t, err)
	t.Cleanup(loop.Close)
	domains, err := component.Open(uct.Config{})
	must(t, err)
	t.Cleanup(func() { must(t, domains[0].Close()) })
	iface, err := domains[0].Open(loop)
	must(t, err)
	t.Cleanup(func() { must(t, iface.Close()) })
	ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
	defer cancel()
	ep, err := uct.Connect(ctx, iface, channel)
	if err == nil {
		t.Cleanup(func() { must(t, ep.Close()) })
	}
	return domains[0], ep, err
}

func serve(t *testing.T, component uct.Component, address string) {
	conn, err := net.Dial("tcp", address)
	must(t, err)
	channel := uct.NewChannel(conn, true)
	domain, _, err := connect(t, component, channel)
	if err != nil {
		return // the test sees the same failure
	}
	const all = uct.RemoteRead | uct.RemoteWrite | uct.RemoteAtomic
	var region uct.Region
	if slices.Contains(domain.Attr().Allocates, memory.Host) {
		region, err = domain.Allocate(RegionSize, memory.Host, all)
	} else {
		region, err = domain.Register(memory.HostSpan(make([]byte, RegionSize)), all)
	}
	must(t, err)
	contents := region.Span().Bytes()
	for reply := region.AppendKey(nil); channel.Err() == nil; {
		_, _ = channel.Exchange(reply)
		command, _ := channel.Exchange(nil)
		reply = nil
		switch Command(command) {
		case ReadRegion:
			reply = contents
		case Revoke:
			must(t, region.Close())
		case RevokeKey:
			region.Revoke()
		case Protect:
			must(t, unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
