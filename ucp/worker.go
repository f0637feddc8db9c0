package ucp

import (
	"crypto/tls"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/gocx-project/gocx/ucp/internal/am"
	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/region"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/rma"
	"github.com/gocx-project/gocx/ucp/internal/sched"
	"github.com/gocx-project/gocx/ucp/internal/staging"
	"github.com/gocx-project/gocx/ucp/internal/stats"
	"github.com/gocx-project/gocx/ucp/internal/stream"
	"github.com/gocx-project/gocx/ucp/internal/tag"
	"github.com/gocx-project/gocx/ucp/internal/transfer"
	"github.com/gocx-project/gocx/ucp/internal/wireup"
	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/uct"
)

// WorkerConfig configures a [Worker]. The zero value works.
type WorkerConfig struct {
	// SingleOwner makes a worker that takes no lock and moves data only inside
	// its calls. One goroutine at a time may then use it, its endpoints and their
	// requests; the methods that say so, such as Dial and Connect, are free of that rule.
	SingleOwner bool
	// Name tells this worker from others, in its own and its peers' logs and errors.
	Name string
	// OnDisconnect is called, once, for each endpoint that ends other than by a close
	// on this side. The error matches ErrPeerClosed if the peer closed it gracefully.
	// A receive from any peer does not fail with a peer, so this is where its
	// caller finds out. It runs as handlers do: see [Worker.SetHandler].
	OnDisconnect func(*Endpoint, error)
	// TLS, unless nil, is required of every peer, as by [WithTLS]. In a [Worker.Connect]
	// either side may turn out to be the server, so it must suit both roles.
	TLS *tls.Config
}

// A Worker owns endpoints and matches their messages to receives. By default it
// is safe for any number of goroutines, and makes progress by itself.
type Worker struct {
	sched     sched.Scheduler
	tag       tag.Engine
	requests  request.Engine
	lanes     lane.Engine
	am        am.Engine
	stream    stream.Engine
	rma       rma.Engine
	transfers transfer.Engine
	staging   staging.Engine
	stats     stats.Recorder

	blockingRequests pool.List[*Request]

	context    *Context
	config     WorkerConfig
	transports []wireup.Transport
	node       *wireup.Node[*Endpoint]
	endpoints  map[*Endpoint]struct{}
	connecting pool.Queue[*connectAttempt]
	closing    bool
	inShutdown atomic.Bool

	gaugesMu   sync.Mutex
	lastGauges Gauges
}

// NewWorker returns a worker. It opens no port until it is asked for an address or a listener.
func (c *Context) NewWorker(config WorkerConfig) (*Worker, error) {
	w, err := c.newWorker(config)
	return w, wrapError("new worker", nil, err)
}

func (c *Context) newWorker(config WorkerConfig) (*Worker, error) {
	loop, err := poll.NewLoop()
	if err != nil {
		return nil, err
	}
	w := &Worker{context: c, config: config, endpoints: map[*Endpoint]struct{}{}}
	if err := w.initEngines(loop); err != nil {
		loop.Close()
		return nil, err
	}
	loop.OnTrim(w.trim)
	for _, d := range c.regions.Domains {
		if err := w.openInterface(d); err != nil {
			w.closeTransports()
			return nil, fmt.Errorf("%s: %w", d.Name, err)
		}
	}
	w.node = wireup.New(wireup.Config[*Endpoint]{
		Name: config.Name, Transports: w.transports, Unavailable: c.regions.Unavailable, Log: w.stats.Log, Counters: &w.stats.Counters.Handshakes,
		Limits: wireup.Limits{EagerCredit: uint64(c.settings.EagerCredit)}, NewEndpoint: w.newEndpoint, MaxRails: c.settings.MaxRails,
		FallbackDevices: c.settings.ListHandshakeDevices, TLS: config.TLS,
	})
	w.stats.Publish()
	if !c.addWorker(w) {
		w.closeTransports()
		return nil, rma.ErrContextClosed
	}
	w.sched.Start()
	return w, nil
}

// initEngines connects the packages, from the lowest up.
func (w *Worker) initEngines(loop *poll.Loop) error {
	c, log := w.context, w.context.settings.Log
	if w.config.Name != "" {
		log = log.With(zap.String("worker", w.config.Name))
	}
	w.sched.Init(sched.Config{Shared: !w.config.SingleOwner, Loop: loop, RunDeferred: w.runDeferred, OnCallbackPanic: w.am.EndHandler, Parks: &w.stats.Counters.Parks})
	w.lanes.Init(&w.sched, &w.stats, &c.regions, func(conn *lane.Conn) { toEndpoint(conn).failOperations() })
	w.requests.Init(&w.sched, &w.stats)
	w.staging.Init(&w.sched, &w.stats, &w.requests)
	w.transfers = transfer.Engine{Lanes: &w.lanes, Requests: &w.requests, Staging: &w.staging, Settings: c.settings}
	w.tag.Init(&w.transfers)
	w.am.Init(&w.transfers)
	w.stream.Init(&w.transfers)
	w.rma.Init(&w.transfers, &c.registry, &am.SendPolicy)
	return w.stats.Open(stats.Config{
		WorkerName: w.config.Name, SingleOwner: w.config.SingleOwner, Log: log, Loop: loop, CacheCounters: &c.regions.CacheCounters, Collect: w.collectSnapshot,
	})
}

func (w *Worker) openInterface(d *region.Domain) error {
	iface, err := d.Transport.Open(w.sched.Loop())
	if err != nil {
		return err
	}
	if !d.Attr.Caps.Has(uct.CapCopy) {
		w.lanes.AddInterface(iface, d)
		w.transports = append(w.transports, wireup.Transport{Name: d.Name, Attr: d.Attr, Devices: d.Transport.Devices(), Interface: iface})
	} else if err := w.staging.AddCopier(d, iface); err != nil {
		return errors.Join(err, iface.Close())
	}
	return nil
}

func (w *Worker) closeTransports() {
	if err := w.staging.Close(&w.context.regions); err != nil {
		w.stats.Log.Warn("closing the copiers of device memory", zap.Error(err))
	}
	for _, t := range w.transports {
		if err := t.Interface.Close(); err != nil {
			w.stats.Log.Warn("closing a transport", zap.String("transport", t.Name), zap.Error(err))
		}
	}
	w.lanes.Close()
	w.sched.Loop().Close()
	w.stats.Close()
}

// trim runs once a second, and frees what was not needed since the previous time.
func (w *Worker) trim() {
	w.blockingRequests.Trim()
	w.tag.Trim()
	w.stream.Trim()
	w.rma.Trim()
	w.transfers.Trim()
	w.staging.Trim()
	w.requests.Refs.Flush()
	w.lanes.Trim()
	w.sched.Trim()
	w.context.regions.Trim()
	for ep := range w.endpoints {
		ep.trim()
	}
	w.stats.PublishPeriodic()
}

// Name returns [WorkerConfig.Name]. Any goroutine may call it.
func (w *Worker) Name() string { return w.config.Name }

// SingleOwner returns [WorkerConfig.SingleOwner]. Any goroutine may call it.
func (w *Worker) SingleOwner() bool { return w.config.SingleOwner }
