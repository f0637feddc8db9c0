package perftest

import (
	"context"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/gocx-project/gocx/ucs/sys"
)

const (
	// Taking a sample costs about 40 ns, which is 0.5% of this interval.
	minSampleDuration = 8 * time.Microsecond
	reportInterval    = time.Second
	megabyte          = 1 << 20 // as in ucx_perftest
	picoseconds       = 1000    // in a nanosecond; the histogram's unit
	maxTripTime       = time.Hour
	histogramSig      = 3
)

// A resultRow is a row of the output. Its JSON names are those of the CSV columns.
type resultRow struct {
	Done              int     `json:"-"`
	Seconds           float64 `json:"seconds"`
	PercentileLatency float64 `json:"percentile_lat"` // microseconds
	RecentLatency     float64 `json:"avg_lat"`        // since the previous row
	Latency           float64 `json:"overall_lat"`
	RecentBandwidth   float64 `json:"avg_bw"` // megabytes a second
	Bandwidth         float64 `json:"overall_bw"`
	RecentRate        float64 `json:"avg_mr"` // messages a second
	Rate              float64 `json:"overall_mr"`
}

// A meter times a loop with little overhead, by reading the clock once per sample.
//
// In a ping-pong between processes a sample is one iteration, and the clock is read after the send, during the
// wait for the reply. Otherwise a sample has enough iterations to amortize the clock read.
type meter struct {
	left, stride int // the remaining and total iterations of the current sample
	total        int

	ctx           context.Context
	now           func() time.Duration
	report        func(resultRow)
	size          int
	trips         int           // one-way trips in an iteration
	minSampleTime time.Duration // the minimum duration of a sample; zero keeps it at one iteration
	rank          float64

	started, reported, latest checkpoint
	times                     *hdrhistogram.Histogram
}

// A checkpoint is the iteration count at a timestamp.
type checkpoint struct {
	done      int
	timestamp time.Duration
}

func newMeter(ctx context.Context, total, size int, rank float64) *meter {
	return &meter{
		left: 1, stride: 1, total: total, ctx: ctx, now: sys.Now, size: size, trips: 1, minSampleTime: minSampleDuration, rank: rank,
		times: hdrhistogram.New(1, maxTripTime.Nanoseconds()*picoseconds, histogramSig),
	}
}

func (m *meter) start() {
	m.started.timestamp = m.now()
	m.reported = m.started
	m.latest = m.started
}

func (m *meter) stop() { m.latest = checkpoint{m.total, m.now()} }

// tick counts an iteration, and returns false if the trial has ended.
func (m *meter) tick() bool {
	m.left--
	return m.left > 0 || m.takeSample()
}

func (m *meter) takeSample() bool {
	now := m.now()
	elapsed := now - m.latest.timestamp
	if m.latest.done > 0 { // the first sample ends at the first send, and so measures no trip
		each := min(elapsed, maxTripTime).Nanoseconds() * picoseconds / int64(m.stride*m.trips)
		_ = m.times.RecordValues(each, int64(m.stride)) // within the range
	}
	m.latest = checkpoint{m.latest.done + m.stride, now}
	if elapsed < m.minSampleTime {
		m.stride *= 2
	} else if elapsed > 8*m.minSampleTime {
		m.stride = max(m.stride/2, 1)
	}
	m.left = m.stride
	if now-m.reported.timestamp >= reportInterval && m.latest.done < m.total {
		m.report(m.getRow())
		m.reported = m.latest
		m.latest.timestamp = m.now() // excludes the printing from the next sample
	}
	return m.ctx.Err() == nil
}

func (m *meter) getRow() resultRow {
	f := resultRow{
		Done:          m.latest.done,
		Seconds:       (m.latest.timestamp - m.started.timestamp).Seconds(),
		RecentLatency: m.microsecondsSince(m.reported),
		Latency:       m.microsecondsSince(m.started),
	}
	f.PercentileLatency = f.Latency
	if m.times.TotalCount() > 0 {
		f.PercentileLatency = float64(m.times.ValueAtPercentile(m.rank)) / picoseconds / 1e3
	}
	f.RecentRate = 1e6 / f.RecentLatency
	f.Rate = 1e6 / f.Latency
	f.RecentBandwidth = f.RecentRate * float64(m.size) / megabyte
	f.Bandwidth = f.Rate * float64(m.size) / megabyte
	return f
}

// microsecondsSince returns the mean time of a one-way trip.
func (m *meter) microsecondsSince(then checkpoint) float64 {
	return max(m.latest.timestamp-then.timestamp, 1).Seconds() * 1e6 / float64((m.latest.done-then.done)*m.trips)
}

// combineThreads returns the result of threads that ran concurrently. Latencies are
// per thread. Rates are aggregate, from the first start to the last stop: summing
// the threads' rates would count a shared core twice.
func combineThreads(meters []*meter) resultRow {
	all := meters[0]
	if len(meters) == 1 {
		return all.getRow()
	}
	latency := all.microsecondsSince(all.started)
	for _, m := range meters[1:] {
		latency += m.microsecondsSince(m.started)
		all.started.timestamp = min(all.started.timestamp, m.started.timestamp)
		all.latest.timestamp = max(all.latest.timestamp, m.latest.timestamp)
		all.times.Merge(m.times)
	}
	f := all.getRow()
	threads := float64(len(meters))
	f.Latency = latency / threads
	f.Rate = f.Rate * threads
	f.Bandwidth = f.Bandwidth * threads
	f.coverWholeRun()
	return f
}

func (f *resultRow) coverWholeRun() {
	f.RecentLatency = f.Latency
	f.RecentBandwidth = f.Bandwidth
	f.RecentRate = f.Rate
}
