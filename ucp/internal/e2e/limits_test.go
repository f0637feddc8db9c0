package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp"
)

// reservedDescriptors is the descriptors that a peer holds only so that nothing else can.
var reservedDescriptors []int

// exhaustDescriptors takes all descriptors but that many.
var exhaustDescriptors = defineVoidCommand(func(_ *node, free int) error {
	err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 128, Max: 128})
	for err == nil {
		var fd int
		if fd, err = unix.FcntlInt(0, unix.F_DUPFD_CLOEXEC, 0); err == nil {
			reservedDescriptors = append(reservedDescriptors, fd)
		}
	}
	if !errors.Is(err, unix.EMFILE) {
		return err
	}
	for err = nil; free > 0 && err == nil; free-- {
		err, reservedDescriptors = unix.Close(reservedDescriptors[0]), reservedDescriptors[1:]
	}
	return err
})

var releaseDescriptors = defineVoidCommand(func(*node, none) (err error) {
	for _, fd := range reservedDescriptors {
		err = errors.Join(err, unix.Close(fd))
	}
	reservedDescriptors = nil
	return err
})

var newWorker = defineVoidCommand(func(n *node, _ none) error {
	w, err := n.context.NewWorker(ucp.WorkerConfig{})
	if err != nil {
		return err
	}
	return w.Close()
})

// With one descriptor more each time, the operation fails at each of the places where it needs one.
func TestOutOfDescriptors(t *testing.T) {
	eachLane(t, func(t *testing.T, l lane) {
		for _, name := range []string{"NewWorker", "Listen", "Address", "Dial", "Connect"} {
			t.Run(name, func(t *testing.T) {
				limited, other := newPair(t, l, defaultWorker)
				listening, address := listen.run(other.peer, loopback), workerAddress.run(other.peer, none{})
				operation := map[string]func() error{
					"NewWorker": func() error { return newWorker.tryRun(limited.peer, none{}) },
					"Listen":    func() error { return listen.tryRun(limited.peer, loopback) },
					"Address":   func() error { return workerAddress.tryRun(limited.peer, none{}) },
					"Dial":      func() error { return dial.tryRun(limited.peer, listening) },
					"Connect":   func() error { return connect.tryRun(limited.peer, address) },
				}[name]
				bases := measureBaselines(limited.peer)
				for free := 0; ; free++ {
					exhaustDescriptors.run(limited.peer, free)
					err := operation()
					exchangeMessages(limited, other)
					if err == nil && free > 0 {
						break
					}
					requireErrorIs(t, fmt.Sprintf("with %d free", free), err, ucp.ErrLimit)
					requireContains(t, err.Error(), "128 descriptors are in use (ulimit -n)")
					releaseDescriptors.run(limited.peer, none{})
					waitUntil(t, func() error {
						if now := measureUsage.run(limited.peer, none{}); now.Descriptors > bases[0].Descriptors {
							return fmt.Errorf("%d descriptors after a failure with %d free, and %d before", now.Descriptors, free, bases[0].Descriptors)
						}
						return nil
					})
				}
				limited.stop() // or a warning could come after the output was consumed
				other.stop()
				other.consumeOutputWith("refused a connection")
				limited.consumeOutputWith("ulimit -n") // a new port may have taken the last descriptor
			})
		}
	})
}

// consumeOutputWith consumes the lines of output that contain substring, and returns how many there were.
func (p *peer) consumeOutputWith(substring string) (lines int) {
	p.t.Helper()
	for line := range strings.Lines(p.takeOutput()) {
		requireContains(p.t, line, substring)
		lines++
	}
	return lines
}

func TestListenerOutOfDescriptorsRecovers(t *testing.T) {
	eachInParallel(t, func(t *testing.T, l lane, kind workerKind) {
		client, server := newPair(t, l, kind)
		late, address := l.start(t, kind), listen.run(server.peer, loopback)
		exhaustDescriptors.run(server.peer, 0)
		dialed := dial.start(late, address)
		assertCPUShare(server.peer, "unable to accept", 0.1, func() { waitInWorker.run(server.peer, 500*time.Millisecond) })
		exchangeMessages(client, server)
		releaseDescriptors.run(server.peer, none{})
		exchangeMessages(connectionEnd{late, dialed.get()}, connectionEnd{server.peer, accept.run(server.peer, none{})})
		requireEqual(t, "warnings", 1, server.consumeOutputWith("ulimit -n"))
	})
}
