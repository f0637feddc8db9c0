//go:build mlx5

package mlx5_test

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/uct/ib/rcmlx5/testdata/nic"
)

const longSize = 1 << 20

// exportAndImport returns a key for a region of b that holds expected.
func exportAndImport(t *testing.T, b peer, ab *ucp.Endpoint, expected []byte) *ucp.Key {
	region, err := b.Register(ucp.Bytes(expected), ucp.RegionConfig{Access: ucp.RemoteRead})
	requireNoError(t, err)
	key, err := ab.Import(region.Key())
	requireNoError(t, err)
	return key
}

// A region that was read-only when it was registered stands in for a shared mapping of a file.
func TestBufferThatOnlyTheCPUCanWrite(t *testing.T) {
	a, b := open(t, "rc_mlx5"), open(t, "rc_mlx5")
	ab, ba := connect(t, a, b)
	got, err := unix.Mmap(-1, 0, longSize, unix.PROT_READ, unix.MAP_SHARED|unix.MAP_ANONYMOUS)
	requireNoError(t, err)
	defer func() { requireNoError(t, unix.Munmap(got)) }()
	region, err := a.Register(ucp.Bytes(got), ucp.RegionConfig{})
	requireNoError(t, errors.Join(err, unix.Mprotect(got, unix.PROT_READ|unix.PROT_WRITE)))
	defer func() { requireNoError(t, region.Close()) }()

	var r ucp.Request
	ctx, expected := newTestContext(t), newPayload(1, longSize)
	ab.StartRecv(&r, ucp.Match{}, region.Slice(0, longSize))
	requireNoError(t, ba.Send(ctx, 0, expected))
	if _, err := r.Wait(ctx); err != nil || !bytes.Equal(got, expected) {
		t.Errorf("the message did not arrive: %v", err)
	}
	expected = newPayload(2, longSize)
	exportAndImport(t, b, ab, expected).StartGet(&r, 0, region.Slice(0, longSize))
	if _, err := r.Wait(ctx); err != nil || !bytes.Equal(got, expected) {
		t.Errorf("the get did not arrive: %v", err)
	}
}

func TestDeadlineAbortsAReadThatTheAdapterHolds(t *testing.T) {
	n := nic.Dial(t)
	for _, transport := range []string{"rc_mlx5", "rc_verbs"} {
		a, b := open(t, transport), open(t, transport)
		ab, _ := connect(t, a, b)
		key, got := exportAndImport(t, b, ab, newPayload(1, longSize)), make([]byte, longSize)
		n.Pause()
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		err := key.Get(ctx, 0, got)
		cancel()
		n.Run()
		if !errors.Is(err, context.DeadlineExceeded) || !bytes.Equal(got, make([]byte, longSize)) {
			t.Errorf("%s: the get ended with %v, and then its buffer began with %x", transport, err, got[:8])
		}
	}
}
