package e2e

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp"
)

// mapProtected returns a buffer whose last page has only this protection.
func mapProtected(size, protection int) ([]byte, error) {
	b, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, err
	}
	return b, unix.Mprotect(b[(size-1)&-os.Getpagesize():], protection)
}

var (
	sendUnreadable = defineVoidCommand(func(n *node, s series) error {
		b, err := mapProtected(s.Size, unix.PROT_NONE)
		if err != nil {
			return err
		}
		return n.endpoints[s.Endpoint].Send(n.ctx, s.Tag, b)
	})
	receiveReadOnly = defineVoidCommand(func(n *node, s series) error {
		b, err := mapProtected(s.Size, unix.PROT_READ)
		if err == nil {
			_, err = n.endpoints[s.Endpoint].Recv(n.ctx, ucp.Match{Tag: s.Tag}, b)
		}
		return err
	})
)

// The fault comes late in a long transfer, and on cma in the other process.
func TestBadBufferFailsOnlyItsOperation(t *testing.T) {
	eachLane(t, func(t *testing.T, l lane) {
		from, to := l.join(l.start(t, singleOwner), l.start(t, defaultWorker))
		for _, size := range []int{8, 40 << 10, 2 << 20} {
			refused := receiveReadOnly.start(to.peer, to.series(1, size))
			send.run(from.peer, from.series(1, size))
			_, err := refused.wait()
			requireErrorIs(t, "a receive into read-only memory", err, ucp.ErrBadAddress)

			waiting := to.startReceive(transferTag, size)
			requireErrorIs(t, "a send of unreadable memory", sendUnreadable.tryRun(from.peer, series{from.id, transferTag, size, 1}), ucp.ErrBadAddress)
			exchangeMessages(from, to)
			cancel.run(to.peer, waiting.id)
			requireErrorIs(t, "its receive", waiting.wait(), ucp.ErrWithdrawn, ucp.ErrCanceled)
		}
	})
}
