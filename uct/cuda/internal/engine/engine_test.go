//go:build cuda

package engine_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/cuda"
	"github.com/gocx-project/gocx/uct/cuda/cudatest"
	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
	"github.com/gocx-project/gocx/uct/cuda/internal/engine"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type fixture struct {
	t      testing.TB
	system *engine.System
	loop   *uct.Loop
	queue  *engine.Queue
}

func newFixture(t testing.TB) *fixture {
	t.Helper()
	cudatest.Watch(t)
	system, err := engine.Open()
	must(t, err)
	loop, err := poll.NewLoop()
	must(t, err)
	f := &fixture{t, system, loop, system.NewQueue(new(engine.Group), loop)}
	t.Cleanup(func() {
		f.queue.Close()
		loop.Close()
		must(t, system.Close())
	})
	return f
}

// An operation is the completion, the key and the reference of a copy.
type operation struct {
	completions, releases int
	err                   error
	keyChecks             atomic.Int32
	revokedFrom           int32 // the first key check that fails, counted from 1; zero for none
}

var errRevoked = errors.New("the key was revoked")

func (o *operation) Complete(err error) {
	o.completions++
	o.err = err
}

func (o *operation) Release() { o.releases++ }

func (o *operation) Err() error {
	if check := o.keyChecks.Add(1); o.revokedFrom > 0 && check >= o.revokedFrom {
		return errRevoked
	}
	return nil
}

func (o *operation) newCopy(dst, src *cudatest.Memory) engine.Copy {
	return engine.Copy{Dst: getSpan(dst), Src: getSpan(src), Done: o, Key: o, Revalidate: true, Reference: o}
}

func getSpan(m *cudatest.Memory) memory.Span {
	return memory.SpanAt(cuda.Memory, 0, uint64(m.Address), m.Size)
}

func (f *fixture) expectPending(err error) {
	if !errors.Is(err, uct.ErrPending) {
		f.t.Helper()
		f.t.Fatalf("got %v, expected ErrPending", err)
	}
}

// wait parks whenever the loop has no work.
func (f *fixture) wait(o *operation) error {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), 20*time.Second)
	defer cancel()
	for f.loop.Progress(); o.completions == 0; f.loop.Progress() {
		must(f.t, ctx.Err())
		if f.loop.Arm() {
			<-f.loop.Ready()
		}
	}
	return o.err
}

func (f *fixture) allocateRandom(seed byte, size int) (*cudatest.Memory, []byte) {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	m := cudatest.Alloc(f.t, cudatest.Device, 0, size)
	m.Write(0, data)
	return m, data
}

// scatterSegments returns segments that are shuffled on both sides, one in each stride bytes.
func scatterSegments(count, stride int, getLength func() int) []uct.Segment {
	random := rand.New(rand.NewPCG(1, 2))
	local, remote := random.Perm(count), random.Perm(count)
	segments := make([]uct.Segment, count)
	for i := range segments {
		length := getLength()
		segments[i] = uct.Segment{
			LocalOffset:  local[i]*stride + random.IntN(stride-length+1),
			RemoteOffset: remote[i]*stride + random.IntN(stride-length+1),
			Length:       length,
		}
	}
	return segments
}

func TestAVectorWritesOnlyItsSegments(t *testing.T) {
	const stride = 100
	for name, revokedFrom := range map[string]int32{"valid": 0, "revoked before": 1, "revoked during": 2} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			src, data := f.allocateRandom(1, uct.MaxSegments*stride)
			dst, expected := f.allocateRandom(2, uct.MaxSegments*stride)
			segments := scatterSegments(uct.MaxSegments-1, stride, func() int { return 1 + rand.IntN(stride) })
			segments = append(segments, segments[len(segments)-2]) // writes its bytes twice
			for _, s := range segments {
				switch written := expected[s.LocalOffset:][:s.Length]; revokedFrom {
				case 0:
					copy(written, data[s.RemoteOffset:])
				case 2:
					clear(written)
				}
			}
			o := &operation{revokedFrom: revokedFrom}
			f.expectPending(f.queue.StartVector(o.newCopy(dst, src), segments))
			clear(segments)
			if err := f.wait(o); errors.Is(err, errRevoked) != (revokedFrom > 0) || revokedFrom == 0 && err != nil {
				t.Errorf("the vector completed with %v", err)
			}
			if !bytes.Equal(dst.Read(0, dst.Size), expected) {
				t.Error("the destination has wrong bytes")
			}
			if o.completions != 1 || o.releases != 1 || o.keyChecks.Load() > 2 {
				t.Errorf("%d completions, %d releases, %d key checks", o.completions, o.releases, o.keyChecks.Load())
			}
		})
	}
}

func TestABadVectorIsRefused(t *testing.T) {
	f := newFixture(t)
	src, _ := f.allocateRandom(1, 200)
	dst, _ := f.allocateRandom(2, 100)
	valid := uct.Segment{Length: 1}
	for name, segments := range map[string][]uct.Segment{
		"none":            {},
		"too many":        slices.Repeat([]uct.Segment{valid}, uct.MaxSegments+1),
		"empty":           {valid, {}},
		"local end":       {valid, {LocalOffset: 91, Length: 10}},
		"remote end":      {valid, {RemoteOffset: 191, Length: 10}},
		"negative local":  {valid, {LocalOffset: -1, Length: 10}},
		"negative remote": {valid, {RemoteOffset: -1, Length: 10}},
	} {
		if err := f.queue.StartVector(new(operation).newCopy(dst, src), segments); err == nil || errors.Is(err, uct.ErrPending) {
			t.Errorf("%s: StartVector returned %v", name, err)
		}
	}
	if err := f.queue.Flush(nil); err != nil {
		t.Errorf("Flush returned %v, so a copy was queued", err)
	}
}

func countCalls(t *testing.T) (count int) {
	for _, function := range cudatest.Functions(t) {
		if function != "cuEventQuery" && function != "cuThreadExchangeStreamCaptureMode" { // both come with each poll
			count += cudatest.Calls(t, function)
		}
	}
	return count
}

func TestFakeDriverAVectorTakesNoCallOrAllocationPerSegment(t *testing.T) {
	f := newFixture(t)
	src, _ := f.allocateRandom(1, uct.MaxSegments*8)
	dst, _ := f.allocateRandom(2, uct.MaxSegments*8)
	segments := scatterSegments(uct.MaxSegments, 8, func() int { return 4 })
	o := new(operation)
	copyVector := func() {
		f.expectPending(f.queue.StartVector(o.newCopy(dst, src), segments))
		for o.completions = 0; o.completions == 0; {
			f.loop.Poll()
		}
		must(t, o.err)
	}
	copyVector()
	before := countCalls(t)
	copyVector()
	if calls := countCalls(t) - before; calls > uct.MaxSegments/driver.MaxBatch+10 {
		t.Errorf("%d segments took %d calls", len(segments), calls)
	}
	// Under the race detector, a sync.Pool drops items on purpose.
	build, _ := debug.ReadBuildInfo()
	if allocations := testing.AllocsPerRun(5, copyVector); allocations > 0 && !slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Errorf("a vector took %v allocations", allocations)
	}
}

func TestFakeDriverAVectorSurvivesAFailedBatch(t *testing.T) {
	f := newFixture(t)
	src, data := f.allocateRandom(1, 1000)
	dst, _ := f.allocateRandom(2, 1000)
	var segments []uct.Segment
	for i := range data {
		segments = append(segments, uct.Segment{LocalOffset: i, RemoteOffset: i, Length: 1})
	}
	cudatest.Fail(t, "cuMemcpyBatchAsync_v2", 1, 1, cudatest.OutOfMemory)
	o := new(operation)
	f.expectPending(f.queue.StartVector(o.newCopy(dst, src), segments))
	must(t, f.wait(o))
	if !bytes.Equal(dst.Read(0, dst.Size), data) {
		t.Error("the destination has wrong bytes")
	}
}

func (f *fixture) allocateUnowned() (p driver.Pointer) {
	must(f.t, f.system.Do(0, func() (err error) {
		p, err = driver.Alloc(4 << 20)
		return err
	}))
	return p
}

// Whether other calls go on while a free waits is the driver's choice, so this runs only on the fake one.
func TestFakeDriverBackgroundCallsDoNotBlockCopies(t *testing.T) {
	f := newFixture(t)
	src, _ := f.allocateRandom(1, 100)
	dst, _ := f.allocateRandom(2, 100)
	first, second := f.allocateUnowned(), f.allocateUnowned()
	finishKernel := cudatest.StartKernel(t, 0)
	order := make(chan string, 2)
	f.system.ReleaseInBackground(0, func() error {
		defer func() { order <- "first" }()
		return driver.Free(first)
	})
	f.system.ReleaseInBackground(0, func() error {
		order <- "second"
		return nil
	})
	freed, copied := new(operation), new(operation)
	f.expectPending(f.queue.CallInBackground(0, func() error { return errors.Join(driver.Free(second), errRevoked) }, freed))
	f.expectPending(f.queue.Start(copied.newCopy(dst, src)))
	must(t, f.wait(copied))
	if freed.completions > 0 || len(order) > 0 {
		t.Error("a free returned while the kernel ran")
	}
	finishKernel()
	if err := f.wait(freed); !errors.Is(err, errRevoked) {
		t.Errorf("the call completed with %v", err)
	}
	if ran := <-order + " " + <-order; ran != "first second" {
		t.Errorf("the releases ran as %q", ran)
	}
}

func TestCloseDoesNotWaitForABackgroundCall(t *testing.T) {
	f := newFixture(t)
	o := new(operation)
	started, unblock := make(chan struct{}), make(chan struct{})
	defer close(unblock)
	f.expectPending(f.queue.CallInBackground(0, func() error {
		close(started)
		<-unblock
		return nil
	}, o))
	<-started
	f.queue.Close()
	if o.completions != 1 || !errors.Is(o.err, status.ErrClosed) {
		t.Errorf("%d completions, with %v", o.completions, o.err)
	}
}

func TestCostsAreMeasuredAtTheFirstUseOfAContext(t *testing.T) {
	cudatest.EnableTiming(t)
	f := newFixture(t)
	cudatest.StartKernel(t, 0)
	_, endCapture := cudatest.BeginCapture(t, 0, cudatest.NonBlockingStream)
	_, err := f.system.Context(0)
	must(t, err)
	for deadline := time.Now().Add(3 * time.Second); f.system.MeasuredCosts() == nil; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the costs were not measured")
		}
	}
	must(t, endCapture())
	costs := f.system.MeasuredCosts()
	t.Logf("%+v, gdrcopy %+v", *costs, costs.GDR)
	measured := []uct.Cost{costs.ToDevice, costs.FromDevice, costs.DeviceToDevice}
	if cudatest.IsFakeDriver() {
		measured = append(measured, costs.GDR.ToDevice, costs.GDR.FromDevice)
	}
	for _, cost := range measured {
		if cost.Latency < 0 || cost.Overhead <= 0 || cost.Overhead > 1e6 || cost.PerByte <= 0 || cost.PerByte > 100 {
			t.Errorf("a cost is %+v", cost)
		}
	}
}

func TestFakeDriverCalibrationTimesOut(t *testing.T) {
	cudatest.EnableTiming(t)
	f := newFixture(t)
	release := cudatest.Hold(t)
	_, err := f.system.Context(0)
	must(t, err)
	time.Sleep(1500 * time.Millisecond)
	release()
	time.Sleep(200 * time.Millisecond)
	if costs := f.system.MeasuredCosts(); costs != nil {
		t.Errorf("the calibration went on after its timeout, and gave %+v", costs)
	}
}

// BenchmarkCopy reports the time for one scattered piece of 4 KiB within a device, by the number in flight.
func BenchmarkCopy(b *testing.B) {
	const size = 4096
	for _, test := range []struct {
		name   string
		count  int
		vector bool
	}{{"1", 1, false}, {"32", 32, false}, {"vector", uct.MaxSegments, true}} {
		b.Run(test.name, func(b *testing.B) {
			f := newFixture(b)
			dst, src := getSpan(cudatest.Alloc(b, cudatest.Device, 0, test.count*size)), getSpan(cudatest.Alloc(b, cudatest.Device, 0, test.count*size))
			segments := scatterSegments(test.count, size, func() int { return size })
			o := new(operation)
			for b.Loop() {
				o.completions = 0
				expected := 1
				if test.vector {
					f.expectPending(f.queue.StartVector(engine.Copy{Dst: dst, Src: src, Done: o}, segments))
				} else {
					expected = len(segments)
					for _, s := range segments {
						f.expectPending(f.queue.Start(engine.Copy{Dst: dst.Slice(s.LocalOffset, size), Src: src.Slice(s.RemoteOffset, size), Done: o}))
					}
				}
				for o.completions < expected {
					f.loop.Poll()
				}
			}
			must(b, o.err)
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*test.count), "ns/piece")
		})
	}
}
