//go:build mlx5

package rcmlx5

import (
	"errors"
	"testing"

	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ucttest"
)

// A side is an interface, on a loop of its own.
type side struct {
	domain uct.Domain
	loop   *poll.Loop
	iface  uct.Interface
}

func openSide(t testing.TB, component uct.Component) *side {
	domains, err := component.Open(uct.Config{})
	must(t, err)
	for _, domain := range domains {
		closeLater(t, domain)
	}
	s := &side{domain: domains[0]}
	s.loop, err = poll.NewLoop()
	must(t, err)
	t.Cleanup(s.loop.Close)
	s.iface, err = s.domain.Open(s.loop)
	must(t, err)
	closeLater(t, s.iface)
	return s
}

// An end is an endpoint, and its own receiver.
type end struct {
	uct.Endpoint
	received int
	failure  error
}

func (e *end) Receive(uint8, uint64, []byte) bool { e.received++; return true }
func (*end) Place(uint8, uint64, int) []byte      { return nil }
func (e *end) Fail(err error)                     { e.failure = err }

func connect(t testing.TB, a, b *side) (fromA, fromB *end) {
	dialed, accepted := ucttest.IPv4.Pair(t)
	ends, failures := [2]*end{{}, {}}, make(chan error)
	for i, channel := range []*uct.Channel{uct.NewChannel(dialed, true), uct.NewChannel(accepted, false)} {
		go func() {
			var err error
			ends[i].Endpoint, err = uct.Connect(t.Context(), []*side{a, b}[i].iface, channel)
			failures <- errors.Join(err, channel.Close())
		}()
	}
	must(t, errors.Join(<-failures, <-failures))
	for _, e := range ends {
		closeLater(t, e)
		must(t, e.Start(e))
	}
	return ends[0], ends[1]
}
