// Package staging moves device memory through bounce buffers in host memory, so that the
// protocols can treat it as a datatype that they pack and unpack. Methods need the worker's lock.
package staging

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/region"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/sched"
	"github.com/gocx-project/gocx/ucp/internal/stats"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// An Engine is a worker's means of copying to and from devices.
type Engine struct {
	sched    *sched.Scheduler
	stats    *stats.Recorder
	requests *request.Engine

	copiers       []*copier
	activeCopies  int
	unpinnedBytes int // of bounce buffers that are on Go's heap

	// Copy completions only append to these two queues and never call protocol
	// code, so that the copiers can be drained at any point of a protocol.
	ready     pool.Queue[*Pipeline]
	completed pool.Queue[*bounceBuffer]
	finishing pool.Queue[*Pipeline] // hold back a request that has its result

	pipelines     pool.List[*Pipeline]
	bounceBuffers pool.List[*bounceBuffer]
	heapBuffers   pool.Bytes
}

type copier struct {
	uct.Copier
	domain *region.Domain
	pool   *pinnedPool // nil unless the domain is an accelerator
}

// Init comes before any other call.
func (e *Engine) Init(scheduler *sched.Scheduler, recorder *stats.Recorder, requests *request.Engine) {
	e.sched, e.stats, e.requests = scheduler, recorder, requests
}

// AddCopier takes over an interface of a domain with uct.CapCopy. After an error it is still the caller's.
func (e *Engine) AddCopier(domain *region.Domain, iface uct.Interface) error {
	implementation, isCopier := iface.(uct.Copier)
	if !isCopier {
		return fmt.Errorf("%w: the domain's capabilities promise a uct.Copier, which its interface does not implement", status.ErrInvalid)
	}
	c := &copier{Copier: implementation, domain: domain}
	if domain.Accelerator != nil {
		c.pool = newPinnedPool(domain.Accelerator)
	}
	e.copiers = append(e.copiers, c)
	return nil
}

// ListCopiers returns the domains that copy that type of memory to and from the host.
func (e *Engine) ListCopiers(memoryType memory.Type) (domains []*region.Domain) {
	for _, c := range e.copiers {
		if c.domain.Copies(memoryType) {
			domains = append(domains, c.domain)
		}
	}
	return domains
}

// PinErr returns why bounce buffers could not be pinned when that was last tried, or nil.
func (e *Engine) PinErr() (err error) {
	for _, c := range e.copiers {
		if c.pool != nil {
			err = errors.Join(err, c.pool.Err())
		}
	}
	return err
}

func (e *Engine) findCopier(accelerator *region.Domain) *copier {
	if index := slices.IndexFunc(e.copiers, func(c *copier) bool { return c.domain == accelerator }); index >= 0 {
		return e.copiers[index]
	}
	return nil
}

func (c *copier) estimateTime(length int, toDevice bool) float64 {
	costs := c.domain.Costs()
	cost := costs.FromDevice
	if toDevice {
		cost = costs.ToDevice
	}
	return cost.Latency + cost.Overhead + cost.PerByte*float64(length)
}

// selectCopier returns the cheapest copier for one copy. The accelerator's own takes any.
func (e *Engine) selectCopier(accelerator *copier, memoryType memory.Type, length int, toDevice bool) *copier {
	best := accelerator
	for _, c := range e.copiers {
		if c != best && length <= c.domain.GetMaxCopy() && c.domain.Copies(memoryType) && c.estimateTime(length, toDevice) < best.estimateTime(length, toDevice) {
			best = c
		}
	}
	return best
}

// GetCopierName names the transport that would make a copy of an accelerator's memory.
func (e *Engine) GetCopierName(accelerator *region.Domain, memoryType memory.Type, length int, toDevice bool) string {
	return e.selectCopier(e.findCopier(accelerator), memoryType, length, toDevice).domain.Name
}

func (e *Engine) startCopy(accelerator *copier, dst, src memory.Span, done uct.Completion) error {
	e.stats.Counters.DeviceCopies.Inc()
	if toDevice := src.Type().OnHost(); toDevice != dst.Type().OnHost() {
		memoryType := src.Type()
		if toDevice {
			memoryType = dst.Type()
		}
		if c := e.selectCopier(accelerator, memoryType, dst.Len(), toDevice); c != accelerator {
			if err := c.Copy(dst, src, done); err == nil || err == uct.ErrPending { //nolint:errorlint // never wrapped
				return err
			}
			e.stats.Counters.DeviceFallbacks.Inc()
		}
	}
	return accelerator.Copy(dst, src, done)
}

// Attach is request.Engine.Attach for memory of any type. The operation must then use r.Buffer, which may stand for a pipeline.
func (e *Engine) Attach(r *request.Request, buffer datatype.Buffer) error {
	if err := e.requests.Attach(r, buffer); err != nil || !buffer.IsOnDevice() {
		return err
	}
	p := e.Interpose(r)
	p.WaitForStream()
	return p.err
}

// Borrow is request.Request.Borrow for memory of any type. The parent waits for the buffer's stream.
func (e *Engine) Borrow(r *request.Request, buffer datatype.Buffer) {
	r.Borrow(buffer)
	if buffer.IsOnDevice() {
		e.Interpose(r)
	}
}

// drainCopiers blocks until no copy is in flight. That is brief, since the pools bound them.
func (e *Engine) drainCopiers() {
	for i := 0; e.activeCopies > 0 && i < len(e.copiers); i++ {
		e.copiers[i].Drain()
	}
}

// Synchronize completes every request that waits only for copies.
func (e *Engine) Synchronize() {
	e.drainCopiers()
	for e.Progress() > 0 {
		e.drainCopiers()
	}
}

// HasWork reports whether Progress has something to do.
func (e *Engine) HasWork() bool { return !e.ready.Empty() || !e.completed.Empty() }

// Progress acts on the completions of copies and streams, and returns their number.
func (e *Engine) Progress() (work int) {
	for ; e.HasWork(); work++ {
		if e.completed.Empty() {
			e.ready.First().advance()
		} else {
			e.completed.First().report()
		}
	}
	return work
}

// FailSubRequests is for a connection whose lanes have closed. What it has received whole may go on waiting for a stream.
func (e *Engine) FailSubRequests(conn *lane.Conn) {
	e.Synchronize()
	for p := e.findFinishingSubRequest(conn); p != nil; p = e.findFinishingSubRequest(conn) {
		p.Cancel(conn.Err()) // which may complete others
	}
}

func (e *Engine) findFinishingSubRequest(conn *lane.Conn) *Pipeline {
	for p := range e.finishing.All() {
		if parent := p.request.Parent(); parent != nil && parent.Conn() == conn {
			return p
		}
	}
	return nil
}

// Close closes the copiers. Unpinning the bounce buffers may wait for the application's kernels, and is left to regions.
func (e *Engine) Close(regions *region.Manager) (err error) {
	for _, c := range e.copiers {
		err = errors.Join(err, c.Close())
	}
	e.Progress()
	for _, c := range e.copiers {
		if pinned := c.pool; pinned != nil {
			c.pool = newPinnedPool(c.domain.Accelerator)
			regions.ReleaseInBackground(pinned.Close)
		}
	}
	return err
}

// Trim frees the memory that was not needed since the previous call.
func (e *Engine) Trim() {
	e.pipelines.Trim()
	e.bounceBuffers.Trim()
	e.heapBuffers.Trim()
}
