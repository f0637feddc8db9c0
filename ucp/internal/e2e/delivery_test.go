package e2e

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp"
)

// A burst is the last thing that its sender does with ucp.
type burst struct {
	series
	Then        string // "sleeps", "computes" or "exits"
	NonBlocking bool
}

// sendAtOnce starts every send before it waits for one, which lets a lane gather them.
func (n *node) sendAtOnce(s series) error {
	requests := make([]ucp.Request, s.Count)
	for i := range requests {
		tag := ucp.Tag(i)
		n.endpoints[s.Endpoint].StartSend(&requests[i], tag, ucp.Bytes(fill(make([]byte, s.Size), tag)))
	}
	for i := range requests {
		if _, err := requests[i].Wait(n.ctx); err != nil {
			return err
		}
	}
	return nil
}

// sendAndStopCalling replies only if it fails. The test kills it well before its timeout.
var sendAndStopCalling = defineVoidCommand(func(n *node, b burst) error {
	sender := n.send
	if b.NonBlocking {
		sender = n.sendAtOnce
	}
	if err := sender(b.series); err != nil {
		return err
	}
	deadline, _ := n.ctx.Deadline()
	switch b.Then {
	case "sleeps":
		time.Sleep(time.Until(deadline))
	case "computes":
		for time.Now().Before(deadline) {
			continue
		}
	}
	os.Exit(0)
	return nil
})

func TestCompletedSendsArriveWithNoFurtherCall(t *testing.T) {
	eachLaneAndKind(t, func(t *testing.T, l lane, kind workerKind) {
		for _, then := range []string{"sleeps", "computes", "exits"} {
			for _, b := range []burst{
				{series{Size: 8, Count: 1000}, then, false},
				{series{Size: 8, Count: 1000}, then, true},
				{series{Size: 1 << 20, Count: 3}, then, true},
			} {
				t.Run(fmt.Sprintf("%s/%d bytes/non-blocking %t", then, b.Size, b.NonBlocking), func(t *testing.T) {
					from, to := l.join(l.start(t, kind, withEnv("GOMAXPROCS=1")), l.start(t, singleOwner))
					to.timeout = 5 * time.Second
					sendAndStopCalling.start(from.peer, b)
					receive.run(to.peer, to.series(b.Count, b.Size))
				})
			}
		}
	})
}

func TestCompletedSendsOutliveTheSender(t *testing.T) {
	eachLaneAndKind(t, func(t *testing.T, l lane, kind workerKind) {
		from, to := newPair(t, l, kind)
		to.stop()
		send.run(from.peer, from.series(1000, 8))
		from.kill()
		to.resume()
		receive.run(to.peer, to.series(1000, 8))
		requireErrorIs(t, "one receive more", to.startReceive(0, 8).wait(), ucp.ErrPeerLost)
	})
}

// tcpSockets returns this process's.
func tcpSockets() (fds []int) {
	for fd := range 256 {
		if protocol, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PROTOCOL); protocol == unix.IPPROTO_TCP {
			fds = append(fds, fd)
		}
	}
	return fds
}

var checkUnreadBytes = defineVoidCommand(func(_ *node, expected int) error {
	held := 0
	for _, fd := range tcpSockets() {
		unread, _ := unix.IoctlGetInt(fd, unix.SIOCINQ) // a listener has none
		held += unread
	}
	if held < expected {
		return fmt.Errorf("the kernel holds %d bytes of %d", held, expected)
	}
	return nil
})

// The sender dies with input unread, and is sent credit afterwards. Each resets the connection.
func TestSendsToASlowReceiverOutliveAReset(t *testing.T) {
	const count, size = 100, 15000
	from, to := newPair(t, tcp, singleOwner)
	send.run(from.peer, from.series(count, size))
	waitUntil(t, func() error { return checkUnreadBytes.tryRun(to.peer, count*size) })
	send.run(to.peer, to.series(1, 8))
	from.kill()
	receive.run(to.peer, to.series(count, size))
}

var shrinkReceiveBuffers = defineVoidCommand(func(*node, none) (err error) {
	for _, fd := range tcpSockets() {
		err = errors.Join(err, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 48<<10))
	}
	return err
})

// A kernel resets a TCP connection whose process has ended with input unread, and drops
// what it has not sent. Only a close rules that out.
func TestSendsLostToAResetAreReported(t *testing.T) {
	const count, size = 200, 1000
	from, to := newPair(t, tcp, singleOwner)
	shrinkReceiveBuffers.run(to.peer, none{})
	send.run(from.peer, from.series(count, size))
	send.run(to.peer, to.series(1, 8))
	from.kill()
	receive.run(to.peer, to.series(1, size))
	requireErrorIs(t, "the rest", receive.tryRun(to.peer, series{to.id, 1, size, count}), ucp.ErrPeerLost)
}

var sendCloseAndExit = defineVoidCommand(func(n *node, s series) error {
	err := n.send(s)
	if err == nil {
		err = n.context.Close()
	}
	if err != nil {
		fmt.Println(err)
	}
	os.Exit(0)
	return nil
})

func TestCloseAndExitWithASlowReceiver(t *testing.T) {
	eachInParallel(t, func(t *testing.T, l lane, kind workerKind) {
		// The larger size exceeds the socket's window, and the receiver returns credit meanwhile.
		for _, size := range []int{8, 3000} {
			from, to := newPair(t, l, kind)
			send.run(to.peer, to.series(1, 8))
			receive.run(from.peer, from.series(1, 8))
			to.stop()
			sendCloseAndExit.start(from.peer, from.series(1000, size))
			time.Sleep(200 * time.Millisecond)
			to.resume()
			for tag := ucp.Tag(0); tag < 1000; tag += 20 {
				receive.run(to.peer, series{to.id, tag, size, 20})
				time.Sleep(2 * time.Millisecond)
			}
			requireErrorIs(t, "one receive more", to.startReceive(0, 8).wait(), ucp.ErrPeerClosed)
			requireNoError(t, from.cmd.Wait())
		}
	})
}
