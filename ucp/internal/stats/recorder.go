package stats

import (
	"time"

	"go.uber.org/zap"

	"github.com/gocx-project/gocx/ucp/internal/rcache"
	"github.com/gocx-project/gocx/ucs/debug"
	"github.com/gocx-project/gocx/ucs/debug/eventlog"
	"github.com/gocx-project/gocx/ucs/debug/statseg"
	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/ucs/stats"
	"github.com/gocx-project/gocx/ucs/sys"
)

// A Recorder holds a worker's statistics.
//
// No other goroutine may read a single-owner worker, so whoever polls a worker publishes
// its snapshot: once a second, and after some calls from which an owner may go on to compute.
type Recorder struct {
	Counters Counters
	// Log is the worker's log. It also writes to the event log, whatever the log's level.
	Log *zap.Logger

	config    Config
	segment   *statseg.Segment
	counters  []stats.NamedCounter // those that snapshots show
	rank      int
	snapshot  Snapshot
	endpoints pool.Queue[*Endpoint]

	closedTraffic  statseg.Traffic // of the endpoints that were torn down
	meter          rateMeter
	clockOffset    int64         // eventlog.Now() - sys.Now()
	lastPeriodicAt time.Duration // sys.Now() of the last periodic snapshot
	nextSnapshotAt time.Duration // earliest sys.Now() for an unscheduled snapshot

	// What the event log may still spend until the next periodic snapshot.
	clockReadsLeft, errorTextsLeft int
	lastEventAt                    time.Duration
}

// Config describes the worker of a [Recorder].
type Config struct {
	WorkerName    string
	SingleOwner   bool
	Log           *zap.Logger
	Loop          *poll.Loop
	CacheCounters *rcache.Counters
	// Collect describes the worker to a snapshot.
	Collect func(*Snapshot)
}

const (
	// Unscheduled snapshots take at most 1/snapshotCostRatio of a worker's time,
	snapshotCostRatio = 1000
	// and the allowance of snapshotBurst may accumulate.
	snapshotBurst = 200 * time.Millisecond
)

// Open creates the statistics segment.
func (r *Recorder) Open(config Config) (err error) {
	if r.segment, err = statseg.New(config.WorkerName); err != nil {
		return err
	}
	r.config = config
	r.lastPeriodicAt = sys.Now()
	r.nextSnapshotAt = -snapshotBurst
	r.clockOffset = eventlog.Now() - int64(r.lastPeriodicAt)
	r.rank = -1
	if rank, known := debug.Rank(); known {
		r.rank = rank
	}
	r.counters = stats.List(&r.Counters)
	for _, counter := range stats.List(config.CacheCounters) {
		counter.Name = "cache_" + counter.Name
		r.counters = append(r.counters, counter)
	}
	r.resetEventBudget()
	r.Log = teeToEventLog(config.Log, r.segment.EventLog)
	return nil
}

// Close removes the segment. The counters stay readable.
func (r *Recorder) Close() {
	r.Counters.Traffic.raiseTo(r.sumTraffic())
	r.segment.Close()
}

// Publish publishes a snapshot now.
func (r *Recorder) Publish() { r.publish(sys.Now(), 0) }

// PublishPeriodic publishes the snapshot of each second, which also measures the rates.
func (r *Recorder) PublishPeriodic() {
	now := sys.Now()
	r.resetEventBudget()
	r.publish(now, now-r.lastPeriodicAt)
	r.lastPeriodicAt = now
}

// PublishIfCheap publishes an unscheduled snapshot, unless recent ones have used up their allowance.
func (r *Recorder) PublishIfCheap(now time.Duration) {
	if now < r.nextSnapshotAt {
		return
	}
	r.publish(now, 0)
	// The cap keeps a preemption, which is no cost of the snapshot, from blocking later ones for long.
	cost := min(snapshotCostRatio*(sys.Now()-now), time.Second)
	r.nextSnapshotAt = max(r.nextSnapshotAt, now-snapshotBurst) + cost
}

// publish allocates nothing. Unless interval is 0 it also measures the rates over that time.
func (r *Recorder) publish(now, interval time.Duration) {
	total := r.sumTraffic()
	r.Counters.Traffic.raiseTo(total)
	for _, counter := range r.counters {
		r.segment.AddCounter(counter.Name, counter.Load())
	}
	r.snapshot = Snapshot{segment: r.segment, interval: interval, Summary: statseg.Summary{
		Timestamp: r.clockOffset + int64(now), Rank: r.rank, SingleOwner: r.config.SingleOwner, TrafficStats: r.meter.measure(total, interval),
	}}
	r.config.Collect(&r.snapshot)
	r.segment.Publish(&r.snapshot.Summary)
}
