package rc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
)

// A selfTest sends, writes and reads through the driver, as a lane will. The interface's queues belong
// to the loop's owner, so it has small ones of its own.
type selfTest struct {
	arena        arena
	queues       Queues
	sender       Sender
	direct       bool
	connectionID connectionID
	posted       []operation
	retired      int
	arrived      []Completion
}

// The parts of a self-test's arena. Each fills the longest packet, which finds a switch with a smaller MTU.
const (
	selfTestSlots    = 2
	partOwn          = selfTestSlots + iota - 1 // sent, written, and read by the peer
	partWritten                                 // by the peer
	partRead                                    // from the peer
	selfTestParts                               // how many there are
	selfTestPartSize = 4096

	selfTestImm    = 0x01020304
	selfTestInline = 24
	// The adapter times out much earlier; this is for a driver that sees no completion.
	selfTestTimeout = 3 * time.Second
)

func newSelfTest(d *domain, direct bool) (_ *selfTest, err error) {
	p := &selfTest{direct: direct}
	var access verbs.Access
	if direct {
		access = verbs.RemoteRead | verbs.RemoteWrite
	}
	if p.arena, err = d.newArena(selfTestParts*selfTestPartSize, access); err != nil {
		return nil, err
	}
	p.queues, err = d.driver.Open(&Setup{
		Context: d.context, PD: d.pd, Completions: 16, Depth: 4,
		Buffers: p.arena.bytes[:selfTestSlots*selfTestPartSize], Receives: selfTestSlots, SlotSize: selfTestPartSize, LKey: p.arena.mr.LKey,
	})
	if err != nil {
		return nil, errors.Join(explainResourceError("making queues on "+d.name, err), p.arena.close())
	}
	if err = p.queues.Receive([]uint16{0, 1}); err == nil {
		p.sender, err = p.queues.NewSender()
	}
	if err != nil {
		return nil, errors.Join(explainResourceError("making a queue pair on "+d.name, err), p.queues.Close(), p.arena.close())
	}
	return p, nil
}

func (p *selfTest) close() error {
	return errors.Join(p.sender.Close(), p.queues.Close(), p.arena.close())
}

func (p *selfTest) part(n int) []byte { return p.arena.bytes[n*selfTestPartSize:][:selfTestPartSize] }

func (p *selfTest) buffer(n int) Buffer { return bufferOf(p.part(n), p.arena.mr.LKey) }

func (p *selfTest) target() Target { return Target{p.buffer(0).Address, p.arena.mr.RKey} }

func expandSeed(seed [32]byte) []byte {
	b := make([]byte, selfTestPartSize)
	_, _ = rand.NewChaCha8(seed).Read(b) // never fails
	return b
}

func (p *selfTest) fill(seed [32]byte) { copy(p.part(partOwn), expandSeed(seed)) }

func (p *selfTest) run(ctx context.Context, channel *uct.Channel, peerInfo *queueInfo) error {
	if _, err := channel.Exchange(nil); err != nil { // both are connected
		return err
	}
	if err := p.post(peerInfo.SelfTest); err != nil {
		return explainResourceError("posting to "+p.connectionID.String(), err)
	}
	if err := p.await(ctx, func() bool { return p.retired == len(p.posted) }); err != nil {
		return err
	}
	if _, err := channel.Exchange(nil); err != nil { // neither needs the other's queue pair any more
		return err
	}
	if err := p.await(ctx, func() bool { return len(p.arrived) == selfTestSlots }); err != nil {
		return err
	}
	return p.verify(expandSeed(peerInfo.Seed))
}

// post sends last, since a message's arrival shows that earlier writes have landed.
func (p *selfTest) post(peerTarget Target) (err error) {
	own, s := p.buffer(partOwn), p.sender
	at := func(part int) Target {
		return Target{peerTarget.Address + uint64(part*selfTestPartSize), peerTarget.RKey}
	}
	next := func(kind operationKind, local Buffer, target Target) Work {
		p.posted = append(p.posted, operation{kind: kind, local: local, target: target})
		return Work{ID: uint16(len(p.posted) - 1), Signal: true}
	}
	if p.direct {
		read := p.buffer(partRead)
		err = errors.Join(s.Write(next(opWrite, own, at(partWritten)), own, at(partWritten)), s.Read(next(opRead, read, at(partOwn)), read, at(partOwn)))
	}
	err = errors.Join(err, s.Send(next(opSend, own, Target{}), selfTestImm, own))
	own.Length = selfTestInline
	if s.Inline() < selfTestInline {
		return errors.Join(err, s.Send(next(opSend, own, Target{}), selfTestImm, own))
	}
	short := p.part(partOwn)[:selfTestInline]
	return errors.Join(err, s.SendInline(next(opSend, own, Target{}), selfTestImm, order.Uint64(short), short[headerSize:]))
}

func (p *selfTest) await(ctx context.Context, done func() bool) error {
	polled, deadline := make([]Completion, pollBatch), time.Now().Add(selfTestTimeout)
	for pause := time.Microsecond; !done(); pause = min(2*pause, time.Millisecond) {
		late := time.Now().After(deadline)
		n, err := p.queues.Poll(polled)
		if err != nil {
			return explainResourceError("polling "+p.connectionID.String(), err)
		}
		for _, c := range polled[:n] {
			if err := p.handleCompletion(c); err != nil {
				return err
			}
		}
		switch {
		case n > 0:
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case late:
			return p.newError(fmt.Sprintf("no completion within %v (%s)", selfTestTimeout, &p.connectionID))
		default:
			time.Sleep(pause)
		}
	}
	return nil
}

func (p *selfTest) handleCompletion(c Completion) error {
	o := &operation{kind: opReceive}
	switch {
	case c.IsReceive && c.ID < selfTestSlots && len(p.arrived) < selfTestSlots:
		p.arrived = append(p.arrived, c)
	case !c.IsReceive && int(c.ID) == p.retired && p.retired < len(p.posted):
		o = &p.posted[c.ID]
		p.retired = p.retired + 1
	default:
		return p.newError(fmt.Sprintf("a completion for nothing that was posted: %+v", c))
	}
	if c.Status != verbs.StatusOK {
		return p.newError(p.connectionID.describeFailure(&c, o).text)
	}
	return nil
}

func (p *selfTest) verify(expected []byte) error {
	intact := !p.direct || bytes.Equal(p.part(partWritten), expected) && bytes.Equal(p.part(partRead), expected)
	for i, length := range []uint32{selfTestPartSize, selfTestInline} {
		c := p.arrived[i]
		intact = intact && c.Imm == selfTestImm && c.Length == length && bytes.Equal(p.part(int(c.ID))[:length], expected[:length])
	}
	if !intact {
		return p.newError(fmt.Sprintf("the wrong bytes arrived (%s)", &p.connectionID))
	}
	return nil
}

func (*selfTest) newError(why string) error {
	return fmt.Errorf("%w: the self-test failed: %s", status.ErrUnreachable, why)
}
