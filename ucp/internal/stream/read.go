package stream

import (
	"errors"
	"io"

	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/stats"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/debug/statseg"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/ucs/status"
)

type read struct {
	link     pool.Link[*read]
	peer     *Peer
	request  *request.Request
	received int
	waitAll  bool
}

// StartRead starts a read. With waitAll it completes only once the buffer is full.
func (p *Peer) StartRead(r *request.Request, buffer datatype.Buffer, waitAll bool) {
	transfers := p.engine.transfers
	err := transfers.Staging.Attach(r, buffer)
	if p.conn.IsClosedLocally() {
		err = lane.ErrClosed
	}
	if err != nil {
		transfers.Requests.Reject(r, "read", p.conn, err)
		return
	}
	started := pool.New(&p.engine.reads)
	started.link.Value, started.peer = started, p
	started.request, started.waitAll = r, waitAll
	r.Begin(started)
	p.reads.Push(&started.link)
	if buffer.Len() == 0 {
		started.complete(nil)
	}
	p.drainBuffer()
}

// HasReads reports whether a read waits.
func (p *Peer) HasReads() bool { return !p.reads.Empty() }

// drainBuffer gives the reads what arrived before them, and the stream's end if that did too.
func (p *Peer) drainBuffer() {
	if p.buffered.Len() > 0 {
		p.buffered.Next(p.fillReads(p.buffered.Bytes()))
		p.completePartialRead()
	}
	if p.receivedEnd || p.conn.State() == lane.TornDown {
		p.Fail()
	}
}

// TryReceiveFast takes the ordinary Stream record, which is just what a plain read waits for. It reports whether it did.
func (p *Peer) TryReceiveFast(data []byte) bool {
	if p.reads.Empty() {
		return false
	}
	first := p.reads.First()
	r := first.request
	dst := r.Buffer.Data()
	if first.received != 0 || len(dst) != len(data) || !r.Buffer.IsPlain() || r.NeedsNotification() || !memory.InHeapRange(dst) {
		return false
	}
	datatype.CopyShort(dst, data)
	first.link.Remove()
	p.engine.reads.Put(first)
	r.ForgetOperation()
	r.SetSuccess(request.Info{Length: len(data), Conn: p.conn})
	r.CompleteFast()
	p.releaseBytes(len(data))
	return true
}

// fillReads gives data to the waiting reads, and returns how much they took.
func (p *Peer) fillReads(data []byte) (taken int) {
	for taken < len(data) && !p.reads.Empty() && !p.reads.First().request.IsBlocked() {
		first := p.reads.First()
		buffer := first.request.Buffer
		fragment := data[taken:][:min(len(data)-taken, buffer.Len()-first.received)]
		if err := buffer.Unpack(first.received, fragment); err != nil { // the bytes stay for the next read
			first.fail(err)
			continue
		}
		taken += len(fragment)
		first.received += len(fragment)
		if first.received == buffer.Len() {
			first.complete(nil)
		}
	}
	p.releaseBytes(taken)
	return taken
}

// releaseBytes says that bytes no longer occupy this side.
func (p *Peer) releaseBytes(count int) {
	p.conn.Stats.Traffic.ReceivedBytes += uint64(count)
	p.creditReturn.Add(count)
	if p.creditReturn.IsDue() && !p.conn.HasSentFIN() {
		p.conn.SendControl(wire.StreamCredit, p.creditReturn.Take(), 0)
	}
}

// OnData takes a Stream record.
func (p *Peer) OnData(header uint64, data []byte) error {
	transfers := p.engine.transfers
	if p.receivedEnd || p.buffered.Len()+len(data) > transfers.Settings.EagerCredit {
		return wire.NewProtocolError("stream data beyond its end or its credit: length=%d", uint64(len(data)))
	}
	if p.conn.IsClosedLocally() {
		p.releaseBytes(len(data)) // or a peer that closes too could not finish its writes
		return nil
	}
	if rest := data[p.fillReads(data):]; len(rest) > 0 {
		p.buffered.Write(rest)
	}
	p.receivedEnd = header == wire.StreamEnd
	if p.receivedEnd {
		p.Fail()
	} else if p.hasPartialRead() && !p.partialLink.Queued() {
		p.engine.partial.Push(&p.partialLink)
		transfers.Lanes.Sched.Defer()
	}
	return nil
}

// Place returns where a transport may write the payload of the next Stream record, or nil.
func (p *Peer) Place() []byte {
	if p.reads.Empty() {
		return nil
	}
	first := p.reads.First()
	return p.engine.transfers.Requests.Place(first.request, first.received, first.request.Buffer.Len())
}

func (p *Peer) hasPartialRead() bool {
	return !p.reads.Empty() && p.reads.First().received > 0 && !p.reads.First().waitAll
}

func (p *Peer) completePartialRead() {
	p.partialLink.Remove()
	if p.hasPartialRead() {
		p.reads.First().complete(nil)
	}
}

// Fail ends the waiting reads, for which nothing more will arrive. Buffered bytes stay, to be read.
func (p *Peer) Fail() {
	p.completePartialRead()
	conn := p.conn
	if p.buffered.Len() > 0 && !conn.IsClosedLocally() {
		return
	}
	for r := range p.reads.All() {
		switch {
		case conn.IsClosedLocally() || !p.receivedEnd && !errors.Is(conn.Err(), status.ErrPeerClosed):
			r.fail(conn.CheckUsable())
		case r.received > 0:
			r.complete(io.ErrUnexpectedEOF)
		default:
			r.complete(io.EOF)
		}
	}
}

func (r *read) fail(err error) { r.complete(lane.WrapError("read", r.peer.conn, err)) }

func (r *read) complete(err error) {
	p, owner, received := r.peer, r.request, r.received
	r.link.Remove()
	r.peer, r.request, r.received = nil, nil, 0
	p.engine.reads.Put(r)
	p.engine.transfers.Requests.Complete(owner, request.Info{Length: received, Conn: p.conn}, err)
}

// IsCommitted implements request.Operation.
func (*read) IsCommitted() bool { return false }

// Cancel implements request.Operation.
func (r *read) Cancel(cause error) {
	p := r.peer
	r.fail(cause)
	p.drainBuffer() // it may have held up others
}

// Resume implements request.Resumer.
func (r *read) Resume() { r.peer.drainBuffer() }

// SnapshotReads lists the waiting reads.
func (p *Peer) SnapshotReads(snapshot *stats.Snapshot) {
	for r := range p.reads.All() {
		if !snapshot.Reserve() {
			return
		}
		r.request.AddToSnapshot(snapshot, p.conn, statseg.Request{Op: "read", Length: r.request.Buffer.Len(), TransferredBytes: r.received, WaitReason: stats.WaitStreamData})
	}
}
