package rc

import (
	"encoding/binary"
	"errors"
	"math/bits"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
)

// Verbs is the driver that posts and polls through libibverbs.
type Verbs struct{}

// Supports takes every device.
func (Verbs) Supports(*verbs.Context) error { return nil }

// Overhead allows for the foreign calls that post and poll.
func (Verbs) Overhead() float64 { return 100 }

// Open implements [Driver].
func (Verbs) Open(setup *Setup) (Queues, error) {
	cq, err := setup.Context.CreateCQ(setup.Completions, setup.Channel)
	if err != nil {
		return nil, err
	}
	srq, err := setup.PD.CreateSRQ(setup.Receives)
	if err != nil {
		return nil, errors.Join(err, cq.Close())
	}
	q := &verbsQueues{setup: setup, cq: cq, srq: srq, receives: make([]verbsReceive, setup.Receives)}
	for slot := range q.receives {
		r := &q.receives[slot]
		r.buffer = bufferOf(setup.Slot(uint16(slot)), setup.LKey)
		r.wr = verbs.RecvWR{ID: receiveID | uint64(slot), SGE: &r.buffer, NumSGE: 1}
	}
	return q, nil
}

// receiveID marks a receive, which a failed completion's opcode does not.
const receiveID = 1 << 16

func bufferOf(b []byte, lkey uint32) Buffer {
	return Buffer{Address: memory.HostSpan(b).Address(), Length: uint32(len(b)), LKey: lkey}
}

type verbsReceive struct {
	wr     verbs.RecvWR
	buffer Buffer
}

type verbsQueues struct {
	setup    *Setup
	cq       *verbs.CQ
	srq      *verbs.SRQ
	receives []verbsReceive
	polled   [pollBatch]verbs.WC
}

func (q *verbsQueues) NewSender() (Sender, error) {
	qp, inline, err := q.setup.CreateQP(q.setup.PD, q.cq, q.srq)
	if err != nil {
		return nil, err
	}
	s := &verbsSender{qp: qp, inline: inline}
	s.wr.SGE = &s.buffer
	return s, nil
}

func (q *verbsQueues) Receive(slots []uint16) error {
	var list *verbs.RecvWR
	for _, slot := range slots {
		wr := &q.receives[slot].wr
		wr.Next = list
		list = wr
	}
	return q.srq.Post(list)
}

func (q *verbsQueues) Poll(into []Completion) (int, error) {
	n, err := q.cq.Poll(q.polled[:min(len(into), pollBatch)])
	for i := range n {
		wc := &q.polled[i]
		into[i] = Completion{
			QP: wc.QP, Status: wc.Status, Vendor: wc.Vendor, Imm: bits.ReverseBytes32(wc.Imm), Length: wc.Length,
			ID: uint16(wc.ID), IsReceive: wc.ID&receiveID != 0,
		}
	}
	return n, err
}

func (q *verbsQueues) Arm() error { return q.cq.Arm() }

func (*verbsQueues) Notified() {}

func (q *verbsQueues) Close() error { return errors.Join(q.srq.Close(), q.cq.Close()) }

type verbsSender struct {
	qp     *verbs.QP
	inline int
	wr     verbs.SendWR
	buffer Buffer
	staged [MaxInline]byte
}

func (s *verbsSender) QP() *verbs.QP { return s.qp }
func (s *verbsSender) Inline() int   { return s.inline }
func (s *verbsSender) Close() error  { return s.qp.Close() }

func (s *verbsSender) post(w Work, op verbs.Opcode, flags uint32, local Buffer) error {
	if w.Signal {
		flags |= verbs.SendSignaled
	}
	// Some devices read a length of 0 as 2 GiB.
	s.wr.ID = uint64(w.ID)
	s.wr.Opcode = op
	s.wr.Flags = flags
	s.wr.NumSGE = int32(min(local.Length, 1))
	s.buffer = local
	return s.qp.Post(&s.wr)
}

func (s *verbsSender) SendInline(w Work, imm uint32, header uint64, payload []byte) error {
	binary.LittleEndian.PutUint64(s.staged[:], header)
	length := headerSize + copy(s.staged[headerSize:], payload)
	s.wr.Imm = bits.ReverseBytes32(imm)
	return s.post(w, verbs.OpSendImm, verbs.SendInline, bufferOf(s.staged[:length], 0))
}

func (s *verbsSender) Send(w Work, imm uint32, from Buffer) error {
	s.wr.Imm = bits.ReverseBytes32(imm)
	return s.post(w, verbs.OpSendImm, 0, from)
}

func (s *verbsSender) setTarget(t Target) {
	s.wr.RemoteAddress = t.Address
	s.wr.KeyOrOperand = uint64(t.RKey)
}

func (s *verbsSender) WriteInline(w Work, from []byte, to Target) error {
	s.setTarget(to)
	return s.post(w, verbs.OpWrite, verbs.SendInline, bufferOf(s.staged[:copy(s.staged[:], from)], 0))
}

func (s *verbsSender) Write(w Work, from Buffer, to Target) error {
	s.setTarget(to)
	return s.post(w, verbs.OpWrite, 0, from)
}

func (s *verbsSender) Read(w Work, into Buffer, from Target) error {
	s.setTarget(from)
	return s.post(w, verbs.OpRead, 0, into)
}

func (s *verbsSender) FetchAdd(w Work, old Buffer, at Target, operand uint64) error {
	s.wr.RemoteAddress = at.Address
	s.wr.AtomicKey = at.RKey
	s.wr.KeyOrOperand = operand
	s.wr.Swap = 0
	return s.post(w, verbs.OpFetchAdd, 0, old)
}

func (s *verbsSender) CompareSwap(w Work, old Buffer, at Target, compare, swap uint64) error {
	s.wr.RemoteAddress = at.Address
	s.wr.AtomicKey = at.RKey
	s.wr.KeyOrOperand = compare
	s.wr.Swap = swap
	return s.post(w, verbs.OpCompareSwap, 0, old)
}
