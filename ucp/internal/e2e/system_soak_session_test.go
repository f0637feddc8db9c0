//go:build system

package e2e

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/gocx-project/gocx/ucp"
)

// hangTimeout is far longer than any fault lasts.
const hangTimeout = time.Minute

// A session is one side of a connection. It goes in rounds: the dialer sends
// a seed, from which both sides derive the same operations, sizes and contents.
type session struct {
	*rank
	wait waiter
	ep   *ucp.Endpoint

	// These belong to the round. Both sides must draw from shared alike.
	shared, own *rand.Rand
	requests    []*ucp.Request
	resources   []io.Closer
}

// sessionError unwinds a session at its first error.
type sessionError struct{ error }

func (c *session) runRole(role func(*session)) (err error) {
	defer func() {
		switch p := recover().(type) {
		case nil:
		case sessionError:
			err = p.error
		default:
			panic(p)
		}
	}()
	role(c)
	return nil
}

func (c *session) must(err error) {
	if err != nil {
		panic(sessionError{err})
	}
}

func (c *session) require(ok bool, format string, args ...any) {
	if !ok {
		c.must(fmt.Errorf(format, args...))
	}
}

// What follows a round.
const (
	nextRound = iota
	nextRoundPersistent
	dialerCloses
	acceptorCloses
)

func (c *session) runDialer(random *rand.Rand, persistent bool) {
	next := func(what byte) {
		seed := random.Uint64()
		c.sendControl(binary.LittleEndian.AppendUint64([]byte{what}, seed))
		c.round(seed, true)
	}
	if persistent {
		next(nextRoundPersistent)
		c.updateReport(func(x *rankReport) { x.Persistent++ })
	}
	for left := random.IntN(1 << random.IntN(8)); persistent || left > 0 && !c.paused.Load(); left-- {
		if persistent {
			c.addBusy(-1)
			c.waitForDutyCycle(c.wait)
			c.addBusy(1)
		} else if into := time.Duration(time.Now().Nanosecond()); into >= c.Duty {
			c.wait.sleep(time.Second - into)
		}
		next(nextRound)
	}
	last := byte(dialerCloses + random.IntN(2))
	next(last)
	c.closeOrAwaitClose(last == dialerCloses)
}

func (c *session) runAcceptor() {
	for {
		control := c.receiveControl()
		c.require(len(control) == 9, "a control message has %d bytes", len(control))
		c.round(binary.LittleEndian.Uint64(control[1:]), false)
		switch control[0] {
		case nextRoundPersistent:
			c.addBusy(-1)
		case dialerCloses, acceptorCloses:
			c.closeOrAwaitClose(control[0] == acceptorCloses)
			return
		}
	}
}

// closeOrAwaitClose has the side that closes send until the last moment, and the other see all of it and then the close.
func (c *session) closeOrAwaitClose(closes bool) {
	if c.runTaggedRound(closes); !closes {
		r := c.newRequest()
		c.ep.StartRecv(r, ucp.AnyTag, ucp.Buffer{})
		c.expect(r, ucp.ErrPeerClosed)
	}
}

func (c *session) round(seed uint64, dialed bool) {
	c.shared, c.own = rand.New(rand.NewPCG(seed, 0)), rand.New(rand.NewPCG(seed, uint64(1+c.Rank)))
	rounds := []func(*session, bool){
		(*session).runTaggedRound, (*session).runTaggedRound, (*session).runClaimRound,
		(*session).runActiveMessageRound, (*session).runStreamRound, (*session).runRMARound,
	}
	rounds[c.shared.IntN(len(rounds))](c, c.shared.IntN(2) == 0 == dialed)
	c.must(c.endRound())
}

// endRound frees what the round held. Its requests must be complete, by success or by the endpoint's close.
func (c *session) endRound() (err error) {
	if slices.ContainsFunc(c.requests, func(r *ucp.Request) bool { return !r.Done() }) {
		err = errors.New("a request has not completed")
	}
	for _, resource := range c.resources {
		err = errors.Join(err, resource.Close())
	}
	c.requests, c.resources = nil, nil
	return err
}

func (c *session) newRequest() *ucp.Request {
	r := new(ucp.Request)
	c.requests = append(c.requests, r)
	return r
}

func (c *session) waitFor(condition waitCondition) {
	condition.deadline = time.Now().Add(hangTimeout)
	c.wait(condition)
	c.require(condition.isMet() || time.Now().Before(condition.deadline), "hang: nothing happened in %v", hangTimeout)
}

// waitUntil waits for a condition that only a live endpoint can bring about.
func (c *session) waitUntil(done func() bool) {
	c.waitFor(waitCondition{done: func() bool { return done() || c.ep.Err() != nil }})
	if !done() {
		c.must(c.ep.Err())
	}
}

// expect waits for a request to end with that kind of error, or in success if it is nil.
func (c *session) expect(r *ucp.Request, kind error) ucp.Info {
	c.waitFor(waitCondition{request: r})
	c.require(r.Done(), "a wait ended before its request")
	info, err := r.Result()
	if !errors.Is(err, kind) {
		c.must(err)
		c.must(fmt.Errorf("an operation succeeded that should fail with %q", kind.Error()))
	}
	return info
}

// runOperation runs one operation to its success.
func (c *session) runOperation(start func(*ucp.Request)) *ucp.Request {
	r := c.newRequest()
	start(r)
	c.expect(r, nil)
	return r
}

const controlTag ucp.Tag = 1 << 40

// sendControl and receiveControl pass a short message, which keeps the two sides in step.
func (c *session) sendControl(control []byte) {
	c.runOperation(func(r *ucp.Request) { c.ep.StartSend(r, controlTag, ucp.Bytes(control)) })
}

func (c *session) receiveControl() []byte {
	r, control := c.newRequest(), make([]byte, 1024)
	c.ep.StartRecv(r, ucp.Match{Tag: controlTag}, ucp.Bytes(control))
	return control[:c.expect(r, nil).Length]
}

const largestPayload = 1 << 22

// getRandomBytes is the same in every process. It has no poison.
var getRandomBytes = sync.OnceValue(func() []byte {
	b := make([]byte, largestPayload+1<<16)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return bytes.ReplaceAll(b, []byte{poison}, []byte{0})
})

// payload draws bytes whose length is under 2^bits, and as likely in each octave.
func (c *session) payload(bits int) []byte {
	size := c.shared.IntN(1 << c.shared.IntN(bits+1))
	if c.shared.IntN(3) == 0 {
		size &^= block - 1
	}
	return getRandomBytes()[c.shared.IntN(1<<16):][:size]
}

// payloads draws a few long ones or many short ones.
func (c *session) payloads() [][]byte {
	shape := [][2]int{{3, 22}, {16, 18}, {200, 10}}[c.shared.IntN(3)]
	list := make([][]byte, 1+c.shared.IntN(shape[0]))
	for i := range list {
		list[i] = c.payload(shape[1])
	}
	return list
}

// A guardedBuffer is a buffer of some layout, within memory that is otherwise poison.
type guardedBuffer struct {
	ucp.Buffer
	memory []byte
	pieces [][]byte
}

const block, gap = 64, 8

func (c *session) newGuardedBuffer(size int) (p guardedBuffer) {
	switch layout := c.own.IntN(8); {
	case layout == 0:
		cut := c.own.IntN(size + 1)
		p.memory = make([]byte, size+2*gap)
		p.pieces = [][]byte{p.memory[:cut], p.memory[cut+gap : size+gap]}
		p.Buffer = ucp.Vector(p.pieces...)
	case layout == 1 && size > 0 && size%block == 0:
		p.memory = make([]byte, size/block*(block+gap))
		for piece := range slices.Chunk(p.memory, block+gap) {
			p.pieces = append(p.pieces, piece[:block])
		}
		p.Buffer = ucp.Strided(ucp.Bytes(p.memory), size/block, block, block+gap)
	case layout == 2 && size > 4096:
		region := c.newRegion(size+2*gap, allocated)
		p.memory, p.Buffer = region.Bytes(), region.Slice(gap, size)
		p.pieces = [][]byte{p.memory[gap:][:size]}
	default:
		p.memory = make([]byte, size+2*gap)
		p.pieces = [][]byte{p.memory[gap:][:size]}
		p.Buffer = ucp.Bytes(p.pieces[0])
	}
	fillWithPoison(p.memory)
	return p
}

func (c *session) newRegion(size int, o memoryOrigin) (region *ucp.Region) {
	var err error
	if config := (ucp.RegionConfig{Access: ucp.RemoteAll}); o == allocated {
		region, err = c.context.Allocate(size, config)
	} else {
		region, err = c.context.Register(ucp.Bytes(make([]byte, size)), config)
	}
	c.must(err)
	c.resources = append(c.resources, region)
	return region
}

func fillWithPoison(b []byte) {
	for done := copy(b, []byte{poison}); done < len(b); {
		done += copy(b[done:], b[:done])
	}
}

func (c *session) pack(content []byte) guardedBuffer {
	p := c.newGuardedBuffer(len(content))
	for _, piece := range p.pieces {
		content = content[copy(piece, content):]
	}
	return p
}

// check requires that the buffer has these bytes, and that nothing else was written.
func (c *session) check(what string, p guardedBuffer, expected []byte) {
	rest := expected
	for _, piece := range p.pieces {
		n := min(len(piece), len(rest))
		c.require(bytes.Equal(piece[:n], rest[:n]), "wrong byte in %s of %d bytes", what, len(expected))
		rest = rest[n:]
	}
	c.require(bytes.Count(p.memory, []byte{poison}) == len(p.memory)-len(expected), "wrong byte beside %s of %d bytes", what, len(expected))
	c.add(what, 1)
	c.add("bytes checked", len(expected))
}

// sendAll starts every send, and poisons each buffer as soon as its send is seen to be complete.
func (c *session) sendAll(contents [][]byte, start func(r *ucp.Request, i int, b ucp.Buffer)) {
	requests, buffers := make([]*ucp.Request, len(contents)), make([]guardedBuffer, len(contents))
	for i, content := range contents {
		requests[i], buffers[i] = c.newRequest(), c.pack(content)
		start(requests[i], i, buffers[i].Buffer)
	}
	for i, r := range requests {
		c.expect(r, nil)
		fillWithPoison(buffers[i].memory)
	}
}
