package ucp

import (
	"maps"

	ucsstats "github.com/gocx-project/gocx/ucs/stats"
)

// Counters returns the worker's counters. Those of messages and bytes are as old as
// [Worker.LastGauges]. Any goroutine may call it.
func (w *Worker) Counters() []ucsstats.Sample { return ucsstats.Snapshot(&w.stats.Counters) }

// Counters returns the counters of the context's registration caches.
func (c *Context) Counters() []ucsstats.Sample { return ucsstats.Snapshot(&c.regions.CacheCounters) }

// Gauges is what a worker holds at one moment.
type Gauges struct {
	// Endpoints counts the open endpoints by the transport that carries their
	// messages. Each of the worker's transports has an entry.
	Endpoints map[string]int
	// Backlogged is the number of endpoints whose lane is too full for what they have to send.
	Backlogged int
	// Sends is the number of sends, writes and remote accesses in progress.
	Sends int
	// UnreceivedBytes is the eager credit taken by unexpected tagged messages.
	UnreceivedBytes int
	// UnreadBytes is what streams have received and nobody has read.
	UnreadBytes int
	// UnhandledBytes is the size of the active messages that wait for their handler to run.
	UnhandledBytes int
	// Headers is the number of unexpected RTS records, of at most HeaderBudget. Senders wait when that is spent.
	Headers, HeaderBudget int
}

// Gauges returns the worker's present load, in time proportional to its endpoints.
// On a single-owner worker only the owner may call it.
func (w *Worker) Gauges() Gauges {
	w.sched.Lock()
	defer w.sched.Unlock()
	var g Gauges
	w.measureGauges(&g)
	return g
}

// LastGauges returns the load that the worker last recorded, which it does once a
// second while it is polled. Any goroutine may call it, on either kind of worker.
func (w *Worker) LastGauges() Gauges {
	w.gaugesMu.Lock()
	defer w.gaugesMu.Unlock()
	g := w.lastGauges
	g.Endpoints = maps.Clone(g.Endpoints)
	return g
}

// measureGauges reuses g's map.
func (w *Worker) measureGauges(g *Gauges) {
	if g.Endpoints == nil {
		g.Endpoints = map[string]int{}
	}
	*g = Gauges{Endpoints: g.Endpoints, UnhandledBytes: w.sched.CallbackBytes(), Headers: w.tag.UnexpectedRTSCount(), HeaderBudget: w.context.settings.HeaderBudget}
	for _, t := range w.transports {
		g.Endpoints[t.Name] = 0
	}
	for ep := range w.endpoints {
		g.Endpoints[ep.conn.MessageLane().Name]++
		g.Sends += ep.conn.ActiveSends()
		g.UnreceivedBytes += ep.tag.UnexpectedBytes()
		g.UnreadBytes += ep.stream.core.UnreadBytes()
		if ep.conn.IsBacklogged() {
			g.Backlogged++
		}
	}
}
