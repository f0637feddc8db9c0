package ucttest

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// A message is in its sender's txQueue until it is committed, after which it arrives whatever the
// sender does, and in its receiver's rxQueue until it is consumed. Either may come first, unless
// NetworkConfig.Holds is set.
type message struct {
	id           uint8
	header       uint64
	data         []byte
	fragmentable bool
	delivered    int // the receiver's

	// A zero-copy payload is read when the message is committed or arrives.
	source     []byte
	region     *region
	done       uct.Completion
	recallable bool // done is that of a send or Push, not of a Flush

	commitsAt int // by the sender's clock
	arrivesAt int // by the receiver's, once it is in flight

	inFlight, committed, consumed bool
}

// poison fills memory that nobody may rely on.
func poison(b []byte) {
	for len(b) > 0 {
		b = b[copy(b, poisoned):]
	}
}

var poisoned = bytes.Repeat([]byte{0xdb}, 4<<10)

func (e *endpoint) newMessage(size, limit int) (*message, error) {
	if !e.attr.Caps.Has(uct.CapMessages) {
		return nil, fmt.Errorf("%w: %s carries no messages", status.ErrUnsupported, e.name)
	}
	if err := uct.CheckLength(size, limit); err != nil {
		return nil, err
	}
	if err := e.admit(max(len(e.peer.rxQueue), len(e.txQueue))); err != nil {
		return nil, err
	}
	m := e.network.freeMessages.Take()
	*m = message{data: slices.Grow(m.data[:0], size)[:size]}
	return m, nil
}

func (e *endpoint) Send(id uint8, header uint64, payload []byte) error {
	e.enter()
	defer e.network.mu.Unlock()
	m, err := e.newMessage(len(payload), e.attr.MaxShort)
	if err != nil {
		return err
	}
	if err := memory.Copy(m.data, payload); err != nil {
		return err
	}
	e.post(m, id, header)
	return nil
}

func (e *endpoint) Reserve(size int) ([]byte, error) {
	e.enter()
	defer e.network.mu.Unlock()
	m, err := e.newMessage(size, e.attr.MaxBuffered)
	if err != nil {
		return nil, err
	}
	e.reserved = m
	poison(m.data)
	return m.data[:size:size], nil
}

func (e *endpoint) Commit(id uint8, header uint64) {
	m := e.reserved
	if m == nil {
		panic("ucttest: Commit without a Reserve just before it")
	}
	e.enter()
	defer e.network.mu.Unlock()
	e.post(m, id, header)
}

func (e *endpoint) SendZeroCopy(id uint8, header uint64, payload []byte, localRegion uct.Region, done uct.Completion) error {
	e.enter()
	defer e.network.mu.Unlock()
	m, err := e.newMessage(len(payload), e.attr.MaxZeroCopy)
	if err != nil {
		return err
	}
	if m.region, m.source, err = e.local(memory.HostSpan(payload), localRegion); err != nil {
		return err
	}
	if err := memory.CheckReadable(payload); err != nil {
		return err
	}
	m.fragmentable = true
	m.done = done
	m.recallable = true
	e.post(m, id, header)
	return uct.ErrPending
}

func (e *endpoint) post(m *message, id uint8, header uint64) {
	m.id, m.header = id, header
	m.commitsAt = e.clock + e.delay()
	e.txQueue = append(e.txQueue, m)
	if e.failure != nil { // since Reserve
		return
	}
	e.peer.rxQueue = append(e.peer.rxQueue, m)
	if !e.network.config.Holds {
		e.transmit(m)
	}
}

func (e *endpoint) transmit(m *message) {
	m.inFlight, m.arrivesAt = true, e.peer.clock+e.delay()
	e.peer.loopSource.wake()
}

func (e *endpoint) Push(done uct.Completion) error {
	e.enter()
	defer e.network.mu.Unlock()
	if !e.network.config.Holds || len(e.txQueue) == 0 {
		return nil
	}
	if done != nil {
		e.afterTxQueue(done, true)
	}
	return uct.ErrPending
}

func (e *endpoint) Recall(done uct.Completion) bool {
	e.enter()
	defer e.network.mu.Unlock()
	queued := func(m *message) bool { return m.recallable && m.done == done }
	finished := func(o outcome) bool { return o.recallable && o.done == done }
	if !e.attr.Caps.Has(uct.CapRecall) {
		return !slices.ContainsFunc(e.txQueue, queued) && !slices.ContainsFunc(e.finished, finished)
	}
	for _, m := range e.txQueue {
		if queued(m) {
			e.readPayload(m)
			m.done = nil
		}
	}
	for i, o := range e.finished {
		if finished(o) {
			e.finished[i].done = nil
		}
	}
	return true
}

// afterTxQueue has done complete when all messages so far are committed.
func (e *endpoint) afterTxQueue(done uct.Completion, recallable bool) {
	m := e.network.freeMessages.Take()
	*m = message{data: m.data[:0], done: done, recallable: recallable, inFlight: true, consumed: true}
	e.txQueue = append(e.txQueue, m)
}

func (e *endpoint) advanceTxQueue() {
	for len(e.txQueue) > 0 && e.failure == nil && e.txQueue[0].commitsAt <= e.clock && e.readPayload(e.txQueue[0]) {
		m := e.txQueue[0]
		e.txQueue = slices.Delete(e.txQueue, 0, 1)
		m.committed = true
		if !m.inFlight {
			e.transmit(m)
		}
		e.finish(outcome{m.done, nil, m.recallable})
		e.network.retire(m)
	}
}

// readPayload reads a zero-copy payload. If it cannot, the link fails, as one with hardware does.
func (e *endpoint) readPayload(m *message) bool {
	if m.source == nil {
		return true
	}
	err := m.region.checkOpen()
	if err == nil {
		err = memory.Copy(m.data, m.source)
	}
	if err != nil {
		e.failLink(err)
		e.peer.failLink(err)
		return false
	}
	m.source = nil
	m.region = nil
	return true
}

func (n *Network) retire(m *message) {
	if m.committed && m.consumed {
		m.done = nil
		n.freeMessages.Release(m)
	}
}

// deliver passes on a message or a fragment of one, and reports whether to try another.
func (e *endpoint) deliver() (more bool) {
	m := e.arrived()
	if m == nil {
		return false
	}
	fragment := m.data[m.delivered:]
	payload := fragment
	if m.fragmentable && len(fragment) > 0 {
		payload = e.nextFragment(m, fragment)
		fragment = fragment[:len(payload)]
	}
	m.delivered += len(fragment)
	more = e.receiver.Receive(m.id, m.header, slices.Clip(payload))
	poison(fragment)
	if m.delivered < len(m.data) {
		return more && e.random.IntN(2) == 0
	}
	e.consume(m)
	return more
}

func (e *endpoint) arrived() *message {
	e.network.mu.Lock()
	defer e.network.mu.Unlock()
	if len(e.rxQueue) == 0 {
		return nil
	}
	if m := e.rxQueue[0]; m.inFlight && m.arrivesAt <= e.clock && e.readPayload(m) {
		return m
	}
	return nil
}

// nextFragment returns a leading part of rest, at random in the destination that the receiver names.
func (e *endpoint) nextFragment(m *message, rest []byte) []byte {
	fragment := rest
	if e.random.IntN(3) > 0 {
		fragment = rest[:1+e.random.IntN(len(rest))]
	}
	if e.random.IntN(2) == 0 {
		return fragment
	}
	destination := e.receiver.Place(m.id, m.header, len(rest))
	destination = destination[:min(len(destination), len(fragment))]
	if len(destination) == 0 || memory.Copy(destination, fragment) != nil { // the receiver's own copy will fail too
		return fragment
	}
	return destination
}

func (e *endpoint) consume(m *message) {
	e.network.mu.Lock()
	defer e.network.mu.Unlock()
	if len(e.rxQueue) == 0 || e.rxQueue[0] != m { // the link failed meanwhile
		return
	}
	e.rxQueue = slices.Delete(e.rxQueue, 0, 1)
	m.consumed = true
	e.network.retire(m)
	if peer := e.peer; peer.blocked {
		peer.blocked = false
		peer.retry = true
		peer.loopSource.wake()
	}
}
