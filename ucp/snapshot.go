package ucp

import (
	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/stats"
	"github.com/gocx-project/gocx/ucs/debug/statseg"
)

// collectSnapshot has each package describe its state, for gocx top. It allocates nothing.
func (w *Worker) collectSnapshot(snapshot *stats.Snapshot) {
	snapshot.BeginRequests()
	w.tag.SnapshotPosted(snapshot)
	snapshot.BeginRequests()
	w.tag.SnapshotProbes(snapshot)
	for ep := range w.endpoints {
		ep.snapshotRequests(snapshot)
	}
	w.tag.SnapshotUnexpected(snapshot)
	for ep := range w.endpoints { // last, since the segment may have no space for them all
		ep.snapshotPeer(snapshot)
	}

	g := &w.lastGauges
	w.gaugesMu.Lock()
	w.measureGauges(g)
	w.gaugesMu.Unlock()
	snapshot.Waiting = w.sched.IsApplicationWaiting()
	snapshot.Endpoints = len(w.endpoints)
	snapshot.Sends = g.Sends
	snapshot.Headers, snapshot.HeaderBudget = g.Headers, g.HeaderBudget
	snapshot.UnhandledBytes, snapshot.UnhandledAMCount = g.UnhandledBytes, w.am.UnhandledCount()
}

func (ep *Endpoint) snapshotRequests(snapshot *stats.Snapshot) {
	ep.transfers.SnapshotReceives(snapshot)
	ep.stream.core.SnapshotReads(snapshot)
	unlisted := ep.conn.ActiveSends()
	if unlisted > 0 {
		unlisted -= ep.transfers.SnapshotSends(snapshot) + ep.rma.SnapshotOperations(snapshot)
	}
	snapshot.AddTransportSends(&ep.conn.Stats, ep.String(), unlisted)
}

func (ep *Endpoint) snapshotPeer(snapshot *stats.Snapshot) {
	conn := &ep.conn
	entry := statseg.Peer{Name: ep.String(), Rails: max(len(conn.Rails), 1), Closing: conn.State() >= lane.Closing, Sends: conn.ActiveSends(), LaneFull: conn.IsBacklogged()}
	ep.tag.Snapshot(&entry)
	ep.stream.core.Snapshot(&entry)
	snapshot.UnexpectedCount += entry.UnexpectedCount
	snapshot.AddPeer(&conn.Stats, &entry)
}
