//go:build system

package e2e

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gocx-project/gocx/ucp"
)

// A rankPlan tells a process its part in the soak.
type rankPlan struct {
	Name       string
	Kind       workerKind
	Rank       int
	Addresses  []string // of every rank
	Persistent int      // the rank with which it holds one session for the whole run, or noRank
	Seed       uint64
	Duty       time.Duration // the start of each second, in which all ranks work
	Paused     bool
}

const noRank = -1

// An incident is an error that a rank met. The test decides whether a fault explains it.
type incident struct {
	Dialed    int    // the rank that a failed Dial sought, or noRank
	Peer      string // as the endpoint names it
	Began, At time.Time
	Err       *remoteError
}

// A rankReport has what happened since the last one, and the present state.
type rankReport struct {
	Totals     map[string]int
	Incidents  []incident
	Busy       int // sessions, except persistent ones between their rounds
	Persistent int
}

// A rank holds sessions with every other, in the background, while its process runs commands.
type rank struct {
	rankPlan
	context *ucp.Context
	worker  *ucp.Worker
	paused  atomic.Bool
	newJobs chan func(waiter) // for a single-owner worker

	mu            sync.Mutex
	report        rankReport
	messageQueues map[*ucp.Endpoint]chan *ucp.Message
}

var thisRank *rank

var (
	startRank = defineVoidCommand(func(_ *node, plan rankPlan) (err error) {
		r := &rank{rankPlan: plan, newJobs: make(chan func(waiter), 64), messageQueues: map[*ucp.Endpoint]chan *ucp.Message{}}
		thisRank, r.report.Totals = r, map[string]int{}
		r.paused.Store(plan.Paused)
		getRandomBytes()
		if r.context, err = ucp.Open(ucp.Config{}); err != nil {
			return err
		}
		if r.worker, err = r.context.NewWorker(ucp.WorkerConfig{Name: plan.Name, SingleOwner: plan.Kind == singleOwner}); err != nil {
			return err
		}
		r.worker.SetHandler(soakHandler, r.handle)
		listener, err := r.worker.Listen(plan.Addresses[plan.Rank])
		if err != nil {
			return err
		}
		if plan.Kind == singleOwner {
			go r.runCoroutines()
		}
		go r.acceptAll(listener)
		for other := range plan.Addresses {
			if other != plan.Rank {
				r.spawn(func(wait waiter) { r.dialRepeatedly(wait, other) })
			}
		}
		return nil
	})
	pauseRank = defineVoidCommand(func(_ *node, paused bool) error {
		thisRank.paused.Store(paused)
		return nil
	})
	takeReport = defineCommand(func(*node, none) (taken rankReport, _ error) {
		thisRank.updateReport(func(report *rankReport) { taken, report.Totals, report.Incidents = *report, map[string]int{}, nil })
		return taken, nil
	})
)

func (r *rank) updateReport(change func(*rankReport)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.report)
}

func (r *rank) add(total string, n int) { r.updateReport(func(x *rankReport) { x.Totals[total] += n }) }
func (r *rank) addBusy(n int)           { r.updateReport(func(x *rankReport) { x.Busy += n }) }

func (r *rank) record(i incident, err error) {
	i.At, i.Err = time.Now(), exportError(err)
	r.updateReport(func(x *rankReport) { x.Incidents = append(x.Incidents, i) })
}

// A waitCondition is a request's completion, or else a condition, or else only the deadline.
type waitCondition struct {
	request  *ucp.Request
	done     func() bool
	deadline time.Time
}

func (condition waitCondition) isMet() bool {
	return condition.request != nil && condition.request.Done() || condition.done != nil && condition.done()
}

// A waiter returns when the condition is met or its deadline has passed.
type waiter func(waitCondition)

func (wait waiter) sleep(d time.Duration) { wait(waitCondition{deadline: time.Now().Add(d)}) }

// spawn runs a job: as a goroutine on a default worker, and as a coroutine on a single-owner one.
func (r *rank) spawn(job func(waiter)) {
	if r.Kind == singleOwner {
		r.newJobs <- job
	} else {
		go job(r.block)
	}
}

func (r *rank) block(condition waitCondition) {
	ctx, stop := context.WithDeadline(context.Background(), condition.deadline)
	defer stop()
	switch {
	case condition.request != nil:
		_, _ = ucp.WaitAny(ctx, condition.request) // the caller checks the condition
	case condition.done != nil:
		_ = r.worker.WaitUntil(ctx, condition.done)
	default:
		<-ctx.Done()
	}
}

// runCoroutines is the owner of a single-owner worker.
func (r *rank) runCoroutines() {
	type coroutine struct {
		waitCondition
		resume func() (waitCondition, bool)
	}
	var running []*coroutine
	for {
		for len(r.newJobs) > 0 {
			job := <-r.newJobs
			resume, _ := iter.Pull(func(yield func(waitCondition) bool) { job(func(condition waitCondition) { yield(condition) }) })
			running = append(running, &coroutine{resume: resume})
		}
		next := time.Now().Add(50 * time.Millisecond) // a new job does not wake the worker
		running = slices.DeleteFunc(running, func(c *coroutine) bool {
			alive := true
			if c.isMet() || time.Now().After(c.deadline) {
				c.waitCondition, alive = c.resume()
			}
			if alive && c.deadline.Before(next) {
				next = c.deadline
			}
			return !alive
		})
		r.block(waitCondition{deadline: next, done: func() bool {
			return len(r.newJobs) > 0 || slices.ContainsFunc(running, (*coroutine).isMet)
		}})
	}
}

func (r *rank) acceptAll(listener *ucp.Listener) {
	for {
		ep, err := listener.Accept(context.Background())
		if err != nil {
			r.record(incident{Dialed: noRank}, err)
			return
		}
		r.addBusy(1)
		r.spawn(func(wait waiter) {
			r.runSession(wait, ep, (*session).runAcceptor)
			r.addBusy(-1)
		})
	}
}

// waitForDutyCycle returns at a time to work.
func (r *rank) waitForDutyCycle(wait waiter) {
	for {
		into := time.Duration(time.Now().Nanosecond())
		if into < r.Duty && !r.paused.Load() {
			return
		}
		wait.sleep(time.Second - into)
	}
}

// dialRepeatedly holds one session after another with a rank.
func (r *rank) dialRepeatedly(wait waiter, other int) {
	random := rand.New(rand.NewPCG(r.Seed, uint64(other)))
	for {
		persistent := other == r.Persistent
		if !persistent {
			r.waitForDutyCycle(wait)
		}
		r.addBusy(1)
		began, dial := time.Now(), new(ucp.Request)
		r.worker.StartDial(dial, r.Addresses[other])
		wait(waitCondition{request: dial, deadline: began.Add(hangTimeout)})
		dial.Cancel()
		info, err := dial.Result()
		if err == nil {
			r.add(fmt.Sprint("connections by ", info.Endpoint.Transports()[0]), 1)
			r.runSession(wait, info.Endpoint, func(c *session) { c.runDialer(random, persistent) })
		} else {
			r.record(incident{Dialed: other, Began: began}, err)
		}
		if r.addBusy(-1); err != nil {
			wait.sleep(100 * time.Millisecond)
		}
	}
}

// runSession runs one role of a session, and then closes the endpoint.
func (r *rank) runSession(wait waiter, ep *ucp.Endpoint, role func(*session)) {
	c, began := &session{rank: r, wait: wait, ep: ep}, time.Now()
	err := c.runRole(role)
	if err != nil {
		r.record(incident{Dialed: noRank, Peer: ep.String(), Began: began}, err)
	}
	ctx, stop := context.WithTimeout(context.Background(), hangTimeout)
	defer stop()
	// Sends that an error left behind are counted by the close.
	if closeErr := ep.Shutdown(ctx); err == nil && closeErr != nil || ctx.Err() != nil {
		r.record(incident{Dialed: noRank, Peer: ep.String(), Began: began}, errors.Join(closeErr, ctx.Err()))
	}
	if err := c.endRound(); err != nil {
		r.record(incident{Dialed: noRank, Peer: ep.String(), Began: began}, err)
	}
}

const soakHandler ucp.HandlerID = 9

func (r *rank) handle(m *ucp.Message) {
	r.mu.Lock()
	queue := r.messageQueues[m.Endpoint]
	r.mu.Unlock()
	if queue != nil { // or its session has failed
		queue <- m.Keep()
	}
}
