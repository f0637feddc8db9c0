package e2e

import (
	"context"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/leaktest"
)

// initialResources is nil in a peer whose commands leave goroutines on purpose.
var initialResources *leaktest.Snapshot

var (
	recordResources = defineVoidCommand(func(*node, none) error {
		initialResources = new(leaktest.TakeSnapshot())
		return nil
	})
	closeAndFindLeaks = defineVoidCommand(func(n *node, _ none) error {
		if initialResources == nil {
			return nil
		}
		for _, fd := range reservedDescriptors {
			_ = unix.Close(fd)
		}
		// The test has left its transfers in any state, so the close cannot wait for them.
		now, stop := context.WithCancel(n.ctx)
		stop()
		_ = n.worker.Shutdown(now)
		_ = n.context.Close()
		return initialResources.Leaks()
	})
)

// checkLeaks has a peer that is still listening at the end of its test close its context, which must leave nothing.
func (p *peer) checkLeaks() {
	recordResources.run(p, none{})
	p.t.Cleanup(func() {
		if p.t.Failed() || p.cmd.ProcessState != nil || p.stopped || p.pendingReplies > 0 {
			return
		}
		p.assertNoOutput()
		closeAndFindLeaks.run(p, none{})
		p.consumeOutputWith("left open")
	})
}
