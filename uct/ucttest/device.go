package ucttest

import (
	"context"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/gocx-project/gocx/ucs/leaktest"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/uct"
)

// RunOnDevice is [Run] for a transport that copies device memory, or puts and gets
// on it. The accelerator, which may be the component itself, supplies that memory.
func RunOnDevice(t *testing.T, component, accelerator uct.Component, sockets ...Socket) {
	t.Helper()
	attr := queryAttr(t, component)
	if attr.Caps.Has(uct.CapCopy) {
		IPv4.Pair(t) // starts Go's netpoller
		for _, kind := range attr.Copies {
			t.Run(kind.String(), func(t *testing.T) { runCopyChecks(t, component, accelerator, kind) })
		}
		return
	}
	Run(t, component, sockets...)
	for _, kind := range attr.Registers {
		for _, c := range deviceChecks {
			if !kind.OnHost() && attr.Caps.Has(c.needs) {
				t.Run(kind.String()+"/"+c.name, func(t *testing.T) {
					leaktest.CheckIncludingDriver(t)
					d := newDevice(t, accelerator, kind)
					c.run(newPair(t, component, IPv4), d)
				})
			}
		}
	}
}

// expectNoDriverAllocations excuses the race detector, under which a binding's sync.Pool drops what it is given.
func (p *pair) expectNoDriverAllocations(what string, f func()) {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		f()
		return
	}
	p.expectNoAllocations(what, f)
}

// A device gives a check memory of one type, and reads and writes it behind the back of the transport under test.
type device struct {
	t    *testing.T
	kind memory.Type
	uct.Accelerator
	side   *side
	copier uct.Copier
}

func newDevice(t *testing.T, accelerator uct.Component, kind memory.Type) *device {
	s := newSide(t, accelerator)
	return &device{t, kind, s.domain.(uct.Accelerator), s, s.iface.(uct.Copier)}
}

// allocateWith returns new memory with these contents, which lasts until the check ends.
func (d *device) allocateWith(contents []byte) memory.Span {
	span, free, err := d.AllocateOn(d.kind, 0, len(contents))
	must(d.t, err)
	d.side.closers = append(d.side.closers, free)
	d.write(span, contents)
	return span
}

func (d *device) write(span memory.Span, data []byte) { d.copy(span, memory.HostSpan(data)) }

func (d *device) read(span memory.Span) []byte {
	data := make([]byte, span.Len())
	d.copy(memory.HostSpan(data), span)
	return data
}

func (d *device) copy(dst, src memory.Span) {
	ctx, stop := context.WithTimeout(context.Background(), checkTimeout)
	defer stop()
	c := &completion{side: d.side}
	c.try(func(done uct.Completion) error { return d.copier.Copy(dst, src, done) })
	d.side.calling = true
	must(d.t, d.side.loop.Until(ctx, new(poll.Spinner), c.isDone))
	d.side.calling = false
	must(d.t, c.err)
}
