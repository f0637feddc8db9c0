package lane

import (
	"cmp"
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/region"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucp/internal/wireup"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
)

// A Lane is one transport's connection to the peer.
type Lane struct {
	Endpoint uct.Endpoint
	Attr     *uct.Attr
	Domain   *region.Domain
	Conn     *Conn
	Name     string
	Family   string
	Device   string
	Index    int // among Conn.Lanes; -1 for an extra rail

	rmaErr   error // why it no longer reaches the peer's memory
	closed   bool
	mappings map[string]*mapping // the peer's allocated regions that stay mapped between messages, by key
}

func (c *Conn) newLane(index int, l wireup.Lane) Lane {
	return Lane{
		Endpoint: l.Endpoint, Attr: &l.Transport.Attr, Domain: c.engine.domains[l.Transport.Interface], Conn: c,
		Name: l.Transport.Name, Family: l.Transport.Family(), Device: l.Device, Index: index,
	}
}

func (c *Conn) initLanes() {
	c.Lanes = make([]Lane, len(c.Link.Lanes))
	for i, l := range c.Link.Lanes {
		c.Lanes[i] = c.newLane(i, l)
		c.byCost = append(c.byCost, &c.Lanes[i])
	}
	slices.SortStableFunc(c.byCost, func(a, b *Lane) int { return cmp.Compare(a.Attr.Transfer.PerByte, b.Attr.Transfer.PerByte) })
	c.Messages = c.MessageLane().Endpoint
	c.coalesces = c.MessageLane().Has(uct.CapHolds)
	c.GetLane = c.SelectLane(func(l *Lane) bool { return l.CanExport(memory.Host) })
	c.MapLane = c.SelectLane(func(l *Lane) bool { return l.Has(uct.CapGet|uct.CapMappable) && l.Domain.HasPortableKeys() })
	if len(c.Link.Rails) > 0 {
		c.Rails = append(c.Rails, c.MessageLane())
	}
	for _, l := range c.Link.Rails {
		c.Rails = append(c.Rails, new(c.newLane(-1, l)))
	}
}

// MessageLane returns the lane that carries messages.
func (c *Conn) MessageLane() *Lane { return &c.Lanes[0] }

// SelectLane returns the cheapest lane for a put or get that accept takes, or nil. It asks in order of cost, and stops at the first.
func (c *Conn) SelectLane(accept func(*Lane) bool) *Lane {
	for _, l := range c.byCost {
		if accept(l) {
			return l
		}
	}
	return nil
}

// Has reports whether the lane has all of the capabilities.
func (l *Lane) Has(capabilities uct.Caps) bool { return l.Attr.Caps.Has(capabilities) }

// CanExport reports whether the peer can get that type of this side's memory through the lane, with a key from an RTS.
func (l *Lane) CanExport(memoryType memory.Type) bool {
	return l.Has(uct.CapGet) && l.Domain.HasPortableKeys() && l.Domain.Registers(memoryType)
}

// AcceptsLocal reports whether the lane's gets and puts take that device memory as their local side.
func (l *Lane) AcceptsLocal(device *datatype.DeviceMemory) bool {
	if l.Has(uct.CapLocalRegion) {
		return l.Domain.Registers(device.Span.Type())
	}
	return slices.ContainsFunc(l.Attr.Registers, device.Accelerator.Copies)
}

// Register returns a memory handle that gives the peer those rights to span. After an error the caller copies the data instead.
func (l *Lane) Register(span memory.Span, access uct.Access) (region.Handle, error) {
	recorder := l.Conn.engine.Stats
	handle, err := l.Domain.Acquire(span, access, recorder.Log)
	if err != nil {
		recorder.Counters.FailedRegistrations.Inc()
		recorder.RecordError("a registration failed, so its data is copied: ", err)
	}
	return handle, err
}

// RegisterLocal returns what the lane needs to use span, which lies in owner unless that is nil, as a
// local buffer. The handle is invalid if the lane needs nothing.
func (l *Lane) RegisterLocal(span memory.Span, owner *region.Region) (region.Handle, error) {
	transportCopies := owner == nil && span.Len() > 0 && span.Len() <= l.Attr.MaxUnregistered && span.Type().OnHost()
	if !l.Has(uct.CapLocalRegion) || transportCopies {
		return region.Handle{}, nil
	}
	if handle := owner.GetHandle(l.Domain); handle.IsValid() {
		return handle, nil
	}
	return l.Register(span, 0)
}

// RMAErr returns why the lane no longer reaches the peer's memory, or nil.
func (l *Lane) RMAErr() error { return l.rmaErr }

// DisableRMA stops the use of the lane for the peer's memory. Its data then goes by messages.
func (l *Lane) DisableRMA(cause error) {
	if l.rmaErr != nil {
		return
	}
	l.rmaErr = cause
	l.Conn.disabledLanes++
	l.Conn.engine.Stats.Log.Info("direct access stopped working, so data goes by messages",
		zap.String("peer", l.Conn.PeerName()), zap.String("transport", l.Name), zap.Error(cause))
}

// DisabledLaneCount returns how many lanes have an RMAErr.
func (c *Conn) DisabledLaneCount() int { return c.disabledLanes }

// RecordStagingFallback counts and logs that device memory is staged through the host because the lane could not take it.
func (l *Lane) RecordStagingFallback(cause error) {
	l.CountStagingFallback(cause)
	l.Domain.LogStagingFallback(l.Conn.engine.Stats.Log, cause)
}

// CountStagingFallback is RecordStagingFallback without the log, for a cause that only the peer knows.
func (l *Lane) CountStagingFallback(cause error) {
	l.Conn.stagingCause = fmt.Errorf("%s: %w", l.Name, cause)
	l.Conn.engine.Stats.Counters.DeviceFallbacks.Inc()
}

// StagingCause returns the cause of the last fallback to staging, or nil.
func (c *Conn) StagingCause() error { return c.stagingCause }

// IsClosed reports whether Close was called.
func (l *Lane) IsClosed() bool { return l.closed }

// Close closes the transport's endpoint, outside a poll. Repeating it does nothing.
func (l *Lane) Close() error {
	if l.closed {
		return nil
	}
	l.closed = true
	return l.Endpoint.Close()
}

func (c *Conn) closeLanes() {
	for i := 1; i < len(c.Rails); i++ {
		_ = c.Rails[i].Close() // the message lane's error is the one that matters
	}
	for i := range c.Lanes {
		if err := c.Lanes[i].Close(); err != nil {
			c.engine.Stats.Log.Warn("closing a lane", zap.String("peer", c.PeerName()), zap.Error(err))
		}
	}
}

// An rmaLaneReceiver is a lane for puts and gets as its transport sees it. It carries no records.
type rmaLaneReceiver Lane

func (r *rmaLaneReceiver) Receive(kind uint8, _ uint64, _ []byte) bool {
	r.Conn.End(wire.NewProtocolError("unexpected record on an RMA lane: kind=%d", uint64(kind)))
	return false
}

func (*rmaLaneReceiver) Place(uint8, uint64, int) []byte { return nil }

// Fail only stops direct access. If the peer is gone the message lane will report
// that, after the messages that are still in it.
func (r *rmaLaneReceiver) Fail(err error) { (*Lane)(r).DisableRMA(err) }
