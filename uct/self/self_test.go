package self

import (
	"errors"
	"testing"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

type receiver struct{ receive func() }

func (r receiver) Receive(uint8, uint64, []byte) bool { r.receive(); return true }
func (receiver) Place(uint8, uint64, int) []byte      { return nil }
func (receiver) Fail(err error)                       { panic(err) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t testing.TB, receive func()) *endpoint {
	loop, err := poll.NewLoop()
	must(t, err)
	t.Cleanup(loop.Close)
	e := &endpoint{iface: &iface{new(domain), loop}}
	must(t, e.Start(receiver{receive}))
	t.Cleanup(func() { must(t, e.Close()) })
	return e
}

func TestPollEndsAlthoughTheReceiverSends(t *testing.T) {
	var e *endpoint
	e = start(t, func() { must(t, e.Send(0, 0, nil)) })
	must(t, e.Send(0, 0, nil))
	for range 3 {
		if work := e.Poll(); work != 1 {
			t.Fatalf("a poll delivered %d messages, expected 1", work)
		}
	}
}

func TestTrimFreesOnlyAnIdleQueue(t *testing.T) {
	e := start(t, func() {})
	held := func() int { return cap(e.filling) + cap(e.draining) }
	must(t, e.Send(0, 0, make([]byte, maxPayload)))
	e.Poll()
	e.Trim()
	if held() == 0 {
		t.Error("a queue in use was freed")
	}
	e.Trim()
	if held() != 0 {
		t.Errorf("an idle queue holds %d bytes", held())
	}
}

func TestKeysDoNotAllocate(t *testing.T) {
	e, span, key := start(t, nil), memory.HostSpan(make([]byte, 8)), make([]byte, 0, keySize)
	n := testing.AllocsPerRun(100, func() {
		region, err := e.domain.Register(span, uct.RemoteRead)
		must(t, err)
		remote, err := e.Import(region.AppendKey(key))
		must(t, err)
		must(t, errors.Join(remote.Close(), region.Close()))
	})
	if n != 0 {
		t.Errorf("%v allocations a key", n)
	}
}

func FuzzImport(f *testing.F) {
	e := start(f, nil)
	closed, err := e.domain.Register(memory.Span{}, uct.RemoteRead)
	must(f, err)
	f.Add(closed.AppendKey(nil))
	f.Add(make([]byte, keySize))
	must(f, closed.Close())
	f.Fuzz(func(t *testing.T, key []byte) {
		if _, err := e.Import(key); !errors.Is(err, status.ErrAccess) {
			t.Errorf("with no region open, got %v", err)
		}
	})
}
