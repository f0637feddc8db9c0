package top

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/gocx-project/gocx/ucs/debug/statseg"
)

// A screen collects text, and aligns each run of rows.
type screen struct{ *tabwriter.Writer }

func (s screen) printLine(format string, args ...any) { _, _ = fmt.Fprintf(s, format+"\n", args...) } // writes to memory cannot fail

func (s screen) printRow(cells ...string) { s.printLine("%s", strings.Join(cells, "\t")) }

func render(processes []process, o *options) string {
	var text strings.Builder
	s := screen{tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)}
	switch {
	case len(processes) == 0:
		s.printLine("No process of yours has an open gocx worker.")
	case o.pid == 0 && !o.pending:
		s.printOverview(processes)
	default:
		for _, p := range processes {
			s.printProcess(p, o.pending)
		}
	}
	_ = s.Flush()
	return text.String()
}

func (s screen) printOverview(processes []process) {
	s.printLine("PID\tRANK\tCOMMAND\tWORKER\tSTATE\tPEERS\tTRANSPORTS\tOUT/s\tIN/s\tPENDING\tOLDEST\tUNEXPECTED\tERRORS")
	for _, p := range processes {
		for i, w := range p.Workers {
			oldest := "-"
			if len(w.Pending) > 0 {
				oldest = formatSeconds(w.Pending[0].Age)
			}
			s.printRow(strconv.Itoa(p.PID), p.formatRank(), p.Command, cmp.Or(w.Name, strconv.Itoa(i)), w.formatState(), strconv.Itoa(w.Endpoints), w.formatTransports(),
				formatSent(w.Rate), formatReceived(w.Rate), w.formatCount(len(w.Pending)), oldest, strconv.Itoa(w.UnexpectedCount),
				formatScaled(w.Counters["endpoint_failures"]+w.Counters["failed_operations"]))
		}
	}
	for _, p := range processes {
		s.printError(p)
	}
}

func (s screen) printError(p process) {
	if p.Error != "" {
		s.printLine("process %d (%s): %s", p.PID, p.Command, p.Error)
	}
}

func (s screen) printProcess(p process, pending bool) {
	s.printError(p)
	for i, w := range p.Workers {
		kind := "default"
		if w.SingleOwner {
			kind = "single owner"
		}
		s.printLine("process %d (%s), rank %s, worker %s (%s): %s", p.PID, p.Command, p.formatRank(), cmp.Or(w.Name, strconv.Itoa(i)), kind, w.explainState())
		if pending {
			s.printRequests(w)
			s.printUnexpected(w)
		} else {
			s.printWorkerStats(w)
			s.printPeers(w)
		}
		if !pending || w.isStale() {
			s.printEvents(w.Events)
		} else if len(w.Pending) == 0 { // such as between retries of a failed dial
			s.printEvents(w.Events[max(len(w.Events)-1, 0):])
		}
		s.printLine("")
	}
}

// isStale reports whether the worker has stopped publishing snapshots, so that its last one may be out of date.
func (w *worker) isStale() bool { return w.State == notPolling || w.State == stopped }

func (w *worker) formatState() string {
	if w.State == notPolling {
		return "not polling"
	}
	return w.State
}

func (w *worker) explainState() string {
	asOf := "\n  The snapshot is " + formatSeconds(w.Age) + " old and omits later requests. Events and Dial, Connect and Accept calls are current."
	switch {
	case w.State == stopped:
		return "stopped by a signal or a debugger, so its peers wait." + asOf
	case w.State == notPolling && w.SingleOwner:
		return "not polling. Its owner is not in a gocx call, so its requests make no progress." + asOf
	case w.State == notPolling:
		return "not polling. A handler has not returned, or the process gets no CPU time." + asOf
	case w.State == waiting:
		return "waiting in a call"
	}
	return w.State
}

func (s screen) printWorkerStats(w worker) {
	s.printLine("  traffic:  out %s/s, in %s/s, one-sided %sB/s; total out %s, in %s, one-sided %sB",
		formatSent(w.Rate), formatReceived(w.Rate), formatScaled(w.Rate.RMABytes), formatSent(w.Total), formatReceived(w.Total), formatScaled(w.Total.RMABytes))
	s.printLine("  queues:   %s receives posted, %d sends in progress, %d unexpected messages, %d of %d headers, %d bytes of unhandled active messages",
		w.formatCount(w.Receives), w.Sends, w.UnexpectedCount, w.Headers, w.HeaderBudget, w.UnhandledBytes)
	s.printLine("  cache:    %d hits, %d misses, %d evictions", w.Counters["cache_hits"], w.Counters["cache_misses"], w.Counters["cache_evictions"])
	s.printLine("  errors:   %d endpoints, %d operations, %d registrations, %d rails",
		w.Counters["endpoint_failures"], w.Counters["failed_operations"], w.Counters["failed_registrations"], w.Counters["failed_rails"])
	s.printLine("  counters: %d direct reads, %d unexpected messages, %d parks", w.Counters["direct_reads"], w.Counters["unexpected_messages"], w.Counters["parks"])
}

func (s screen) printPeers(w worker) {
	if len(w.Peers) > 0 {
		s.printLine("\n  TRANSPORTS\tOUT/s\tIN/s\tEAGER\tFRAG\tRNDV\tRNDV-THRESH\tSENDS\tUNEXPECTED\tUNREAD\tEAGER-CREDIT\tRTS-CREDIT\tSTREAM-CREDIT\tPEER")
	}
	for _, p := range w.Peers {
		if p.Rails > 1 {
			p.Transports += fmt.Sprintf(" (%d rails)", p.Rails)
		}
		if p.Closing {
			p.Name += " (closing)"
		}
		sends := strconv.Itoa(p.Sends)
		if p.LaneFull {
			sends += " (full)"
		}
		s.printRow("  "+p.Transports, formatSent(p.Rate), formatReceived(p.Rate), formatScaled(p.Eager), formatScaled(p.Fragmented), formatScaled(p.Rendezvous),
			formatScaled(p.RendezvousThreshold)+"B", sends, strconv.Itoa(p.UnexpectedCount), formatScaled(p.UnreadBytes)+"B",
			formatScaled(p.EagerCredit)+"B", strconv.Itoa(p.RTSCredit), formatScaled(p.StreamCredit)+"B", p.Name)
	}
	s.printOmittedCount(w.Endpoints - len(w.Peers))
}

func (s screen) printOmittedCount(count int) {
	if count > 0 {
		s.printLine("  and %d more", count)
	}
}

func (s screen) printRequests(w worker) {
	switch {
	case len(w.Pending) > 0 || w.Truncated:
		s.printLine("  AGE\tREQUEST\tTAG\tBYTES\tWAITS FOR\tPEER")
	case w.isStale():
		s.printLine("  No request was pending in the snapshot.")
	default:
		s.printLine("  No request is pending.")
	}
	for _, r := range w.Pending {
		length := strconv.Itoa(r.Length)
		if r.TransferredBytes > 0 {
			length = strconv.Itoa(r.TransferredBytes) + "/" + length
		} else if r.Length == 0 {
			length = "-"
		}
		s.printRow("  "+formatSeconds(r.Age), r.Op, formatTag(r), length, r.WaitReason, cmp.Or(r.Peer, "any"))
	}
	if w.Truncated {
		s.printLine("  and more")
	}
}

func formatTag(r statseg.Request) string {
	switch {
	case !r.Tagged:
		return "-"
	case r.Ignore == ^uint64(0):
		return "any"
	case r.Ignore != 0:
		return fmt.Sprintf("%#x ignoring %#x", r.Tag, r.Ignore)
	}
	return fmt.Sprintf("%#x", r.Tag)
}

func (s screen) printUnexpected(w worker) {
	if w.UnhandledAMCount > 0 {
		s.printLine("\n  %d active messages wait for SetHandler.", w.UnhandledAMCount)
	}
	if len(w.Unexpected) > 0 {
		s.printLine("\n  Unexpected messages (no matching receive):\n  TAG\tBYTES\tPEER")
		for _, m := range w.Unexpected {
			s.printLine("  %#x\t%d\t%s", m.Tag, m.Length, m.Peer)
		}
		s.printOmittedCount(w.UnexpectedCount - len(w.Unexpected))
	}
}

func (s screen) printEvents(events []event) {
	if len(events) > 0 {
		s.printLine("\n  AGO\tEVENT")
	}
	for _, e := range events {
		s.printRow("  "+formatSeconds(e.Age), e.Text)
	}
}

func (p *process) formatRank() string {
	if p.Rank == nil {
		return "-"
	}
	return strconv.Itoa(*p.Rank)
}

func (w *worker) formatTransports() string {
	used := map[string]bool{}
	for _, p := range w.Peers {
		used[p.Transports] = true
	}
	return cmp.Or(strings.Join(slices.Sorted(maps.Keys(used)), ","), "-")
}

// formatCount appends "+" to count if the request list was truncated.
func (w *worker) formatCount(count int) string {
	if w.Truncated {
		return strconv.Itoa(count) + "+"
	}
	return strconv.Itoa(count)
}

func formatSent(t statseg.Traffic) string {
	return formatScaled(t.Sent) + " " + formatScaled(t.SentBytes) + "B"
}

func formatReceived(t statseg.Traffic) string {
	return formatScaled(t.Received) + " " + formatScaled(t.ReceivedBytes) + "B"
}

// formatScaled returns three significant digits and an SI prefix.
func formatScaled[T int | uint64](n T) string {
	value := float64(n)
	prefix := ""
	for rest := "kMGTPE"; value >= 999.5; rest = rest[1:] {
		value = value / 1000
		prefix = rest[:1]
	}
	return strconv.FormatFloat(value, 'g', 3, 64) + prefix
}

func formatSeconds(age float64) string {
	return time.Duration(age * float64(time.Second)).Round(100 * time.Millisecond).String()
}
