package cudaipc

import (
	"fmt"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/cuda"
	"github.com/gocx-project/gocx/uct/cuda/internal/engine"
	"github.com/gocx-project/gocx/uct/internal/direct"
)

// A remote references no mapping, so a key that is left open keeps none of its owner's memory.
type remote struct {
	endpoint *endpoint
	key      key
	regionInfo
}

var _ uct.VectorRemote = (*remote)(nil)

func (r *remote) Len() int     { return int(r.length) }
func (*remote) Mapped() []byte { return nil }

func (r *remote) Err() error {
	if e := r.endpoint; !e.closed && !e.peerRegions.isValid(r.key) {
		return direct.ErrRevoked
	}
	return nil
}

func (r *remote) Close() error {
	r.endpoint.freeRemotes.Release(r)
	return nil
}

func (*remote) Atomic(uct.Atomic, int, *uint64, uct.Completion) error {
	return fmt.Errorf("%w: cuda_ipc has no atomics", status.ErrUnsupported)
}

func (r *remote) Put(local memory.Span, _ uct.Region, offset int, done uct.Completion) error {
	return r.transfer(uct.RemoteWrite, local, offset, done)
}

func (r *remote) Get(local memory.Span, _ uct.Region, offset int, done uct.Completion) error {
	return r.transfer(uct.RemoteRead, local, offset, done)
}

func (r *remote) transfer(access uct.Access, local memory.Span, offset int, done uct.Completion) error {
	if err := uct.CheckLength(local.Len(), attr.MaxTransfer); err != nil {
		return err
	}
	if err := r.checkAccess(access, offset, local.Len()); err != nil {
		return err
	}
	if err := checkLocal(access, local); err != nil || local.Len() == 0 {
		return err
	}
	c := engine.Copy{Device: local.Device(), Done: done, Key: r, Revalidate: access == uct.RemoteRead}
	if local.Type().OnHost() {
		c.Device = r.endpoint.findDevice(r.export.gpu)
	}
	whole, err := r.acquireSpan(&c)
	if err != nil {
		return err
	}
	c.Dst, c.Src = local, whole.Slice(offset, local.Len())
	c.ValidatedAddress = c.Src.Address()
	if access == uct.RemoteWrite {
		c.Dst, c.Src = c.Src, c.Dst
	}
	return releaseUnlessPending(&c, r.endpoint.queue.Start(c))
}

// GetVector implements [uct.VectorRemote]. The queue checks the segments.
func (r *remote) GetVector(local memory.Span, segments []uct.Segment, done uct.Completion) error {
	if kind := local.Type(); kind != cuda.Memory && kind != cuda.Managed {
		return fmt.Errorf("%w: a vector get into %s memory; it must be GPU memory", status.ErrUnsupported, kind)
	}
	if err := r.checkAccess(uct.RemoteRead, 0, r.Len()); err != nil {
		return err
	}
	if r.Len() == 0 { // it has no export to map
		return fmt.Errorf("%w: a vector get from an empty region", status.ErrAccess)
	}
	c := engine.Copy{Dst: local, Device: local.Device(), Done: done, Key: r, Revalidate: true}
	var err error
	if c.Src, err = r.acquireSpan(&c); err != nil {
		return err
	}
	c.ValidatedAddress = c.Src.Address()
	return releaseUnlessPending(&c, r.endpoint.queue.StartVector(c, segments))
}

// acquireSpan returns the region as c.Device addresses it, and sets c.Reference to keep that valid.
func (r *remote) acquireSpan(c *engine.Copy) (memory.Span, error) {
	e := r.endpoint
	address := r.address
	if e.peer == nil { // a process cannot open its own handles
		c.Reference = e.peerRegions[r.key.index].acquire()
	} else {
		m, err := e.acquireMapping(&r.export, c.Device)
		if err != nil {
			return memory.Span{}, err
		}
		c.Reference = m
		address += uint64(m.view.base) - r.export.base
	}
	return memory.SpanAt(cuda.Memory, c.Device, address, r.Len()), nil
}

func releaseUnlessPending(c *engine.Copy, err error) error {
	if err != uct.ErrPending { //nolint:errorlint // never wrapped
		c.Reference.Release()
	}
	return err
}

func (r *remote) checkAccess(access uct.Access, offset, length int) error {
	if r.endpoint.closed {
		return status.ErrClosed
	}
	if err := uct.CheckAccess(uct.Access(r.access), access, r.Len(), offset, length); err != nil {
		return err
	}
	return r.Err()
}

// checkLocal probes host memory, since a fault inside the driver would end the process.
func checkLocal(access uct.Access, local memory.Span) error {
	switch kind := local.Type(); {
	case kind == memory.Host && access == uct.RemoteRead:
		return memory.CheckWritable(local.Bytes())
	case kind == memory.Host:
		return memory.CheckReadable(local.Bytes())
	case kind != memory.Pinned && kind != cuda.Memory && kind != cuda.Managed:
		return direct.CheckHost(kind)
	}
	return nil
}
