// Package stream is an endpoint's byte stream, one in each direction, with its
// own flow control. Methods need the worker's lock.
package stream

import (
	"bytes"
	"fmt"

	"github.com/gocx-project/gocx/ucp/internal/credit"
	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/proto"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/transfer"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/debug/statseg"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/ucs/status"
)

// An Engine is the streams of one worker.
type Engine struct {
	transfers *transfer.Engine
	// partial has the peers whose first read has some bytes but not all. It completes after this poll, which may bring more.
	partial pool.Queue[*Peer]
	reads   pool.List[*read]
}

// Init comes before any other call.
func (e *Engine) Init(transfers *transfer.Engine) { e.transfers = transfers }

// Progress completes the partial reads, and returns their number.
func (e *Engine) Progress() (work int) {
	for p := range e.partial.All() {
		p.completePartialRead()
		work++
	}
	return work
}

// Trim frees the memory that was not needed since the previous call.
func (e *Engine) Trim() { e.reads.Trim() }

// A Peer is the stream of one endpoint.
type Peer struct {
	conn      *lane.Conn
	engine    *Engine
	transfers *transfer.Peer

	credit      credit.Window
	writeClosed bool

	reads         pool.Queue[*read]
	buffered      bytes.Buffer // arrived before a read; empty while one waits, unless for its buffer's device stream
	creditReturn  credit.Account
	pendingAtTrim int
	receivedEnd   bool
	partialLink   pool.Link[*Peer]
}

// Init follows that of transfers. It needs no lock.
func (p *Peer) Init(engine *Engine, transfers *transfer.Peer) {
	p.engine, p.transfers, p.conn = engine, transfers, transfers.Conn()
	p.credit = credit.NewWindow(transfer.GetPeerCredit(p.conn))
	p.creditReturn = credit.NewAccount(engine.transfers.Settings.EagerCredit)
	p.partialLink.Value = p
	// Any record that fits the lane may take the fast path, as that of an active message does.
	transfers.Register(wire.ClassStream, transfer.Class{FastOperation: proto.AMSend, HasFastPath: true, ByteCredit: &p.credit, Aborter: p})
}

var writePolicy = transfer.SendPolicy{Class: wire.ClassStream, Operation: proto.StreamWrite, ReportsPartialLength: true, ErrorOp: "write", SnapshotOp: "write"}

var errWriteClosed = fmt.Errorf("stream %w for writing", status.ErrClosed)

// TryWriteFast writes data as one record if that completes the write, and reports whether it did.
func (p *Peer) TryWriteFast(data []byte) bool {
	conn := p.conn
	if !conn.FitsFastPath(wire.ClassStream, len(data)) || !p.credit.Covers(len(data)) || p.writeClosed || conn.Messages.Send(wire.Stream, 0, data) != nil {
		return false
	}
	p.credit.Debit(len(data))
	conn.Stats.Traffic.SentBytes += uint64(len(data))
	return true
}

// StartWrite starts a write that TryWriteFast has not finished.
func (p *Peer) StartWrite(r *request.Request, buffer datatype.Buffer) { p.startSend(r, 0, buffer) }

// StartCloseWrite ends this direction after the earlier writes.
func (p *Peer) StartCloseWrite(r *request.Request) { p.startSend(r, wire.StreamEnd, datatype.Buffer{}) }

func (p *Peer) startSend(r *request.Request, label uint64, buffer datatype.Buffer) {
	if p.writeClosed {
		p.engine.transfers.Requests.Reject(r, writePolicy.ErrorOp, p.conn, errWriteClosed)
	} else if s := p.transfers.NewSend(r, &writePolicy, label, buffer); s != nil {
		p.writeClosed = label == wire.StreamEnd
		s.Start()
	}
}

// OnSendAborted implements transfer.Aborter. An end that was never sent leaves the stream open for writing.
func (p *Peer) OnSendAborted(label uint64) {
	if label == wire.StreamEnd {
		p.writeClosed = false
	}
}

// OnCredit takes a StreamCredit record.
func (p *Peer) OnCredit(bytes uint64) error {
	if !p.credit.Restore(bytes) {
		return wire.NewProtocolError("stream credit that was never spent: bytes=%d", bytes)
	}
	p.transfers.OnCreditReceived(wire.ClassStream)
	return nil
}

// BeginClose fails the reads, and drops the bytes that nobody has read.
func (p *Peer) BeginClose() {
	p.Fail()
	p.releaseBytes(p.buffered.Len())
	p.buffered = bytes.Buffer{}
}

// Trim frees the buffer of a stream that has not been read since the previous call.
func (p *Peer) Trim() {
	if p.buffered.Len() == 0 && p.creditReturn.Pending() == p.pendingAtTrim {
		p.buffered = bytes.Buffer{}
	}
	p.pendingAtTrim = p.creditReturn.Pending()
}

// UnreadBytes returns what has arrived and nobody has read.
func (p *Peer) UnreadBytes() int { return p.buffered.Len() }

// Snapshot describes the stream's buffer and credit.
func (p *Peer) Snapshot(entry *statseg.Peer) {
	entry.UnreadBytes = p.buffered.Len()
	entry.StreamCredit = p.credit.Available()
}
