package eventlog

import "github.com/gocx-project/gocx/ucs/debug/internal/bare"

// maxCalls is the number of blocked calls that a log can list.
const maxCalls = 64

// A Call is a blocked call that does not poll its worker, and so is in none of that worker's snapshots.
type Call struct {
	StartedAt int64  // as from Now
	Op, Peer  string // safe to print
}

// BeginCall lists a call until end is called, which must happen exactly once. Any goroutine may call either.
func (log *Log) BeginCall(op, peer string) (end func()) {
	log.mu.Lock()
	defer log.mu.Unlock()
	if log.memory == nil {
		return func() {}
	}
	for i := range log.memory.calls {
		if s := &log.memory.calls[i]; s.sequence == 0 {
			log.calls++
			s.fill(log.calls, Now(), op, peer)
			return func() { log.whileOpen(func() { s.sequence = 0 }) }
		}
	}
	log.memory.unlisted++
	return func() { log.whileOpen(func() { log.memory.unlisted-- }) }
}

func (log *Log) whileOpen(change func()) {
	log.mu.Lock()
	defer log.mu.Unlock()
	if log.memory != nil {
		change()
	}
}

func decodeCalls(first, later *layout) (calls []Call) {
	for i := range first.calls {
		if s := &first.calls[i]; s.isValid() && s.sequence == later.calls[i].sequence {
			calls = append(calls, Call{s.timestamp, bare.Printable(string(s.text[:s.format])), bare.Printable(string(s.text[s.format:s.length]))})
		}
	}
	return calls
}
