//go:build rdma

// These tests drive ucp over this machine's RDMA adapter: see make test-rdma.
package rdma_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/stats"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ib/rcverbs"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newTestContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 40*time.Second)
	t.Cleanup(cancel)
	return ctx
}

// A peer is a context with one worker.
type peer struct {
	*ucp.Context
	worker *ucp.Worker
	logs   *observer.ObservedLogs
}

type option func(*ucp.Config)

// open gives one rail of rc_verbs and nothing else, on which long messages are read directly.
func open(t *testing.T, options ...option) peer {
	core, logs := observer.New(zap.WarnLevel)
	config := ucp.Config{
		Components: []uct.Component{rcverbs.Component{}}, Transports: "rc_verbs", Logger: zap.New(core),
		RendezvousThreshold: "32k", MaxRendezvousRails: 1,
	}
	for _, apply := range options {
		apply(&config)
	}
	c, err := ucp.Open(config)
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, c.Close()) })
	w, err := c.NewWorker(ucp.WorkerConfig{})
	requireNoError(t, err)
	return peer{c, w, logs}
}

func (p peer) listen(t *testing.T) *ucp.Listener {
	l, err := p.worker.Listen("127.0.0.1:0")
	requireNoError(t, err)
	return l
}

func connect(t *testing.T, a, b peer) (ab, ba *ucp.Endpoint) {
	l := b.listen(t)
	ab, err := a.worker.Dial(newTestContext(t), l.Addr().String())
	requireNoError(t, err)
	ba, err = l.Accept(newTestContext(t))
	requireNoError(t, errors.Join(err, l.Close()))
	return ab, ba
}

func matchTag(tag ucp.Tag) ucp.Match { return ucp.Match{Tag: tag} }

// transfer returns what arrives.
func transfer(t *testing.T, from, to *ucp.Endpoint, buffer ucp.Buffer) []byte {
	t.Helper()
	var send ucp.Request
	from.StartSend(&send, 1, buffer)
	got := make([]byte, buffer.Len())
	_, err := to.Recv(newTestContext(t), matchTag(1), got)
	requireNoError(t, err)
	_, err = send.Wait(newTestContext(t))
	requireNoError(t, err)
	return got
}

func transferAndVerify(t *testing.T, from, to *ucp.Endpoint, data []byte) {
	t.Helper()
	if !bytes.Equal(transfer(t, from, to, ucp.Bytes(data)), data) {
		t.Fatalf("a message of %d bytes arrived changed", len(data))
	}
}

func fillRandom(b []byte) []byte {
	var seed [32]byte
	seed[0], seed[1] = byte(rand.Uint32()), byte(rand.Uint32())
	_, _ = rand.NewChaCha8(seed).Read(b[:min(len(b), 4099)]) // never fails
	for at := 4099; at < len(b); at *= 2 {
		copy(b[at:], b[:at])
	}
	return b
}

func newRandomBytes(size int) []byte { return fillRandom(make([]byte, size)) }

func getCounter(samples []stats.Sample, name string) uint64 {
	return samples[slices.IndexFunc(samples, func(s stats.Sample) bool { return s.Name == name })].Value
}

func assertContains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}
