// Package cma is the transport that has the kernel copy between two processes
// of one user, with process_vm_readv and process_vm_writev (cross-memory
// attach). It puts and gets on registered host memory, and has no messages.
package cma

import (
	"errors"
	"os"
	"sync"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/internal/direct"
)

// Component is the "cma" transport.
type Component struct{}

// Name returns "cma".
func (Component) Name() string { return "cma" }

// Open returns one domain, if the settings and the kernel allow the copy.
// Whether a given peer can be reached shows only when connecting to it.
func (Component) Open(config uct.Config) ([]uct.Domain, error) {
	if config.NoDirect {
		return nil, direct.ErrDisabled
	}
	if err := newLoopback().copy(make([]byte, 1), make([]byte, 1)); err != nil {
		var unusable *uct.UnusableError
		if !errors.As(err, &unusable) {
			unusable = &uct.UnusableError{Cause: err, Remedy: seccompRemedy}
		}
		return nil, unusable
	}
	return []uct.Domain{domain{costs: measureCosts()}}, nil
}

type domain struct {
	uct.NoMemory
	costs
}

func (d domain) Attr() uct.Attr {
	return uct.Attr{
		Caps:         uct.CapPut | uct.CapGet | uct.CapLatePut | uct.CapSyncTransfer,
		Reach:        uct.Host,
		MaxTransfer:  direct.MaxTransfer,
		MaxKey:       keySize,
		Registers:    []memory.Type{memory.Host},
		Transfer:     d.transfer,
		Registration: d.registration,
	}
}

func (domain) Devices() []uct.Device { return []uct.Device{{Name: "memory"}} }

func (domain) Open(*uct.Loop) (uct.Interface, error) { return iface{}, nil }

func (domain) Close() error { return nil }

type costs struct{ transfer, registration uct.Cost }

var measureCosts = sync.OnceValue(func() costs {
	self := newLoopback()
	return costs{
		// Open has just shown that this works.
		transfer: direct.Measure(func(dst, src []byte) { _ = self.copy(dst, src) }),
		registration: uct.Cost{Overhead: direct.Overhead(func() {
			_ = register(memory.Span{}, 0).Close()
		})},
	}
})

// A loopback reads this process's memory as a peer would.
type loopback struct{ remote }

func newLoopback() *loopback { return &loopback{remote{endpoint: &endpoint{pid: os.Getpid()}}} }

func (l *loopback) copy(dst, src []byte) error {
	r := register(memory.HostSpan(src), uct.RemoteRead)
	l.key = r.key
	return errors.Join(l.Get(memory.HostSpan(dst), nil, 0, nil), r.Close())
}
