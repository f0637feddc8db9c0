//go:build mlx5

package rcmlx5

import (
	"bytes"
	"errors"
	"testing"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
)

func TestNICReusesAFreedKey(t *testing.T) {
	d := openDevice(t)
	first, err := d.pd.Register(d.address(0), 8, d.address(0), verbs.LocalWrite)
	must(t, err)
	freed := first.RKey
	must(t, first.Close())
	equal(t, "the next key", d.register(d.pd, fullAccess).RKey, freed)
}

func TestKeyOfAClosedRegionMissesItsSuccessor(t *testing.T) {
	a, b := openSide(t, Component{}), openSide(t, Component{})
	near, _ := connect(t, a, b)
	target := make([]byte, 8)
	closed, err := b.domain.Register(memory.HostSpan(target), uct.RemoteWrite)
	must(t, err)
	stale, err := near.Import(closed.AppendKey(nil))
	must(t, errors.Join(err, closed.Close()))
	successor, err := b.domain.Register(memory.HostSpan(target), uct.RemoteWrite)
	must(t, err)
	closeLater(t, successor)

	var flushed outcome
	must(t, stale.Put(memory.HostSpan([]byte("too late")), nil, 0, nil)) // inline, so complete at once
	equal(t, "the flush is pending", errors.Is(near.Flush(&flushed), uct.ErrPending), true)
	must(t, a.loop.Until(t.Context(), new(poll.Spinner), func() bool { return flushed.done }))
	if !errors.Is(flushed.err, status.ErrAccess) || !bytes.Equal(target, make([]byte, 8)) {
		t.Errorf("the put ended with %v, and the new region holds %q", flushed.err, target)
	}
}

type outcome struct {
	done bool
	err  error
}

func (o *outcome) Complete(err error) { o.done, o.err = true, err }
