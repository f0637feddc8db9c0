// Package self is the transport from a worker to itself. Its endpoint receives
// what it sends, and reaches the regions of its own domain with the CPU.
package self

import (
	"context"
	"sync"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/internal/direct"
)

// Component is the "self" transport.
type Component struct{}

// Name returns "self".
func (Component) Name() string { return "self" }

// Open returns one domain. It works everywhere, and no setting affects it.
func (Component) Open(uct.Config) ([]uct.Domain, error) {
	return []uct.Domain{new(domain)}, nil
}

type domain struct {
	regions direct.Table[region]
}

var copyCost = sync.OnceValue(func() uct.Cost {
	return direct.Measure(func(dst, src []byte) { _ = copyGuarded(dst, src) }) // the heap does not fault
})

func (*domain) Attr() uct.Attr {
	cost := copyCost()
	return uct.Attr{
		Caps:     uct.CapMessages | uct.CapPut | uct.CapGet | uct.CapAtomic32 | uct.CapAtomic64 | uct.CapSyncTransfer,
		Reach:    uct.Process,
		MaxShort: maxPayload, MaxBuffered: maxPayload, MaxZeroCopy: maxPayload,
		MaxTransfer: direct.MaxTransfer,
		MaxKey:      keySize,
		Registers:   []memory.Type{memory.Host},
		Allocates:   []memory.Type{memory.Host},
		// A message is copied into the queue and out of it.
		Message:  uct.Cost{Overhead: cost.Overhead, PerByte: 2 * cost.PerByte},
		Transfer: cost,
	}
}

func (*domain) Devices() []uct.Device { return []uct.Device{{Name: "memory"}} }

func (d *domain) Open(loop *uct.Loop) (uct.Interface, error) { return &iface{d, loop}, nil }

func (*domain) Close() error { return nil }

type iface struct {
	domain *domain
	loop   *uct.Loop
}

func (i *iface) Connect(context.Context, *uct.Channel) (uct.Endpoint, error) {
	return &endpoint{iface: i}, nil
}

func (*iface) Close() error { return nil }

// copyGuarded copies src to dst, which is as long, with a guard only where one is needed.
func copyGuarded(dst, src []byte) error {
	if len(src) == 0 || memory.InHeapRange(dst) && memory.InHeapRange(src) {
		copy(dst, src)
		return nil
	}
	return memory.Copy(dst, src)
}
