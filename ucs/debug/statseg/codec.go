package statseg

import (
	"encoding/binary"
	"fmt"

	"github.com/gocx-project/gocx/ucs/status"
)

// A snapshot is a sequence of records, each a kind followed by its fields. A
// change here needs a new version in package eventlog.
const (
	summaryRecord = iota + 1
	counterRecord
	peerRecord
	requestRecord
	messageRecord
)

const (
	maxText = 400
	// No record is longer.
	maxRecord = 3*maxText + 32*binary.MaxVarintLen64
)

// A codec encodes fields to data or decodes them from it, so that each record's layout is written once.
type codec struct {
	data             []byte
	decoding, failed bool
}

func codeIntegers[T int | int64 | uint64](c *codec, fields ...*T) {
	for _, field := range fields {
		if !c.decoding {
			c.data = binary.AppendUvarint(c.data, uint64(*field))
			continue
		}
		value, length := binary.Uvarint(c.data)
		*field = T(value)
		c.data = c.data[max(length, 0):]
		c.failed = c.failed || length <= 0
	}
}

func (c *codec) codeFlags(fields ...*bool) {
	for _, field := range fields {
		value := 0
		if *field {
			value = 1
		}
		codeIntegers(c, &value)
		*field = value != 0
	}
}

func (c *codec) codeStrings(fields ...*string) {
	for _, field := range fields {
		length := uint64(min(len(*field), maxText))
		codeIntegers(c, &length)
		switch {
		case !c.decoding:
			c.data = append(c.data, (*field)[:length]...)
		case length > uint64(len(c.data)):
			c.failed = true
		default:
			*field = status.Printable(string(c.data[:length]))
			c.data = c.data[length:]
		}
	}
}

func (c *codec) codeTrafficStats(f *TrafficStats) {
	for _, t := range [...]*Traffic{&f.Total, &f.Rate} {
		codeIntegers(c, &t.Sent, &t.SentBytes, &t.Received, &t.ReceivedBytes, &t.RMABytes)
	}
}

func (c *codec) codeSummary(s *Summary) {
	c.codeTrafficStats(&s.TrafficStats)
	c.codeFlags(&s.SingleOwner, &s.Waiting, &s.Truncated)
	codeIntegers(c, &s.Timestamp)
	codeIntegers(c, &s.Rank, &s.Endpoints, &s.Sends, &s.Receives, &s.UnexpectedCount, &s.Headers, &s.HeaderBudget, &s.UnhandledBytes, &s.UnhandledAMCount)
}

func (c *codec) codeCounter(name *string, value *uint64) {
	c.codeStrings(name)
	codeIntegers(c, value)
}

func (c *codec) codePeer(p *Peer) {
	c.codeTrafficStats(&p.TrafficStats)
	c.codeStrings(&p.Name, &p.Transports)
	c.codeFlags(&p.Closing, &p.LaneFull)
	codeIntegers(c, &p.Eager, &p.Fragmented, &p.Rendezvous)
	codeIntegers(c, &p.Rails, &p.RendezvousThreshold, &p.Sends, &p.UnexpectedCount, &p.UnreadBytes, &p.EagerCredit, &p.RTSCredit, &p.StreamCredit)
}

func (c *codec) codeRequest(r *Request) {
	c.codeStrings(&r.Op, &r.Peer, &r.WaitReason)
	c.codeFlags(&r.Tagged)
	codeIntegers(c, &r.Tag, &r.Ignore)
	codeIntegers(c, &r.Length, &r.TransferredBytes)
	codeIntegers(c, &r.FirstSeenAt)
}

func (c *codec) codeMessage(m *Message) {
	c.codeStrings(&m.Peer)
	codeIntegers(c, &m.Tag)
	codeIntegers(c, &m.Length)
}

func decode(data []byte) (Snapshot, error) {
	p := Snapshot{Counters: map[string]uint64{}, Peers: []Peer{}, Pending: []Request{}, Unexpected: []Message{}}
	for c := (&codec{data: data, decoding: true}); len(c.data) > 0; {
		var kind int
		codeIntegers(c, &kind)
		switch kind {
		case summaryRecord:
			c.codeSummary(&p.Summary)
		case counterRecord:
			name := ""
			value := uint64(0)
			c.codeCounter(&name, &value)
			p.Counters[name] = value
		case peerRecord:
			c.codePeer(appendZero(&p.Peers))
		case requestRecord:
			c.codeRequest(appendZero(&p.Pending))
		case messageRecord:
			c.codeMessage(appendZero(&p.Unexpected))
		default:
			c.failed = true
		}
		if c.failed {
			return Snapshot{}, fmt.Errorf("%w: corrupt record of kind %d in a worker's snapshot", status.ErrProtocol, kind)
		}
	}
	return p, nil
}

func appendZero[T any](list *[]T) *T {
	*list = append(*list, *new(T))
	return &(*list)[len(*list)-1]
}
