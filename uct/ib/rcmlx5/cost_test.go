//go:build mlx5

package rcmlx5

import (
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ib/internal/rc"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
	"github.com/gocx-project/gocx/uct/ib/rcmlx5/testdata/nic"
	"github.com/gocx-project/gocx/uct/ib/rcverbs"
)

// An implementation does a batch of 8-byte sends, in steps between which the NIC runs.
type implementation struct {
	name       string
	post, poll func() time.Duration
	// receive is the peer's part, which is not timed.
	receive func()
	samples []time.Duration
}

const batch = 32

func timed(f func()) func() time.Duration {
	return func() time.Duration {
		start := sys.Now()
		f()
		return sys.Now() - start
	}
}

// newPortPair returns a port to post on, and the function that takes in what it sent.
func newPortPair(d *device, driver rc.Driver) (*port, func()) {
	from, to := d.create(driver, 2*depth), d.create(rc.Verbs{}, 2*depth)
	d.connect(from, to)
	d.connect(to, from)
	return from, func() {
		got := to.drain()
		equal(d.t, "messages received", len(got), batch)
		for _, c := range got {
			must(d.t, to.Receive([]uint16{c.ID}))
		}
	}
}

func fromC(d *device, every int) *implementation {
	library := filepath.Join(d.t.TempDir(), "cost.so")
	if output, err := exec.Command("cc", "-O2", "-shared", "-fPIC", "-o", library, "testdata/cost.c").CombinedOutput(); err != nil {
		d.t.Fatalf("%v\n%s", err, output)
	}
	var post, poll verbs.Func
	must(d.t, verbs.Bind(library, map[string]*verbs.Func{"cost_post": &post, "cost_poll": &poll}))
	p, receive := newPortPair(d, rc.Verbs{})
	call := func(f verbs.Func, count int) func() time.Duration {
		return func() time.Duration {
			took, _ := f.Call(uintptr(unsafe.Pointer(p.QP())), uintptr(count), uintptr(every))
			if int(took) < 0 {
				d.t.Fatal("libmlx5 failed")
			}
			return time.Duration(took)
		}
	}
	return &implementation{name: "libmlx5", post: call(post, batch), poll: call(poll, batch/every), receive: receive}
}

func fromDriver(d *device, name string, driver rc.Driver, every int) *implementation {
	p, receive := newPortPair(d, driver)
	payload, into := make([]byte, 8), make([]rc.Completion, 1)
	return &implementation{name: name, receive: receive, post: timed(func() {
		for i := 1; i <= batch; i++ {
			if err := p.SendInline(rc.Work{ID: uint16(i), Signal: i&(every-1) == 0}, 0, 0, payload); err != nil {
				d.t.Fatal(err)
			}
		}
	}), poll: timed(func() {
		for range batch / every {
			if n, err := p.Poll(into); n != 1 || into[0].Status != verbs.StatusOK {
				d.t.Fatal(into[:n], err)
			}
		}
	})}
}

// The poll also takes in the credits that the peer returns.
func fromEndpoint(b *testing.B, n nic.NIC, component uct.Component) *implementation {
	n.Run()
	sender, receiver := openSide(b, component), openSide(b, component)
	from, to := connect(b, sender, receiver)
	payload := make([]byte, 8)
	return &implementation{name: component.Name(), post: timed(func() {
		for range batch {
			if err := from.Send(1, 0, payload); err != nil {
				b.Fatal(err)
			}
		}
	}), poll: timed(func() { sender.loop.Poll() }), receive: func() {
		for to.received = 0; to.received < batch && to.failure == nil; {
			receiver.loop.Poll()
		}
		must(b, to.failure)
	}}
}

// runInterleaved gives the implementations a batch each in turn, and reports their medians.
// The NIC is paused while the clock runs.
func runInterleaved(b *testing.B, n nic.NIC, implementations ...*implementation) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	n.Pause()
	for b.Loop() {
		for _, c := range implementations {
			took := c.post()
			n.Step()
			c.samples = append(c.samples, took+c.poll())
			c.receive()
		}
	}
	n.Run()
	b.ReportMetric(0, "ns/op")
	for _, c := range implementations {
		slices.Sort(c.samples)
		b.ReportMetric(float64(c.samples[len(c.samples)/2])/batch, c.name+"-ns/send")
	}
}

// BenchmarkPost measures what a small send and its completion cost the posting
// thread. Run it with make bench-mlx5, which has libmlx5 leave out its locks.
func BenchmarkPost(b *testing.B) {
	b.Run("DataPath", func(b *testing.B) {
		n, d := nic.Dial(b), openDevice(b)
		runInterleaved(b, n, fromC(d, 1), fromDriver(d, "rc_mlx5", driver{}, 1), fromDriver(d, "rc_verbs", rc.Verbs{}, 1))
	})
	// An endpoint adds flow control and bookkeeping, and signals one send in 16.
	b.Run("Endpoint", func(b *testing.B) {
		n, d := nic.Dial(b), openDevice(b)
		runInterleaved(b, n, fromC(d, 16), fromEndpoint(b, n, Component{}), fromEndpoint(b, n, rcverbs.Component{}))
	})
}
