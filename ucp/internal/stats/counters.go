// Package stats is what a worker tells about itself: its counters, its event log,
// and the snapshots that it publishes in a statistics segment for gocx top.
//
// It knows no protocol. Other packages count and record events here, and describe
// their own state to a [Snapshot] when they are asked. Methods need the worker's
// lock unless they say otherwise.
package stats

import (
	"github.com/gocx-project/gocx/ucp/internal/wireup"
	"github.com/gocx-project/gocx/ucs/stats"
)

// Counters is a worker's counters. Any goroutine may read them.
type Counters struct {
	Handshakes          wireup.Counters
	Traffic             trafficCounters
	FailedOperations    stats.Counter `stat:"failed_operations"    help:"Operations that ended with an error other than a cancellation."`
	Endpoints           stats.Counter `stat:"endpoints"            help:"Endpoints created."`
	EndpointFailures    stats.Counter `stat:"endpoint_failures"    help:"Endpoints that ended other than by a close."`
	Parks               stats.Counter `stat:"parks"                help:"Times that the worker parked."`
	UnexpectedMessages  stats.Counter `stat:"unexpected_messages"  help:"Tagged messages that arrived before their receive."`
	RendezvousSends     stats.Counter `stat:"rendezvous_sends"     help:"Messages sent by rendezvous, for their size or for lack of eager credit."`
	RendezvousGets      stats.Counter `stat:"direct_reads"         help:"Rendezvous messages read directly from their sender's memory."`
	HeaderBudgetStalls  stats.Counter `stat:"header_budget_stalls" help:"Times that a sender had to wait for the header budget."`
	FailedRails         stats.Counter `stat:"failed_rails"         help:"Extra rails that failed while their endpoint stayed open."`
	DeviceCopies        stats.Counter `stat:"device_copies"        help:"Copies of device memory within this process, mostly to stage it."`
	DeviceFallbacks     stats.Counter `stat:"device_fallbacks"     help:"Times that device memory could not take the cheapest path."`
	FailedRegistrations stats.Counter `stat:"failed_registrations" help:"Buffers copied because they could not be registered."`
}

// trafficCounters follow the endpoints' traffic with each snapshot, so that a message costs no atomic operation.
type trafficCounters struct {
	Sent          stats.Counter `stat:"sent_messages"     help:"Tagged and active messages sent, or started by rendezvous."`
	SentBytes     stats.Counter `stat:"sent_bytes"        help:"Bytes of those messages, and of streams."`
	Received      stats.Counter `stat:"received_messages" help:"Tagged and active messages that reached a receive or a handler."`
	ReceivedBytes stats.Counter `stat:"received_bytes"    help:"Bytes of those messages, and of streams."`
	RMABytes      stats.Counter `stat:"accessed_bytes"    help:"Bytes of this side's puts, gets and atomics."`
}
