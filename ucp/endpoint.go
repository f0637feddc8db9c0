package ucp

import (
	"errors"
	"strings"

	"go.uber.org/zap"

	"github.com/gocx-project/gocx/ucp/internal/am"
	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/rma"
	"github.com/gocx-project/gocx/ucp/internal/sched"
	"github.com/gocx-project/gocx/ucp/internal/tag"
	"github.com/gocx-project/gocx/ucp/internal/transfer"
	"github.com/gocx-project/gocx/ucp/internal/wireup"
	"github.com/gocx-project/gocx/ucs/sys"
)

// An Endpoint is a connection to one peer worker. It exists once its lanes are
// agreed and tested, and is as safe for concurrent use as its worker.
type Endpoint struct {
	conn      lane.Conn // must be first; see toEndpoint
	worker    *Worker
	tag       tag.Peer
	am        am.Peer
	rma       rma.Peer
	stream    Stream
	transfers transfer.Peer
}

// newEndpoint wraps a link from the handshake. It runs on a control goroutine, without the lock.
func (w *Worker) newEndpoint(link *wireup.Link) *Endpoint {
	ep := &Endpoint{worker: w}
	ep.conn.Init(&w.lanes, link)
	ep.transfers.Init(&w.transfers, &ep.conn)
	ep.tag.Init(&w.tag, &ep.transfers)
	ep.am.Init(&w.am, &ep.transfers)
	ep.rma.Init(&w.rma, &ep.transfers)
	ep.stream.endpoint = ep
	ep.stream.core.Init(&w.stream, &ep.transfers)
	w.sched.Post(ep.start)
	return ep
}

func (ep *Endpoint) start() {
	w := ep.worker
	w.endpoints[ep] = struct{}{}
	w.stats.AddEndpoint(&ep.conn.Stats, strings.Join(ep.Transports(), "+"))
	ep.conn.Start((*messageReceiver)(ep), ep.transfers.GetRailReceiver)
	ep.transfers.Start()
	ep.tag.Start()
	if ep.conn.HasEnded() {
		return
	}
	w.stats.PublishIfCheap(sys.Now())
	if w.context.settings.ProtoInfo {
		ep.printProtocols()
	}
	if entry := w.stats.Log.Check(zap.DebugLevel, "connected"); entry != nil {
		entry.Write(zap.String("peer", ep.String()), zap.String("transport", ep.conn.MessageLane().Name))
	}
}

// String names the peer. Any goroutine may call it.
func (ep *Endpoint) String() string { return ep.conn.Link.Peer }

// Worker returns the endpoint's worker. Any goroutine may call it.
func (ep *Endpoint) Worker() *Worker { return ep.worker }

// Err returns nil while the endpoint is usable, and afterwards why it is not.
func (ep *Endpoint) Err() error {
	ep.worker.sched.Lock()
	defer ep.worker.sched.Unlock()
	return wrapError("connection", ep, ep.conn.CheckUsable())
}

// failOperations is the teardown of an endpoint whose lanes are closed. The transfers
// fail before RMA, whose sub-requests some of them are.
func (ep *Endpoint) failOperations() {
	w := ep.worker
	delete(w.endpoints, ep)
	w.staging.FailSubRequests(&ep.conn)
	ep.transfers.Fail()
	ep.rma.Fail()
	ep.tag.Fail()
	ep.stream.core.Fail()
	w.stats.RemoveEndpoint(&ep.conn.Stats)
	if ep.conn.IsClosedLocally() {
		w.stats.Log.Debug("closed", zap.String("peer", ep.String()), zap.Error(ep.conn.Err()))
	} else {
		ep.reportDisconnect()
	}
	w.sched.Notify()
}

func (ep *Endpoint) reportDisconnect() {
	w, cause := ep.worker, ep.conn.Err()
	if !errors.Is(cause, ErrPeerClosed) {
		w.stats.Counters.EndpointFailures.Inc()
	}
	if errors.Is(cause, ErrProtocol) {
		w.stats.Log.Warn("dropped a peer", zap.String("peer", ep.String()), zap.Error(cause))
	} else {
		w.stats.Log.Info("disconnected", zap.String("peer", ep.String()), zap.Error(cause))
	}
	if w.config.OnDisconnect != nil {
		w.sched.QueueCallback(0).Runner = (*disconnectRunner)(ep)
	}
}

// A disconnectRunner calls [WorkerConfig.OnDisconnect].
type disconnectRunner Endpoint

func (r *disconnectRunner) Run(*sched.Callback) {
	ep, w := (*Endpoint)(r), r.worker
	err := wrapError("connection", ep, ep.conn.Err())
	w.sched.Unlock()
	w.config.OnDisconnect(ep, err)
	w.sched.Lock()
}

func (ep *Endpoint) trim() {
	ep.stream.core.Trim()
	ep.rma.Trim()
	ep.transfers.Trim()
	ep.conn.Trim()
}
