package perftest

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/status"
)

// A trial is one side of one run of a test.
type trial struct {
	plan
	// The client sends a stream, or the first message of a ping-pong. With -l one process is both.
	client, server bool
	control        *control // nil with -l
	loopbackOnly   bool
	quiet          bool // the peer's output goes to the same terminal

	ctx        context.Context
	fail       context.CancelCauseFunc // ends the trial, from any goroutine
	ucpContext *ucp.Context            // of all threads; nil until the first needs it
	closers    []func() error
}

// addCloser registers closer to run at the end of the trial, in reverse order of registration.
func (t *trial) addCloser(closer func() error) { t.closers = append(t.closers, closer) }

func (t *trial) sends() bool    { return t.client || t.test.mode == pingPong }
func (t *trial) receives() bool { return t.server || t.test.mode == pingPong }

// A result is what the client measured.
type result struct {
	Names []string `json:"names,omitempty"`
	params
	Transports []string `json:"transports"`
	Rank       float64  `json:"percentile_rank"`
	resultRow

	test        *test
	explanation string
}

// An observer receives a trial's progress, one call at a time. An error from it ends the trial.
type observer interface {
	onConnected(r *result) error
	onProgress(thread int, f resultRow, warmingUp bool) error
}

type nopObserver struct{}

func (nopObserver) onConnected(*result) error             { return nil }
func (nopObserver) onProgress(int, resultRow, bool) error { return nil }

// run leaves a failed trial open until the process exits: closing would wait for the peer, log its
// pending requests, and fail the peer's operations before it has received the cause.
func (t *trial) run(ctx context.Context, obs observer) (*result, error) {
	t.ctx, t.fail = context.WithCancelCause(ctx)
	defer t.fail(nil)
	drivers := make([]*driver, t.Threads)
	for i := range drivers {
		var err error
		if drivers[i], err = t.test.open(t); err != nil {
			return nil, rootCause(t.ctx, err)
		}
	}
	r := &result{Names: t.names, params: t.params, test: t.test, Transports: drivers[0].transports(), Rank: t.rank}
	if err := obs.onConnected(r); err != nil {
		return nil, err
	}
	warmup, timed := t.newMeters(t.Warmup, obs, true), t.newMeters(t.Iterations, obs, false)
	if err := t.control.barrier(ctx, controlReady); err != nil {
		return nil, err
	}
	if err := t.runThreads(drivers, warmup, 0); err != nil {
		return nil, err
	}
	if err := t.runThreads(drivers, timed, t.Warmup); err != nil {
		return nil, err
	}
	r.resultRow = combineThreads(timed)
	r.explanation = drivers[0].explain()
	return r, t.verifyAndClose(ctx, drivers)
}

func (t *trial) runThreads(drivers []*driver, meters []*meter, first int) error {
	var threads sync.WaitGroup
	for i, m := range meters {
		threads.Go(func() {
			m.start()
			err := t.loop(drivers[i], m, first)
			m.stop()
			if err != nil {
				t.fail(err)
			}
		})
	}
	threads.Wait()
	return context.Cause(t.ctx)
}

// verifyAndClose makes both sides verify their memory before any result is printed, and keeps either from closing early.
func (t *trial) verifyAndClose(ctx context.Context, drivers []*driver) error {
	err := t.control.barrier(ctx, controlStopped)
	for _, d := range drivers {
		if err == nil && d.verifyTarget != nil {
			err = d.verifyTarget()
		}
	}
	if err == nil {
		err = t.control.barrier(ctx, controlDone)
	}
	if err != nil {
		return err
	}
	return t.close()
}

func (t *trial) close() (err error) {
	for _, closer := range slices.Backward(t.closers) {
		err = errors.Join(err, closer())
	}
	t.closers = nil
	return err
}

// rootCause prefers the cause of ctx to the error that an operation got as a consequence. A
// rejection of the test's parameters is kept, although the peer may report it too.
func rootCause(ctx context.Context, err error) error {
	if ctx.Err() == nil || errors.Is(err, status.ErrInvalid) || errors.Is(err, status.ErrUnsupported) {
		return err
	}
	return context.Cause(ctx)
}

// newMeters returns a meter for each thread.
func (t *trial) newMeters(iterations int, obs observer, warmingUp bool) (meters []*meter) {
	var reporting sync.Mutex
	for thread := range t.Threads {
		m := newMeter(t.ctx, iterations, t.Size, t.rank)
		m.report = func(f resultRow) {
			reporting.Lock()
			defer reporting.Unlock()
			if err := obs.onProgress(thread, f, warmingUp); err != nil {
				t.fail(err)
			}
		}
		if t.test.mode == pingPong && t.control != nil {
			m.trips = 2
			m.minSampleTime = 0
		}
		meters = append(meters, m)
	}
	return meters
}
