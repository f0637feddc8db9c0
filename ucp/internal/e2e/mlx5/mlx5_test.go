//go:build mlx5

// These tests drive ucp over the software mlx5 NIC: see make test-mlx5.
package mlx5_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ib/rcmlx5"
	"github.com/gocx-project/gocx/uct/ib/rcmlx5/testdata/nic"
	"github.com/gocx-project/gocx/uct/ib/rcverbs"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newTestContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	t.Cleanup(cancel)
	return ctx
}

type peer struct {
	*ucp.Context
	worker *ucp.Worker
}

// onPorts chooses ports in place of NET_DEVICES, which knows only those of the real /sys.
type onPorts struct {
	uct.Component
	ports []string
}

func (c onPorts) Open(config uct.Config) ([]uct.Domain, error) {
	config.NetDevices = c.ports
	return c.Component.Open(config)
}

func open(t *testing.T, transports string) peer { return openOn(t, transports, "mlx5_0:1") }

func openOn(t *testing.T, transports string, ports ...string) peer {
	c, err := ucp.Open(ucp.Config{
		Components: []uct.Component{onPorts{rcverbs.Component{}, ports}, onPorts{rcmlx5.Component{}, ports}},
		Transports: transports, NetDevices: "lo", Logger: zap.NewNop(),
	})
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, c.Close()) })
	w, err := c.NewWorker(ucp.WorkerConfig{})
	requireNoError(t, err)
	return peer{c, w}
}

func connect(t *testing.T, a, b peer) (ab, ba *ucp.Endpoint) {
	l, err := b.worker.Listen("127.0.0.1:0")
	requireNoError(t, err)
	defer func() { requireNoError(t, l.Close()) }()
	accepted := make(chan error, 1)
	ctx := newTestContext(t)
	go func() {
		var err error
		ba, err = l.Accept(ctx)
		accepted <- err
	}()
	ab, err = a.worker.Dial(ctx, l.Addr().String())
	requireNoError(t, err)
	requireNoError(t, <-accepted)
	return ab, ba
}

func newPayload(seed, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(data) // never fails
	return data
}

// transferAndVerify sends a message and checks what arrives.
func transferAndVerify(ctx context.Context, from, to *ucp.Endpoint, tag, size int) error {
	expected, got := newPayload(tag, size), make([]byte, size)
	var receive ucp.Request
	to.StartRecv(&receive, ucp.Match{Tag: ucp.Tag(tag)}, ucp.Bytes(got))
	sendErr := from.Send(ctx, ucp.Tag(tag), expected)
	if _, err := receive.Wait(ctx); err != nil || sendErr != nil {
		return errors.Join(sendErr, err)
	}
	if !bytes.Equal(got, expected) {
		return fmt.Errorf("message %d of %d bytes arrived changed", tag, size)
	}
	return nil
}

var sizes = []int{0, 8, 24, 25, 148, 149, 3000, 20_000, 300_000}

func requireDelivery(t *testing.T, ab, ba *ucp.Endpoint) {
	t.Helper()
	ctx := newTestContext(t)
	for tag, size := range sizes {
		requireNoError(t, errors.Join(transferAndVerify(ctx, ab, ba, tag, size), transferAndVerify(ctx, ba, ab, tag, size)))
	}
}

func assertTransport(t *testing.T, ep *ucp.Endpoint, transport string) {
	t.Helper()
	if diff := cmp.Diff([]string{transport}, ep.Transports()); diff != "" {
		t.Fatalf("transports (-expected +got):\n%s\n%s", diff, ep.Explain())
	}
}

func assertContains(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is missing from: %s", word, text)
		}
	}
}

func TestChoiceOfTransport(t *testing.T) {
	for _, c := range []struct{ a, b, wantA, wantB string }{
		{"rc,tcp", "rc,tcp", "rc_mlx5", "rc_mlx5"},
		{"rc_x", "rc_v", "rc_mlx5", "rc_verbs"},
		{"rc_v", "rc_x", "rc_verbs", "rc_mlx5"},
	} {
		t.Run(c.a+"+"+c.b, func(t *testing.T) {
			ab, ba := connect(t, open(t, c.a), open(t, c.b))
			assertTransport(t, ab, c.wantA)
			assertTransport(t, ba, c.wantB)
			requireDelivery(t, ab, ba)
		})
	}
}

func TestFallbackWhenTheSelfTestFails(t *testing.T) {
	for name, opcode := range map[string]uint8{"send": nic.Send, "write": nic.Write, "read": nic.Read} {
		for how, syndrome := range map[string]uint8{"fails": 0x02, "moves nothing": 0} {
			for fallback, times := range map[string]int{"rc_verbs": 1, "tcp": math.MaxInt32} {
				t.Run(fmt.Sprint(name, " ", how, "/", fallback), func(t *testing.T) {
					n := nic.Dial(t)
					a, b := open(t, "rc,tcp"), open(t, "rc,tcp")
					n.Fail(nic.Fault{Opcode: opcode, Syndrome: syndrome, Times: times})
					ab, ba := connect(t, a, b)
					for _, ep := range []*ucp.Endpoint{ab, ba} {
						assertTransport(t, ep, fallback)
						assertContains(t, ep.Explain(), "rc_mlx5", "self-test")
					}
					requireDelivery(t, ab, ba)
				})
			}
		}
	}
}

func TestEachSyndromeEndsOneEndpoint(t *testing.T) {
	const length = 907_924
	for _, transport := range []string{"rc_mlx5", "rc_verbs"} {
		t.Run(transport, func(t *testing.T) {
			n, a, b := nic.Dial(t), open(t, transport), open(t, transport)
			bystander, bystanderBack := connect(t, a, open(t, transport))
			region, err := b.Register(ucp.Bytes(make([]byte, length)), ucp.RegionConfig{Access: ucp.RemoteRead})
			requireNoError(t, err)
			for syndrome, words := range syndromes {
				ab, ba := connect(t, a, b)
				key, err := ab.Import(region.Key())
				requireNoError(t, err)
				n.Fail(nic.Fault{Opcode: nic.Read, Syndrome: syndrome, Vendor: 0x68, Times: 1})
				ctx := newTestContext(t)
				err = key.Get(ctx, 0, make([]byte, length))
				if err == nil {
					t.Fatalf("syndrome %#x: the read succeeded", syndrome)
				}
				assertContains(t, err.Error(), words, "mlx5_0:1", "127.0.0.1", "read", "907924", "0x68", "lkey", "rkey", "check")
				for _, ep := range []*ucp.Endpoint{ab, ba} {
					if _, err := ep.Recv(ctx, ucp.AnyTag, nil); err == nil || ep.Err() == nil {
						t.Errorf("syndrome %#x: the endpoint lives on (%v)", syndrome, err)
					}
					_ = ep.Close() // it has failed
				}
				requireDelivery(t, bystander, bystanderBack)
			}
		})
	}
}

var syndromes = map[uint8]string{
	0x01: "local length error", 0x02: "local queue pair operation error", 0x04: "local protection error",
	0x05: "flushed", 0x06: "memory window bind error", 0x10: "bad response", 0x11: "local access error",
	0x12: "remote invalid request", 0x13: "remote access error", 0x14: "remote operation error",
	0x15: "transport retries exceeded", 0x16: "receiver-not-ready", 0x22: "aborted", 0x7f: "general error",
}

// The NIC reports any entry that is torn, out of place or over the ring's limit.
func TestManyGoroutinesOnOneWorker(t *testing.T) {
	const goroutines, rounds, share = 48, 30, 4096
	nic.Dial(t)
	a, b := open(t, "rc_mlx5"), open(t, "rc_mlx5")
	region, err := b.Allocate(8+goroutines*share, ucp.RegionConfig{Access: ucp.RemoteRead | ucp.RemoteWrite | ucp.RemoteAtomic, DeviceAtomics: true})
	requireNoError(t, err)
	// The queue pairs of one worker share a register and a completion ring.
	var links [3]struct {
		ab, ba *ucp.Endpoint
		key    *ucp.Key
	}
	for i := range links {
		l := &links[i]
		l.ab, l.ba = connect(t, a, b)
		l.key, err = l.ab.Import(region.Key())
		requireNoError(t, err)
	}
	ctx, add := newTestContext(t), ucp.Atomic{Op: ucp.Add, Width: 8, Operand: 1}
	var group sync.WaitGroup
	for g := range goroutines {
		group.Go(func() {
			l := links[g%len(links)]
			for round := range rounds {
				tag := g*rounds + round
				expected := newPayload(tag, 1+tag*37%share)
				got := make([]byte, len(expected))
				err := errors.Join(transferAndVerify(ctx, l.ab, l.ba, tag, sizes[tag%len(sizes)]), l.key.Apply(ctx, 0, add),
					l.key.Put(ctx, 8+g*share, expected), l.ab.Flush(ctx), l.key.Get(ctx, 8+g*share, got))
				if err != nil || !bytes.Equal(got, expected) {
					t.Errorf("goroutine %d, round %d: read back wrong data, or %v", g, round, err)
					return
				}
			}
		})
	}
	group.Wait()
	if sum, err := links[0].key.Fetch(ctx, 0, add); err != nil || sum != goroutines*rounds {
		t.Errorf("the counter is %d, expected %d (%v)", sum, goroutines*rounds, err)
	}
}
