package proto

import (
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/uct"
)

// An unexpected eager message is copied once more. This is the share that is taken to be unexpected.
const unexpectedShare = 0.25

// A line is a protocol's cost in nanoseconds, for the sizes that it can carry.
type line struct {
	protocol       Protocol
	first, last    int
	fixed, perByte float64
}

func (l line) getCost(size int) float64 { return l.fixed + l.perByte*float64(size) }

func getFixedCost(cost uct.Cost) float64 { return cost.Latency + cost.Overhead }

// A costModel is what the lines of all protocols are derived from, for one operation.
type costModel struct {
	Options
	limits          operationLimits
	trip            float64 // one record, from sender to receiver
	eagerPerByte    float64
	lastEager       int
	firstRendezvous int
}

func newCostModel(operation Operation, options Options) *costModel {
	message := options.Message.Message
	m := &costModel{Options: options, limits: operations[operation], trip: getFixedCost(message)}
	if options.Scheme == Copy || !m.limits.protocols.has(RendezvousGet) {
		m.Get = nil
	}
	if options.Scheme == Copy || !m.limits.protocols.has(RendezvousMap) {
		m.Map = nil
	}
	m.eagerPerByte = message.PerByte + unexpectedShare*options.CopyCost
	switch {
	case options.Threshold >= 0:
		m.lastEager = min(options.Threshold-1, options.EagerLimit)
		m.firstRendezvous = m.lastEager + 1
	case m.limits.alwaysExpected && !options.HasBulkLane:
		m.lastEager = MaxExpectedEager
		m.eagerPerByte = message.PerByte
	default:
		m.lastEager = min(MaxEager, options.EagerLimit)
	}
	if m.limits.minEager > 0 {
		m.lastEager = max(m.lastEager, m.limits.minEager)
		m.firstRendezvous = max(m.firstRendezvous, m.limits.minEager+1)
	}
	if m.limits.maxEager > 0 {
		m.lastEager = min(m.lastEager, m.limits.maxEager)
		m.firstRendezvous = min(m.firstRendezvous, m.limits.maxEager+1)
	}
	if m.limits.protocols&eagerProtocols == 0 {
		m.firstRendezvous = 0
	}
	return m
}

// getLines returns the lines of every protocol that the operation allows.
func (m *costModel) getLines() (lines []line) {
	for protocol := range ProtocolCount {
		if !m.limits.protocols.has(protocol) {
			continue
		}
		for _, l := range protocols[protocol].getLines(m) {
			l.protocol = protocol
			lines = append(lines, l)
		}
	}
	return lines
}

// addStaging returns a line whose data crosses the message lane, with the copies that device memory needs for that.
func (m *costModel) addStaging(l line) (lines []line) {
	for _, staging := range m.Staging {
		lines = append(lines, line{
			first: l.first, last: min(l.last, staging.MaxLength),
			fixed: l.fixed + getFixedCost(staging.Cost), perByte: l.perByte + staging.Cost.PerByte,
		})
	}
	if len(m.Staging) == 0 {
		return []line{l}
	}
	return lines
}

func getOnlyLine(*costModel) []line { return []line{{last: unlimited}} }

func getEagerLines(m *costModel) []line {
	last := min(m.Message.MaxShort, m.Message.MaxBuffered, m.lastEager)
	if m.limits.maxSingle > 0 {
		last = min(last, m.limits.maxSingle)
	}
	return m.addStaging(line{last: last, fixed: m.trip, perByte: m.eagerPerByte})
}

func getEagerMultiLines(m *costModel) []line {
	return m.addStaging(line{last: m.lastEager, fixed: m.trip + m.Message.Message.Overhead, perByte: m.eagerPerByte})
}

// The receive of a very short message then needs no round trip. Device memory would have to be staged before its RTS.
func getInlineLines(m *costModel) []line {
	if len(m.Staging) > 0 {
		return nil
	}
	return []line{{last: min(wire.MaxInlinePayload, m.lastEager), fixed: 2 * m.trip, perByte: m.Message.Message.PerByte}}
}

func (m *costModel) getCopyLine() line {
	return line{first: m.firstRendezvous, last: unlimited, fixed: 3 * m.trip, perByte: m.Message.Message.PerByte}
}

// getRegistrationCost returns what a key costs for each message.
func (m *costModel) getRegistrationCost() uct.Cost {
	if m.Get.Cached { // programs reuse their buffers; what remains is to read the validation word
		return uct.Cost{Overhead: getFixedCost(m.Get.Transfer)}
	}
	return m.Get.Registration
}

// alwaysSendsKey reports whether a key costs less than a trip. It then goes with every RTS, so that the
// receiver can choose by what it measures, and need not wait for a sender that computes.
func (m *costModel) alwaysSendsKey() bool {
	if m.Get == nil || len(m.Staging) > 0 {
		return false
	}
	registration := m.getRegistrationCost()
	return registration.Overhead < m.trip && registration.PerByte == 0
}

func getCopyLines(m *costModel) []line {
	if m.Map != nil || m.Get != nil && (m.Scheme == Get || m.alwaysSendsKey()) {
		return nil // the receiver of a key may still send an RTR
	}
	return m.addStaging(m.getCopyLine())
}

func getGetLines(m *costModel) []line {
	if m.Get == nil || m.Map != nil { // a mapping needs neither a registration nor a system call
		return nil
	}
	registration := m.getRegistrationCost()
	lines := []line{{
		first: m.firstRendezvous, last: unlimited,
		fixed:   2*m.trip + getFixedCost(m.Get.Transfer) + getFixedCost(registration),
		perByte: m.Get.Transfer.PerByte + registration.PerByte,
	}}
	if m.Scheme == Auto && m.alwaysSendsKey() {
		lines = append(lines, m.getCopyLine())
	}
	return lines
}

func getMapLines(m *costModel) []line {
	if m.Map == nil {
		return nil
	}
	return []line{{first: m.firstRendezvous, last: unlimited, fixed: 2*m.trip + getFixedCost(m.Map.Transfer), perByte: m.Map.Transfer.PerByte}}
}
