//go:build system

package e2e

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/gocx-project/gocx/ucp"
)

// Each kind of round is a method that both sides call, one of them as the initiator.

var anyPayload = ucp.Match{Ignore: controlTag - 1}

func (c *session) sendTagged(contents [][]byte) {
	c.sendAll(contents, func(r *ucp.Request, i int, b ucp.Buffer) {
		if c.own.IntN(10) == 0 {
			c.ep.StartSendSync(r, ucp.Tag(i), b)
		} else {
			c.ep.StartSend(r, ucp.Tag(i), b)
		}
	})
}

// runTaggedRound receives in order with a mask, or in any order by tag, into buffers that are sometimes too short.
func (c *session) runTaggedRound(initiates bool) {
	contents := c.payloads()
	if initiates {
		c.sendTagged(contents)
		return
	}
	permutation, masked := c.own.Perm(len(contents)), c.own.IntN(2) == 0
	if masked {
		slices.Sort(permutation)
	}
	requests, buffers := make([]*ucp.Request, len(contents)), make([]guardedBuffer, len(contents))
	for _, i := range permutation {
		match, capacity := ucp.Match{Tag: ucp.Tag(i)}, len(contents[i])
		if masked {
			match = anyPayload
		}
		if c.own.IntN(8) == 0 {
			capacity = c.own.IntN(2*capacity + 1)
		}
		requests[i], buffers[i] = c.newRequest(), c.newGuardedBuffer(capacity)
		c.ep.StartRecv(requests[i], match, buffers[i].Buffer)
	}
	unmatched := c.newRequest()
	c.ep.StartRecv(unmatched, ucp.Match{Tag: unsentTag}, ucp.Buffer{})
	unmatched.Cancel()
	for i, expected := range contents {
		var outcome error
		if capacity := buffers[i].Len(); capacity < len(expected) {
			expected, outcome = expected[:capacity], ucp.ErrTruncated
		}
		c.requireMessage(c.expect(requests[i], outcome), i, contents[i])
		c.check("tagged messages", buffers[i], expected)
	}
}

func (c *session) requireMessage(info ucp.Info, i int, content []byte) {
	c.require(info == ucp.Info{Tag: ucp.Tag(i), Length: len(content), Endpoint: c.ep},
		"message %d of %d bytes came with tag %d and %d bytes", i, len(content), info.Tag, info.Length)
}

func (c *session) runClaimRound(initiates bool) {
	contents := c.payloads()
	if initiates {
		c.sendTagged(contents)
		return
	}
	for i, expected := range contents {
		var claim ucp.Claim
		var found bool
		var err error
		c.waitUntil(func() bool {
			if !found && err == nil {
				claim, found, err = c.worker.TryClaim(c.ep, anyPayload)
			}
			return found || err != nil
		})
		c.must(err)
		p := c.newGuardedBuffer(claim.Length)
		c.runOperation(func(r *ucp.Request) { claim.StartRecv(r, p.Buffer) })
		c.requireMessage(claim.Info, i, expected)
		c.check("claimed messages", p, expected)
	}
}

func (c *session) runActiveMessageRound(initiates bool) {
	contents, header := c.payloads(), c.payload(10)
	if initiates {
		c.receiveControl()
		c.sendAll(contents, func(r *ucp.Request, _ int, b ucp.Buffer) { c.ep.StartSendMessage(r, soakHandler, header, b) })
		c.receiveControl()
		return
	}
	queue := make(chan *ucp.Message, len(contents))
	c.updateReport(func(*rankReport) { c.messageQueues[c.ep] = queue })
	defer c.updateReport(func(*rankReport) { delete(c.messageQueues, c.ep) })
	c.sendControl(nil)
	for _, expected := range contents {
		c.waitUntil(func() bool { return len(queue) > 0 })
		m := <-queue
		c.require(bytes.Equal(m.Header, header) && m.Length == len(expected), "wrong byte in an active message's header, or wrong length")
		p := c.newGuardedBuffer(m.Length)
		c.runOperation(func(r *ucp.Request) { m.StartFetch(r, p.Buffer) })
		c.check("active messages", p, expected)
	}
	c.sendControl(nil)
}

// runStreamRound reads in other pieces than were written.
func (c *session) runStreamRound(initiates bool) {
	contents, stream := c.payloads(), c.ep.Stream()
	if initiates {
		c.sendAll(contents, func(r *ucp.Request, _ int, b ucp.Buffer) { stream.StartWrite(r, b) })
		c.sendControl(nil) // the reader cannot wait for an empty write, and might close before it
		return
	}
	for rest := slices.Concat(contents...); len(rest) > 0; {
		r, p := c.newRequest(), c.newGuardedBuffer(1+c.own.IntN(len(rest)))
		if c.own.IntN(2) == 0 {
			stream.StartRead(r, p.Buffer)
		} else {
			stream.StartReadFull(r, p.Buffer)
		}
		n := c.expect(r, nil).Length
		c.check("stream reads", p, rest[:n])
		rest = rest[n:]
	}
	c.receiveControl()
}

// runRMARound works on a new region, which is a counter and then the payloads, and at last on its revoked key.
func (c *session) runRMARound(initiates bool) {
	contents, o, additions := c.payloads(), []memoryOrigin{allocated, registered}[c.shared.IntN(2)], c.shared.IntN(20)
	if initiates {
		c.initiateRMA(contents, additions)
		return
	}
	expected := slices.Concat(binary.NativeEndian.AppendUint64(nil, uint64(3*additions)), slices.Concat(contents...))
	region := c.newRegion(len(expected), o)
	c.sendControl(region.Key())
	c.receiveControl()
	c.require(bytes.Equal(region.Bytes(), expected), "wrong byte in a region of %d bytes", len(expected))
	c.add("puts", len(contents))
	c.add("bytes checked", len(expected))
	c.must(region.Close())
	c.sendControl(nil)
	c.receiveControl()
}

func (c *session) initiateRMA(contents [][]byte, additions int) {
	key, err := c.ep.Import(c.receiveControl())
	c.must(err)
	c.resources = append(c.resources, key)
	puts, gets, buffers := make([]ucp.Piece, len(contents)), make([]ucp.Piece, len(contents)), make([]guardedBuffer, len(contents))
	offset := 8
	for i, content := range contents {
		buffers[i] = c.newGuardedBuffer(len(content))
		puts[i] = ucp.Piece{Local: ucp.Bytes(content), Key: key, Offset: offset}
		gets[i] = ucp.Piece{Local: buffers[i].Buffer, Key: key, Offset: offset}
		offset += len(content)
	}
	if c.own.IntN(2) == 0 {
		c.runOperation(func(r *ucp.Request) { c.ep.StartPutBatch(r, puts, nil) })
		c.runOperation(func(r *ucp.Request) { c.ep.StartGetBatch(r, gets, nil) })
	} else {
		c.sendAll(contents, func(r *ucp.Request, i int, b ucp.Buffer) { key.StartPut(r, puts[i].Offset, b) })
		c.ep.Fence()
		for _, get := range gets {
			c.runOperation(func(r *ucp.Request) { key.StartGet(r, get.Offset, get.Local) })
		}
	}
	for i, expected := range contents {
		c.check("gets", buffers[i], expected)
	}
	add := ucp.Atomic{Op: ucp.Add, Width: 8, Operand: 3}
	for i := range uint64(additions) {
		old := c.runOperation(func(r *ucp.Request) { key.StartFetch(r, 0, add) }).Fetched()
		c.require(old == 3*i, "atomic %d fetched %d", i, old)
	}
	c.add("atomics", additions)
	c.runOperation(c.ep.StartFlush)
	c.sendControl(nil)
	c.receiveControl()
	late := c.newRequest()
	key.StartFetch(late, 0, add)
	c.expect(late, ucp.ErrAccess)
	c.sendControl(nil)
}
