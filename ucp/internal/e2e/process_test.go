package e2e

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"runtime/pprof"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp"
)

// denySyscall has every thread's calls with that number fail with EPERM, as a container's profile might.
var denySyscall = defineVoidCommand(func(_ *node, call uint32) error {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return errno
	}
	return nil
})

func TestCMADeniedMidTransfer(t *testing.T) {
	eachKind(t, func(t *testing.T, kind workerKind) {
		eachStep(t, []step{rtsSent, unmatched, matched, midTransfer}, func(t *testing.T, s step) {
			from, to := cma.join(cma.start(t, kind), cma.start(t, singleOwner))
			x := advanceTransfer(from, to, cma.largeSize(), s)
			denySyscall.run(to.peer, unix.SYS_PROCESS_VM_READV)
			if s < matched {
				x.startReceive()
			}
			requireNoError(t, errors.Join(waitForBoth(x.send, x.receive)))
			requireEqual(t, "direct reads", 0, getCounter.run(to.peer, "direct_reads"))
			requireContains(t, explain.run(to.peer, to.id), "seccomp")
			exchangeMessages(from, to)
		})
	})
}

func TestCMADeniedFromTheStart(t *testing.T) {
	denied := spawn(t, cma.settings())
	denySyscall.run(denied, unix.SYS_PROCESS_VM_READV)
	open.run(denied, defaultWorker)
	a, b := shm.join(denied, cma.start(t, defaultWorker))
	requireContains(t, explain.run(a.peer, a.id), "seccomp")
	exchangeMessages(a, b)
}

// A busy reader counts on membarrier when it next parks.
func TestMembarrierDeniedAfterConnecting(t *testing.T) {
	eachKind(t, func(t *testing.T, kind workerKind) {
		from, to := newPair(t, shm, kind)
		transmit(from, to, 5000, 8)
		denySyscall.run(to.peer, unix.SYS_MEMBARRIER)
		for range 3 {
			transmit(from, to, 5000, 8)
			waiting := receive.start(to.peer, to.series(1, 8))
			time.Sleep(5 * time.Millisecond)
			began := time.Now()
			send.run(from.peer, from.series(1, 8))
			waiting.get()
			requireWithin(t, "waking", began, 500*time.Millisecond) // a trim would wake it after a second
		}
	})
}

//go:noinline
func growStack(depth int) byte {
	var frame [512]byte
	if frame[depth%len(frame)] = byte(depth); depth > 0 {
		return growStack(depth-1) + frame[0]
	}
	return frame[0]
}

func recoverNilDereference(p *int) (recovered bool) {
	defer func() { recovered = recover() != nil }()
	return *p < 0
}

// startInterference disturbs the process for the rest of its life.
var startInterference = defineVoidCommand(func(*node, none) error {
	initialResources = nil
	for _, interfere := range []func(){
		runtime.GC,
		func() { growStack(500) },
		func() { recoverNilDereference(nil) },
		func() { _ = unix.Kill(unix.Getpid(), unix.SIGPROF) }, // far more often than the profiler's own
		func() { _ = exec.Command("true").Run() },
	} {
		go func() {
			for range time.Tick(2 * time.Millisecond) {
				interfere()
			}
		}()
	}
	return pprof.StartCPUProfile(io.Discard)
})

func TestTransfersSurviveSignalsGCAndChildProcesses(t *testing.T) {
	eachLaneAndKind(t, func(t *testing.T, l lane, kind workerKind) {
		a, b := l.start(t, kind), l.start(t, kind)
		startInterference.run(a, none{})
		startInterference.run(b, none{})
		from, to := l.join(a, b)
		for began := time.Now(); time.Since(began) < 200*time.Millisecond; from, to = to, from {
			transmit(from, to, 1000, 8)
			transmit(from, to, 20, 40<<10)
			transmit(from, to, 2, 2<<20)
		}
	})
}

var startChild = defineCommand(func(*node, none) (pid int, err error) {
	child := exec.Command("sleep", "30")
	if err := child.Start(); err != nil {
		return 0, err
	}
	return child.Process.Pid, nil
})

func TestPeerExitIsDetectedWhileItsChildRuns(t *testing.T) {
	eachLane(t, func(t *testing.T, l lane) {
		for _, role := range []string{"dialer", "listener"} {
			t.Run(role, func(t *testing.T) {
				parent, other := newPair(t, l, defaultWorker)
				if role == "listener" {
					parent, other = other, parent
				}
				child, err := os.FindProcess(startChild.run(parent.peer, none{}))
				requireNoError(t, err)
				defer func() { requireNoError(t, child.Kill()) }()
				exchangeMessages(parent, other)
				waiting := other.startReceive(0, 8)
				began := time.Now()
				parent.kill()
				requireErrorIs(t, "the receive", waiting.wait(), ucp.ErrPeerLost)
				requireWithin(t, "detecting the peer's exit", began, time.Second)
			})
		}
	})
}

func TestNoPortIsOpenBeforeListenOrAddress(t *testing.T) {
	eachLaneAndKind(t, func(t *testing.T, l lane, kind workerKind) {
		ports := func(p *peer) int { return measureUsage.run(p, none{}).Ports }
		client, listener, addressed := l.start(t, kind), l.start(t, kind), l.start(t, kind)
		requireEqual(t, "a new worker's ports", 0, ports(client))
		exchangeMessages(l.join(client, listener))
		connect.run(client, workerAddress.run(addressed, none{}))
		requireEqual(t, "ports after Dial and Connect", 0, ports(client))
		requireEqual(t, "ports after Listen", 1, ports(listener))
		if ports(addressed) == 0 {
			t.Error("no port is open after Address")
		}
		for _, p := range []*peer{listener, addressed} {
			closeContext.run(p, none{})
			requireEqual(t, "ports after Close", 0, ports(p))
		}
	})
}

// Every test checks that its peers print nothing. This one takes them through a whole life.
func TestNoOutputWithoutErrors(t *testing.T) {
	eachKind(t, func(t *testing.T, kind workerKind) {
		for _, settings := range []option{withEnv("GOCX_NET_DEVICES=lo"), tcp.settings()} {
			a, b := start(t, kind, settings), start(t, kind, settings)
			exchangeMessages(joinAt(loopback, a, b))
			exchangeMessages(joinByAddress(a, b))
			closed := closeContext.start(a, none{})
			closeContext.run(b, none{})
			closed.get()
			requireEqual(t, "the output", "", a.takeOutput()+b.takeOutput())
		}
	})
}
