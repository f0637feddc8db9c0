package stats

import (
	"time"

	"github.com/gocx-project/gocx/ucs/debug/statseg"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/ucs/stats"
)

// An Endpoint is the statistics of one endpoint.
type Endpoint struct {
	Traffic statseg.Traffic
	// The messages in Traffic.Sent that were not single-fragment eager.
	MultiFragmentSends, RendezvousSends uint64

	link       pool.Link[*Endpoint]
	meter      rateMeter
	transports string
	// transportHeldSince is the first snapshot in which only the transport had sends; see Snapshot.AddTransportSends.
	transportHeldSince int64
}

// CountSend counts a tagged or active message that has started.
func (e *Endpoint) CountSend(length int) {
	e.Traffic.Sent++
	e.Traffic.SentBytes += uint64(length)
}

// CountReceive counts a tagged or active message that has reached a receive or a handler.
func (e *Endpoint) CountReceive(length int) {
	e.Traffic.Received++
	e.Traffic.ReceivedBytes += uint64(length)
}

// CountRMA counts the bytes of a put, get or atomic that has succeeded.
func (e *Endpoint) CountRMA(length int) { e.Traffic.RMABytes += uint64(length) }

// AddEndpoint includes an endpoint in the worker's totals. Transports names its lanes.
func (r *Recorder) AddEndpoint(e *Endpoint, transports string) {
	e.transports = transports
	e.link.Value = e
	r.endpoints.Push(&e.link)
	r.Counters.Endpoints.Inc()
}

// RemoveEndpoint keeps only the traffic of an endpoint that has been torn down.
func (r *Recorder) RemoveEndpoint(e *Endpoint) {
	e.link.Remove()
	r.closedTraffic = combineTraffic(r.closedTraffic, e.Traffic, add)
}

func (r *Recorder) sumTraffic() statseg.Traffic {
	total := r.closedTraffic
	for e := range r.endpoints.All() {
		total = combineTraffic(total, e.Traffic, add)
	}
	return total
}

func combineTraffic(a, b statseg.Traffic, combine func(a, b uint64) uint64) statseg.Traffic {
	return statseg.Traffic{
		Sent: combine(a.Sent, b.Sent), SentBytes: combine(a.SentBytes, b.SentBytes),
		Received: combine(a.Received, b.Received), ReceivedBytes: combine(a.ReceivedBytes, b.ReceivedBytes),
		RMABytes: combine(a.RMABytes, b.RMABytes),
	}
}

func add(a, b uint64) uint64 { return a + b }

// A rateMeter has the traffic at the last periodic snapshot, and its rate in the interval before that.
type rateMeter statseg.TrafficStats

// measure also takes a new reading unless interval is 0.
func (m *rateMeter) measure(total statseg.Traffic, interval time.Duration) statseg.TrafficStats {
	if interval > 0 && total == m.Total {
		m.Rate = statseg.Traffic{}
	} else if interval > 0 {
		perSecond := func(before, now uint64) uint64 { return uint64(float64(now-before)/interval.Seconds() + 0.5) }
		m.Rate = combineTraffic(m.Total, total, perSecond)
		m.Total = total
	}
	return statseg.TrafficStats{Total: total, Rate: m.Rate}
}

func (c *trafficCounters) raiseTo(total statseg.Traffic) {
	raise := func(counter *stats.Counter, value uint64) { counter.Add(value - counter.Load()) }
	raise(&c.Sent, total.Sent)
	raise(&c.SentBytes, total.SentBytes)
	raise(&c.Received, total.Received)
	raise(&c.ReceivedBytes, total.ReceivedBytes)
	raise(&c.RMABytes, total.RMABytes)
}
