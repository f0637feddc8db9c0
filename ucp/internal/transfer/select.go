package transfer

import (
	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/proto"
	"github.com/gocx-project/gocx/ucp/internal/region"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
)

// This file finds the cost table for a buffer. The table alone chooses the protocol.

// A hostSource is a kind of host memory that has cost tables of its own.
type hostSource uint8

const (
	contiguousSource hostSource = iota
	noncontiguousSource
	mappableSource // lies in an allocated region that the peer can map
	hostSourceCount
)

// A laneConfig is all that the tables of host memory depend on, so that endpoints can share them.
type laneConfig struct {
	message, get, mapping *region.Domain
	hasRails              bool
	peerCredit            int
}

// Peers choose their credit, so the number of configurations has to be bounded.
const maxLaneConfigs = 64

type hostTables struct {
	options     [hostSourceCount]proto.Options
	byOperation [proto.OperationCount][hostSourceCount]proto.Table
}

// GetPeerCredit returns the bytes that the peer lets this side send ahead of its receives.
func GetPeerCredit(conn *lane.Conn) int {
	return int(min(conn.Link.Limits.EagerCredit, wire.MaxLength))
}

func (e *Engine) getHostTables(conn *lane.Conn) *hostTables {
	config := laneConfig{message: conn.MessageLane().Domain, hasRails: len(conn.Rails) > 0, peerCredit: GetPeerCredit(conn)}
	if conn.GetLane != nil {
		config.get = conn.GetLane.Domain
	}
	if conn.MapLane != nil {
		config.mapping = conn.MapLane.Domain
	}
	if e.hostTables == nil || len(e.hostTables) > maxLaneConfigs {
		e.hostTables = map[laneConfig]*hostTables{}
	}
	if e.hostTables[config] == nil {
		e.hostTables[config] = e.newHostTables(config)
	}
	return e.hostTables[config]
}

func (e *Engine) newHostTables(config laneConfig) *hostTables {
	t := &hostTables{}
	message := &config.message.Attr
	options := proto.Options{
		Message: message, HasBulkLane: config.get != nil || config.mapping != nil || config.hasRails, CopyCost: sys.CopyCost(),
		Threshold: e.Settings.RendezvousThreshold(message.Reach), Scheme: e.Settings.Scheme, EagerLimit: config.peerCredit/2 - wire.EagerOverhead,
	}
	t.options[noncontiguousSource] = options
	if d := config.get; d != nil {
		options.Get = &proto.GetCosts{Transfer: d.Attr.Transfer, Registration: d.Attr.Registration, Cached: d.CachesRegistrations() && e.Lanes.Regions.IsCacheEnabled()}
	}
	t.options[contiguousSource] = options
	if d := config.mapping; d != nil {
		options.Map = &proto.GetCosts{Transfer: d.Attr.Transfer}
	}
	t.options[mappableSource] = options
	for operation := range proto.OperationCount {
		for source, options := range t.options {
			t.byOperation[operation][source] = proto.NewTable(operation, options)
		}
	}
	return t
}

// deviceTables are an endpoint's tables for types of device memory. Each is built at first
// use, and again when a lane has been disabled or a transport has measured its costs.
type deviceTables map[deviceTableKey]deviceTable

type deviceTableKey struct {
	operation  proto.Operation
	memoryType memory.Type
}

type deviceTable struct {
	table   proto.Table
	version int
}

func (p *Peer) getDeviceTable(operation proto.Operation, memoryType memory.Type) proto.Table {
	key := deviceTableKey{operation, memoryType}
	version := p.conn.DisabledLaneCount() + p.engine.Lanes.Regions.CountCalibratedDomains()
	entry := p.deviceTables[key]
	if entry.table == nil || entry.version != version {
		if p.deviceTables == nil {
			p.deviceTables = deviceTables{}
		}
		entry = deviceTable{proto.NewTable(operation, p.getDeviceOptions(memoryType)), version}
		p.deviceTables[key] = entry
	}
	return entry.table
}

// getDeviceOptions takes the peer's copiers to be like this side's.
func (p *Peer) getDeviceOptions(memoryType memory.Type) proto.Options {
	options := p.tables.options[noncontiguousSource]
	if l := p.selectDeviceLane(memoryType); l != nil {
		costs := l.Domain.Costs()
		options.Get = &proto.GetCosts{Transfer: costs.Transfer, Registration: costs.Registration}
		options.HasBulkLane = true
	}
	copiers := p.engine.Staging.ListCopiers(memoryType)
	for _, sender := range copiers {
		for _, receiver := range copiers {
			out, in := sender.Costs().FromDevice, receiver.Costs().ToDevice
			options.Staging = append(options.Staging, proto.StagingCost{
				Cost:      uct.Cost{Latency: out.Latency + in.Latency, Overhead: out.Overhead + in.Overhead, PerByte: out.PerByte + in.PerByte},
				MaxLength: min(sender.GetMaxCopy(), receiver.GetMaxCopy()),
			})
		}
	}
	return options
}

func canExportDevice(l *lane.Lane, memoryType memory.Type) bool {
	return l.CanExport(memoryType) && l.RMAErr() == nil
}

// selectDeviceLane returns the cheapest lane through which the peer can get that type of device memory, or nil.
func (p *Peer) selectDeviceLane(memoryType memory.Type) *lane.Lane {
	return p.conn.SelectLane(func(l *lane.Lane) bool { return canExportDevice(l, memoryType) })
}

// findMappableRegion returns the allocated region that contains a contiguous buffer, if the peer can map it. There must be a MapLane.
func (p *Peer) findMappableRegion(buffer datatype.Buffer) *region.Region {
	owner := buffer.Region()
	if owner == nil || !owner.IsAllocated() {
		owner = p.engine.Lanes.Regions.FindAllocated(buffer.Data())
	}
	if handle := owner.GetHandle(p.conn.MapLane.Domain); !handle.IsValid() {
		return nil
	}
	return owner
}

// ChooseProtocol returns the cheapest protocol for a buffer that follows a class header of that length.
func (p *Peer) ChooseProtocol(operation proto.Operation, buffer datatype.Buffer, headerLength int) proto.Protocol {
	source := contiguousSource
	switch {
	case buffer.IsOnDevice():
		return p.getDeviceTable(operation, buffer.Device().Span.Type()).Choose(buffer.Len(), headerLength)
	case !buffer.IsContiguous():
		source = noncontiguousSource
	case p.conn.MapLane != nil && p.findMappableRegion(buffer) != nil:
		source = mappableSource
	}
	return p.tables.byOperation[operation][source].Choose(buffer.Len(), headerLength)
}

// GetTable returns the operation's table for contiguous host memory, in an allocated region or not.
func (p *Peer) GetTable(operation proto.Operation, inAllocatedRegion bool) proto.Table {
	if inAllocatedRegion {
		return p.tables.byOperation[operation][mappableSource]
	}
	return p.tables.byOperation[operation][contiguousSource]
}
