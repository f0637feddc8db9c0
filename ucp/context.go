package ucp

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/gocx-project/gocx/ucp/internal/rcache"
	"github.com/gocx-project/gocx/ucp/internal/region"
	"github.com/gocx-project/gocx/ucp/internal/rma"
	"github.com/gocx-project/gocx/ucp/internal/sched"
	"github.com/gocx-project/gocx/ucp/internal/settings"
	"github.com/gocx-project/gocx/ucp/internal/wireup"
	"github.com/gocx-project/gocx/ucs/debug"
	"github.com/gocx-project/gocx/ucs/topo"
	"github.com/gocx-project/gocx/uct"
)

// A Context holds the settings and the opened transports that its workers share.
// It is safe for concurrent use.
type Context struct {
	settings *settings.Settings
	regions  region.Manager
	registry rma.Registry

	mu      sync.Mutex
	workers map[*Worker]struct{} // nil once closed
	closed  chan struct{}        // by the end of the first Close
}

// Open reads the settings and opens every transport that they select and that
// works here. The zero Config works; the environment fills what is unset.
func Open(config Config) (*Context, error) {
	s, err := settings.Resolve(settings.Config(config))
	if err != nil {
		return nil, wrapError("open", nil, err)
	}
	if s.ReportCrashes {
		if err := debug.Enable(debug.Options{Freeze: s.Freeze}); err != nil {
			s.Log.Warn("a crash will have no report", zap.Error(err))
		}
	}
	c := &Context{settings: s, workers: map[*Worker]struct{}{}, closed: make(chan struct{})}
	c.regions.Log = s.Log
	c.regions.CacheLimits = rcache.Limits{Bytes: s.CacheBytes, Entries: s.CacheEntries, HeapOnly: !s.MemoryEvents}
	carriesMessages := false
	for _, component := range s.Components {
		carriesMessages = c.openComponent(component) || carriesMessages
	}
	c.regions.Unavailable = append(c.regions.Unavailable, s.ListUnlinkedTransports(topo.System.RDMAPorts())...)
	if !carriesMessages {
		err := fmt.Errorf("%w: no transport can carry messages: %s", ErrUnsupported, c.regions.DescribeUnavailable())
		_ = c.Close() // the other error says more
		return nil, wrapError("open", nil, err)
	}
	return c, nil
}

// openComponent adds a component's domains, and reports whether one of them is a selected message transport.
func (c *Context) openComponent(component uct.Component) (carriesMessages bool) {
	name := component.Name()
	reject := func(reason string) {
		c.regions.Unavailable = append(c.regions.Unavailable, wireup.Rejection{Transport: name, Reason: reason})
	}
	selected := c.settings.IsSelected(name)
	if !selected && !settings.IsLoopback(component) {
		reject("not in the transport list (TLS)")
		return false
	}
	domains, err := component.Open(c.settings.Transport)
	if err != nil {
		reject(err.Error())
	}
	for _, transport := range domains {
		if d, err := c.regions.AddDomain(transport, name); err != nil {
			reject(errors.Join(err, transport.Close()).Error())
		} else if selected && d.Attr.Caps.Has(uct.CapMessages) {
			carriesMessages = true
		}
	}
	return carriesMessages
}

// Close closes the context's workers, each as [Worker.Close] does, its regions and its
// transports. Requests and messages left unfinished are logged, and are no
// error; it fails only if a completed send may not have arrived. It returns when all device memory is
// freed, for which a driver waits for running kernels. No goroutine
// may be using a single-owner worker. A repeated call only waits for the first, for CLOSE_TIMEOUT at most.
func (c *Context) Close() error {
	inCallback := sched.IsInCallback()
	c.mu.Lock()
	workers, isFirst := slices.Collect(maps.Keys(c.workers)), c.workers != nil
	c.workers = nil
	c.mu.Unlock()
	if !isFirst {
		select {
		case <-c.closed:
		case <-time.After(c.settings.CloseTimeout): // the first call may be running the callback that made this one
		}
		return nil
	}
	defer close(c.closed)

	// Workers close concurrently: they may be waiting for each other.
	errs := make([]error, len(workers))
	var closed sync.WaitGroup
	for i, w := range workers {
		closed.Go(func() {
			if unsent, ok := errors.AsType[*UnsentError](w.closeWithTimeout(inCallback)); ok && unsent.Unconfirmed {
				errs[i] = wrapError("close", nil, unsent)
			}
		})
	}
	closed.Wait()
	views := c.registry.Close()
	if len(views) > 0 {
		c.settings.Log.Info("closed a context with resources left open", zap.Int("regions", len(views)))
	}
	for _, view := range views {
		errs = append(errs, wrapError("close", nil, view.Region.Close()))
	}
	errs = append(errs, wrapError("close", nil, c.regions.Close()))
	c.settings.CloseLog()
	return errors.Join(errs...)
}

// addWorker reports false if the context is closed.
func (c *Context) addWorker(w *Worker) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.workers != nil {
		c.workers[w] = struct{}{}
	}
	return c.workers != nil
}

func (c *Context) removeWorker(w *Worker) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.workers, w)
}

// Workers returns the context's open workers, in no order.
func (c *Context) Workers() []*Worker {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.workers))
}
