//go:build rdma

package rdma_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp"
)

const peerVariable = "TEST_RDMA_PEER"

func newChildCommand(t *testing.T, value string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), peerVariable+"="+value)
	return cmd
}

// startEchoServers starts processes that send back what they get. In those, it does not return.
func startEchoServers(t *testing.T, count int, options ...option) (endpoints []*ucp.Endpoint, processes []*os.Process) {
	p := open(t, options...)
	if address := os.Getenv(peerVariable); address != "" {
		ep, err := p.worker.Dial(newTestContext(t), address)
		for data := make([]byte, size); err == nil; {
			var info ucp.Info
			if info, err = ep.Recv(context.Background(), ucp.Match{Ignore: ^ucp.Tag(0)}, data); err == nil {
				err = ep.Send(context.Background(), info.Tag, data[:info.Length])
			}
		}
		os.Exit(0)
	}
	l := p.listen(t)
	for range count {
		cmd := newChildCommand(t, l.Addr().String())
		cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
		requireNoError(t, cmd.Start())
		t.Cleanup(func() {
			_ = cmd.Process.Kill() // it may have been already
			_ = cmd.Wait()
		})
		ep, err := l.Accept(newTestContext(t))
		requireNoError(t, err)
		transferAndVerify(t, ep, ep, newRandomBytes(size))
		endpoints, processes = append(endpoints, ep), append(processes, cmd.Process)
	}
	return endpoints, processes
}

func TestKilledPeer(t *testing.T) {
	endpoints, processes := startEchoServers(t, 2)
	victim, bystander := endpoints[0], endpoints[1]
	requireNoError(t, processes[0].Signal(unix.SIGSTOP))
	requireNoError(t, unix.Waitid(unix.P_PID, processes[0].Pid, new(unix.Siginfo), unix.WSTOPPED, nil))
	var send, receive ucp.Request
	victim.StartSend(&send, 1, ucp.Bytes(newRandomBytes(size)))
	victim.StartRecv(&receive, matchTag(2), ucp.Bytes(make([]byte, 8)))
	requireNoError(t, processes[0].Kill())
	requireNoError(t, unix.Waitid(unix.P_PID, processes[0].Pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil))
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	for _, r := range []*ucp.Request{&send, &receive} {
		if _, err := r.Wait(ctx); !errors.Is(err, ucp.ErrPeerLost) {
			t.Errorf("got %v, expected a lost peer within a second", err)
		}
	}
	transferAndVerify(t, bystander, bystander, newRandomBytes(size))
}

func TestStoppedPeerResumes(t *testing.T) {
	endpoints, processes := startEchoServers(t, 1, func(c *ucp.Config) { c.KeepaliveInterval = 500 * time.Millisecond })
	ep, sends := endpoints[0], make([]ucp.Request, 400)
	requireNoError(t, processes[0].Signal(unix.SIGSTOP))
	data := newRandomBytes(1000)
	for i := range sends {
		ep.StartSend(&sends[i], ucp.Tag(i), ucp.Bytes(data))
	}
	time.Sleep(4 * time.Second) // twice what ends a dead link
	if sends[len(sends)-1].Done() {
		t.Errorf("the peer's window never filled, or it failed: %v", ep.Err())
	}
	requireNoError(t, processes[0].Signal(unix.SIGCONT))
	for i := range sends {
		got := make([]byte, len(data))
		if info, err := ep.Recv(newTestContext(t), ucp.Match{Ignore: ^ucp.Tag(0)}, got); err != nil || info.Tag != ucp.Tag(i) || !bytes.Equal(got, data) {
			t.Fatalf("message %d: %+v, %v", i, info, err)
		}
	}
}

// rerunWithMemlockLimit runs the calling test again, as an ordinary user who may lock so many bytes, and reports whether this is that run.
func rerunWithMemlockLimit(t *testing.T, bytes uint64) bool {
	if os.Getenv(peerVariable) != "" {
		requireNoError(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: bytes, Max: bytes}))
		return true
	}
	cmd := newChildCommand(t, "limited")
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
	return false
}

func TestMemlockLimitEvictsThenCopies(t *testing.T) {
	if !rerunWithMemlockLimit(t, 4<<20) {
		return
	}
	a, b := open(t), open(t)
	ab, ba := connect(t, a, b)
	var kept [][]byte
	for range 16 {
		kept = append(kept, newRandomBytes(size))
		transferAndVerify(t, ab, ba, kept[len(kept)-1])
	}
	if getCounter(a.Counters(), "evictions")+getCounter(b.Counters(), "evictions") == 0 || getCounter(b.worker.Counters(), "direct_reads") < 12 {
		t.Errorf("expected evictions and direct reads: %v %v %v", a.Counters(), b.Counters(), b.worker.Counters())
	}
	for range 2 {
		transferAndVerify(t, ab, ba, newRandomBytes(5<<20))
	}
	assertContains(t, ab.Explain(), "has had to copy", "4096 KiB (ulimit -l)")
	if logged := a.logs.All(); len(logged) != 1 || !strings.Contains(logged[0].ContextMap()["error"].(string), "ulimit -l") {
		t.Errorf("expected one warning that names the limit: %v", logged)
	}

	region, err := b.Allocate(5<<20, ucp.RegionConfig{Access: ucp.RemoteAll})
	requireNoError(t, err)
	key, err := ab.Import(region.Key())
	requireNoError(t, err)
	requireNoError(t, errors.Join(key.Put(newTestContext(t), 1<<20, kept[0]), ab.Flush(newTestContext(t))))
	if !bytes.HasPrefix(region.Bytes()[1<<20:], kept[0]) {
		t.Error("a put to a region that is too large to register was lost")
	}
}

func TestTinyMemlockLimitLeavesTCP(t *testing.T) {
	if !rerunWithMemlockLimit(t, 64<<10) {
		return
	}
	withTCP := func(c *ucp.Config) { c.Transports = "rc,tcp" }
	ab, ba := connect(t, open(t, withTCP), open(t, withTCP))
	transferAndVerify(t, ab, ba, newRandomBytes(size))
	assertContains(t, ab.Explain(), "tcp        messages", "64 KiB (ulimit -l)")
}
