// Package ucpprom exports gocx's counters and gauges to Prometheus:
//
//	prometheus.MustRegister(ucpprom.NewCollector(context))
//
// It is a package of its own so that only its importers link the Prometheus client.
package ucpprom

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/stats"
	"github.com/gocx-project/gocx/ucs/status"
)

const prefix = "gocx_"

var gauges = []struct {
	desc  *prometheus.Desc
	value func(ucp.Gauges) int
}{
	{byWorker("backlogged_endpoints", "Endpoints whose lane is too full for what they have to send."), func(g ucp.Gauges) int { return g.Backlogged }},
	{byWorker("pending_sends", "Sends, writes and remote accesses in progress."), func(g ucp.Gauges) int { return g.Sends }},
	{byWorker("unreceived_bytes", "Eager credit taken by tagged messages that wait for a receive."), func(g ucp.Gauges) int { return g.UnreceivedBytes }},
	{byWorker("unread_stream_bytes", "Bytes that streams have received and nobody has read."), func(g ucp.Gauges) int { return g.UnreadBytes }},
	{byWorker("unhandled_bytes", "Size of the active messages that wait for their handler to run."), func(g ucp.Gauges) int { return g.UnhandledBytes }},
	{byWorker("held_headers", "Headers of rendezvous messages that wait for a receive."), func(g ucp.Gauges) int { return g.Headers }},
	{byWorker("header_budget", "Held headers from which senders wait."), func(g ucp.Gauges) int { return g.HeaderBudget }},
}

var (
	openWorkers   = byWorker("open_workers", "Open workers with this name.")
	openEndpoints = prometheus.NewDesc(prefix+"open_endpoints", "Open endpoints, by the transport that carries their messages.", []string{"worker", "transport"}, nil)
)

func byWorker(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(prefix+name, help, []string{"worker"}, nil)
}

// NewCollector returns a collector of c's registration caches and of the workers
// that c has at each scrape. The label "worker" is a worker's name, and workers
// of one name are summed. Counters keep the share of a closed worker that any scrape
// has seen, so they never fall. A scrape may not enter a single-owner worker, so
// its gauges are [ucp.Worker.LastGauges]. No label holds text from a peer.
//
// To register several contexts, tell them apart with [prometheus.WrapRegistererWith].
// Scrapes may overlap each other and any use of c.
func NewCollector(c *ucp.Context) prometheus.Collector {
	return &collector{context: c, counted: map[*ucp.Worker][]stats.Sample{}, totals: map[counter]uint64{}}
}

type collector struct {
	context *ucp.Context

	mu      sync.Mutex
	counted map[*ucp.Worker][]stats.Sample // how much of each open worker's counters totals has
	totals  map[counter]uint64
}

type counter struct{ name, help, worker string }

// Describe sends nothing, which makes the collector unchecked: its metrics come and go with the workers.
func (*collector) Describe(chan<- *prometheus.Desc) {}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	for _, s := range c.context.Counters() {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(counterName(s.Name), s.Help, nil, nil), prometheus.CounterValue, float64(s.Value))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	workers := c.context.Workers()
	c.count(workers)
	for key, total := range c.totals {
		desc := prometheus.NewDesc(counterName(key.name), key.help, []string{"worker"}, nil)
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(total), key.worker)
	}
	collectGauges(out, workers)
}

func counterName(name string) string { return prefix + name + "_total" }

// label is valid UTF-8, which Prometheus demands, and safe to print.
func label(w *ucp.Worker) string { return status.Printable(w.Name()) }

// count adds to the totals what is new since the last scrape, and then forgets the workers that have closed.
func (c *collector) count(open []*ucp.Worker) {
	previous := c.counted
	c.counted = map[*ucp.Worker][]stats.Sample{}
	for _, w := range open {
		c.counted[w] = c.add(w, previous[w])
		delete(previous, w)
	}
	for closed, before := range previous {
		c.add(closed, before)
	}
}

func (c *collector) add(w *ucp.Worker, before []stats.Sample) []stats.Sample {
	samples, worker := w.Counters(), label(w)
	for i, s := range samples {
		if before != nil {
			s.Value -= before[i].Value
		}
		c.totals[counter{s.Name, s.Help, worker}] += s.Value
	}
	return samples
}

func collectGauges(out chan<- prometheus.Metric, workers []*ucp.Worker) {
	type series struct {
		desc              *prometheus.Desc
		worker, transport string
	}
	sums := map[series]int{}
	for _, w := range workers {
		worker := label(w)
		sums[series{openWorkers, worker, ""}]++
		load := w.LastGauges()
		if !w.SingleOwner() {
			load = w.Gauges()
		}
		for _, g := range gauges {
			sums[series{g.desc, worker, ""}] += g.value(load)
		}
		for transport, count := range load.Endpoints {
			sums[series{openEndpoints, worker, status.Printable(transport)}] += count
		}
	}
	for s, sum := range sums {
		labels := []string{s.worker}
		if s.desc == openEndpoints {
			labels = append(labels, s.transport)
		}
		out <- prometheus.MustNewConstMetric(s.desc, prometheus.GaugeValue, float64(sum), labels...)
	}
}
