package trace

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
)

// A report is the result of a trace, and the source of both text and JSON.
type report struct {
	PID         int           `json:"pid"`
	Name        string        `json:"name"`
	Duration    time.Duration `json:"duration_ns"`
	Ended       bool          `json:"ended"`
	CPU         cpuWaits      `json:"cpu_wait"`
	Connections []connection  `json:"connections"`
	Incomplete  bool          `json:"incomplete"` // the process used more than maxSockets sockets
}

type cpuWaits struct {
	Count   uint64        `json:"count"`
	Long    uint64        `json:"over_1ms"`
	Total   time.Duration `json:"total_ns"`
	Longest time.Duration `json:"longest_ns"`
}

type connection struct {
	Peer           netip.AddrPort `json:"peer"`
	Local          netip.AddrPort `json:"local"`
	Segments       uint64         `json:"segments_received"`
	Retransmits    uint64         `json:"retransmits"`
	ResetsReceived uint64         `json:"resets_received"`
	ResetsSent     uint64         `json:"resets_sent"`
	RTT            time.Duration  `json:"rtt_ns,omitzero"`
	MaxRTT         time.Duration  `json:"max_rtt_ns,omitzero"`
}

func (t *tracer) readReport() (*report, error) {
	r := &report{PID: t.process.pid, Name: t.process.name, Duration: time.Since(t.startedAt), Ended: t.process.hasExited(), Connections: []connection{}}
	if err := errors.Join(t.readWaits(r), t.readSockets(r)); err != nil {
		return nil, fmt.Errorf("reading the kernel's counts: %w", err)
	}
	return r, nil
}

func (t *tracer) readWaits(r *report) error {
	var records []waitRecord
	var now unix.Timespec
	if err := errors.Join(t.waits.Lookup(uint32(0), &records), unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)); err != nil {
		return err
	}
	// A starved thread's worst wait may be the one that has not ended. The map changes
	// meanwhile, which can bring a task up twice, or end the walk early.
	unfinished := map[uint64]time.Duration{}
	var task uint64
	var since int64
	for entries := t.waiting.Iterate(); entries.Next(&task, &since); {
		if wait := time.Duration(now.Nano() - since); wait >= longWait {
			unfinished[task] = min(wait, r.Duration)
		}
	}
	for _, wait := range unfinished {
		records = append(records, waitRecord{Count: 1, Long: 1, Total: uint64(wait), Longest: uint64(wait)})
	}
	for _, record := range records {
		r.CPU = cpuWaits{r.CPU.Count + record.Count, r.CPU.Long + record.Long, r.CPU.Total + time.Duration(record.Total), max(r.CPU.Longest, time.Duration(record.Longest))}
	}
	return nil
}

func (t *tracer) readSockets(r *report) error {
	const eighth = time.Microsecond / 8
	var inode uint64
	var s socketRecord
	entries := t.sockets.Iterate()
	count := 0
	for ; entries.Next(&inode, &s); count++ {
		e := s.getAddresses()
		if s.Family == 0 {
			e = t.initialConnections[inode]
		}
		if e.peer.Port() != 0 {
			r.Connections = append(r.Connections, connection{
				e.peer, e.local, s.Segments, s.Retransmits, s.ResetsReceived, s.ResetsSent, time.Duration(s.RTT) * eighth, time.Duration(max(s.RTT, s.MaxRTT)) * eighth,
			})
		}
	}
	r.Incomplete = count >= maxSockets
	slices.SortFunc(r.Connections, func(a, b connection) int {
		return cmp.Or(cmp.Compare(b.ResetsReceived+b.ResetsSent, a.ResetsReceived+a.ResetsSent), cmp.Compare(b.Retransmits, a.Retransmits),
			a.Peer.Compare(b.Peer), a.Local.Compare(b.Local))
	})
	return entries.Err()
}

func (r *report) formatText() string {
	var out strings.Builder
	line := func(format string, args ...any) { out.WriteString(fmt.Sprintf(format, args...) + "\n") }
	ending := ""
	if r.Ended {
		ending = ", until it exited"
	}
	line("Process %d (%s), for %v%s\n", r.PID, status.Printable(r.Name), r.Duration.Round(time.Millisecond), ending)
	line("Its threads waited %s for a CPU, in %d waits; %d took over %v, and the longest %s.\n",
		formatMilliseconds(r.CPU.Total), r.CPU.Count, r.CPU.Long, longWait, formatMilliseconds(r.CPU.Longest))
	if len(r.Connections) == 0 {
		line("It has no TCP connection. Shared memory and RDMA do not pass through the kernel.")
		return out.String()
	}
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0) // over a builder, which cannot fail
	_, _ = fmt.Fprintln(table, "PEER\tLOCAL\tSEGMENTS IN\tRETRANSMITS\tRESETS IN\tRESETS OUT\tRTT\tMAX RTT")
	for _, c := range r.Connections {
		rtt := "-\t-"
		if c.MaxRTT > 0 {
			rtt = formatMilliseconds(c.RTT) + "\t" + formatMilliseconds(c.MaxRTT)
		}
		_, _ = fmt.Fprintf(table, "%v\t%v\t%d\t%d\t%d\t%d\t%s\n", c.Peer, c.Local, c.Segments, c.Retransmits, c.ResetsReceived, c.ResetsSent, rtt)
	}
	_ = table.Flush()
	if r.Incomplete {
		line("\nOnly its first %d sockets were traced.", maxSockets)
	}
	return out.String()
}

func formatMilliseconds(d time.Duration) string { return fmt.Sprintf("%.3f ms", d.Seconds()*1e3) }
