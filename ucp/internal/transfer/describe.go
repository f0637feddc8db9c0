package transfer

import (
	"fmt"
	"strings"

	"github.com/gocx-project/gocx/ucp/internal/proto"
	"github.com/gocx-project/gocx/ucp/internal/stats"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/debug/statseg"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// SnapshotReceives lists the matched messages whose data has yet to arrive.
func (p *Peer) SnapshotReceives(snapshot *stats.Snapshot) {
	if p.conn.ActiveReceives() == 0 {
		return
	}
	if p.receivingEager != nil {
		p.receivingEager.addToSnapshot(snapshot)
	}
	examined := 0
	for _, r := range p.inbound { // most may be unmatched
		examined++
		if examined > stats.MaxListedRequests {
			snapshot.Truncated = true
			return
		}
		r.addToSnapshot(snapshot)
	}
}

func (r *Recv) addToSnapshot(snapshot *stats.Snapshot) {
	if r.request == nil || r.policy.SnapshotOp == "" || !snapshot.Reserve() {
		return
	}
	entry := statseg.Request{Op: r.policy.SnapshotOp, Tagged: r.policy.IsTagged, Tag: r.Info().Tag, Length: r.length, TransferredBytes: r.received, WaitReason: stats.WaitData}
	if r.get != nil {
		entry.WaitReason = stats.WaitGet
	}
	r.request.AddToSnapshot(snapshot, r.peer.conn, entry)
}

// SnapshotSends lists the sends that are in a queue or wait for the peer, and returns how many it found.
func (p *Peer) SnapshotSends(snapshot *stats.Snapshot) (count int) {
	for i := range queueCount {
		count += snapshotQueue(snapshot, p.getQueue(i))
	}
	count += snapshotQueue(snapshot, &p.sendingEager)
	for _, s := range p.outbound {
		if !snapshot.Reserve() {
			break
		}
		if s.link.Queued() {
			continue
		}
		count++
		if s.queuedChunks+s.pendingOnLane+s.pendingOnRails > 0 {
			s.addToSnapshot(snapshot, stats.WaitTransport)
		} else {
			s.addToSnapshot(snapshot, s.policy.WaitReason)
		}
	}
	return count
}

func snapshotQueue(snapshot *stats.Snapshot, queue *pool.Queue[*Send]) (count int) {
	for s := range queue.All() {
		count++
		switch {
		case !snapshot.Reserve():
			return count
		case count > 1:
			s.addToSnapshot(snapshot, stats.WaitEarlier)
		case s.isReady():
			s.addToSnapshot(snapshot, stats.WaitLane)
		case s.getClass().RTSCredit == nil:
			s.addToSnapshot(snapshot, stats.WaitStreamCredit)
		default:
			s.addToSnapshot(snapshot, stats.WaitTagCredit)
		}
	}
	return count
}

func (s *Send) addToSnapshot(snapshot *stats.Snapshot, waitReason string) {
	if s.policy.SnapshotOp == "" {
		return
	}
	entry := statseg.Request{Op: s.policy.SnapshotOp, Length: s.buffer.Len(), TransferredBytes: s.offset, WaitReason: waitReason}
	if s.policy.IsTagged {
		entry.Tagged, entry.Tag = true, s.label
	}
	s.request.AddToSnapshot(snapshot, s.peer.conn, entry)
}

// ExplainRails describes the rails, one a line.
func (p *Peer) ExplainRails(out *strings.Builder) {
	for _, r := range p.rails.rails {
		fmt.Fprintf(out, "    %-10s rail on %s, %d bytes received", r.lane.Name, status.Printable(r.lane.Device), r.receivedBytes)
		if r.err != nil {
			fmt.Fprintf(out, "; failed: %s", status.Printable(r.err.Error()))
		}
		out.WriteByte('\n')
	}
}

// ExplainProtocols describes the cost tables of tagged messages, and what the receiver has measured.
func (p *Peer) ExplainProtocols(out *strings.Builder) {
	out.WriteString("  tagged messages, by bytes:\n")
	out.WriteString(p.GetTable(proto.TagSend, false).Format("    ", 0, p.describeHostProtocol))
	if mappable := p.GetTable(proto.TagSend, true); mappable.Choose(wire.MaxLength, 0) == proto.RendezvousMap {
		fmt.Fprintf(out, "    from allocated regions, %s from %d on\n", proto.RendezvousMap, mappable.GetRendezvousThreshold())
	}
	fmt.Fprintf(out, "  active messages: eager up to %d bytes, then rendezvous\n", wire.MaxEagerAM)
	for _, accelerator := range p.engine.Lanes.Regions.Accelerators {
		for _, memoryType := range accelerator.Attr.Copies {
			getCopierName := func(size int, toDevice bool) string {
				return p.engine.Staging.GetCopierName(accelerator, memoryType, size, toDevice)
			}
			p.explainDeviceMemory(out, memoryType, getCopierName)
		}
	}
	if err := p.engine.Staging.PinErr(); err != nil {
		fmt.Fprintf(out, "  staging without pinned memory: %s\n", status.Printable(err.Error()))
	}
	if cause := p.conn.StagingCause(); cause != nil {
		fmt.Fprintf(out, "  device memory was last staged because of %s\n", status.Printable(cause.Error()))
	}
	if measured := p.chooser.Format("    "); measured != "" {
		out.WriteString("  rendezvous as measured when receiving:\n" + measured)
	}
}

func (p *Peer) describeHostProtocol(protocol proto.Protocol, _ int) string {
	messageLane, getLane := p.conn.MessageLane(), p.conn.GetLane
	switch {
	case protocol != proto.RendezvousGet:
		return fmt.Sprintf("%s, on %s", protocol, messageLane.Name)
	case p.engine.Settings.Scheme == proto.Auto && getLane.Has(uct.CapSyncTransfer):
		return fmt.Sprintf("%s on %s or by copy on %s, whichever is measured to be faster", protocol, getLane.Name, messageLane.Name)
	}
	return fmt.Sprintf("%s, on %s", protocol, getLane.Name)
}

func (p *Peer) explainDeviceMemory(out *strings.Builder, memoryType memory.Type, getCopierName func(size int, toDevice bool) string) {
	fmt.Fprintf(out, "  tagged messages in %s memory, by bytes:\n", memoryType)
	out.WriteString(p.getDeviceTable(proto.TagSend, memoryType).Format("    ", 1, func(protocol proto.Protocol, size int) string {
		if protocol == proto.RendezvousGet {
			return fmt.Sprintf("%s, on %s", protocol, p.selectDeviceLane(memoryType).Name)
		}
		return fmt.Sprintf("%s, staged by %s and received by %s, on %s", protocol, getCopierName(size, false), getCopierName(size, true), p.conn.MessageLane().Name)
	}))
}
