package statseg

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/debug/eventlog"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
)

// The file holds an event log, a control word, and two snapshot buffers, of which only
// the used pages take memory. The control word has the snapshot's sequence number in
// its high half and its length in its low half. The buffers alternate, so a writer that
// is stopped mid-snapshot leaves a complete one.
const (
	controlWordOffset = eventlog.Size
	snapshotSize      = 512 << 10
	fileSize          = controlWordOffset + 8 + 2*snapshotSize
)

func snapshotOffset(sequence uint64) int { return controlWordOffset + 8 + int(sequence%2)*snapshotSize }

// A Segment is the writer. Its methods do not allocate, and are not safe for concurrent use.
type Segment struct {
	// EventLog has the worker's events.
	EventLog *eventlog.Log

	fd       int
	memory   []byte
	sequence uint64
	next     codec
	used     [2]int // the lengths of the last two snapshots, indexed by sequence parity
}

// New returns an empty segment for a worker with that name.
func New(worker string) (*Segment, error) {
	fd, err := sys.NewSharedFile(eventlog.FileName, fileSize)
	if err != nil {
		return nil, err
	}
	pages, err := sys.MapSharedFile(fd, fileSize)
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	b := &Segment{EventLog: eventlog.New(pages, worker), fd: fd, memory: pages}
	b.beginSnapshot()
	return b, nil
}

// Path returns the path at which this process can [Read] the segment.
func (b *Segment) Path() string { return fmt.Sprintf("/proc/self/fd/%d", b.fd) }

// Close frees the segment. It is idempotent.
func (b *Segment) Close() {
	if b.memory != nil {
		b.EventLog.Close()
		_ = unix.Munmap(b.memory) // no data is lost on failure
		_ = unix.Close(b.fd)
		b.memory = nil
		b.next = codec{}
	}
}

func (b *Segment) beginSnapshot() {
	b.sequence++
	b.next.data = b.memory[snapshotOffset(b.sequence):][:0:snapshotSize]
}

// beginRecord starts a record, unless that would leave no space for the summary.
func (b *Segment) beginRecord(kind byte) bool {
	fits := cap(b.next.data)-len(b.next.data) >= 2*maxRecord
	if fits {
		b.next.data = append(b.next.data, kind)
	}
	return fits
}

// AddCounter adds a counter to the next snapshot, unless that is full.
func (b *Segment) AddCounter(name string, value uint64) {
	if b.beginRecord(counterRecord) {
		b.next.codeCounter(&name, &value)
	}
}

// AddPeer is like AddCounter.
func (b *Segment) AddPeer(p *Peer) {
	if b.beginRecord(peerRecord) {
		b.next.codePeer(p)
	}
}

// AddRequest is like AddCounter.
func (b *Segment) AddRequest(r *Request) {
	if b.beginRecord(requestRecord) {
		b.next.codeRequest(r)
	}
}

// AddMessage is like AddCounter.
func (b *Segment) AddMessage(m *Message) {
	if b.beginRecord(messageRecord) {
		b.next.codeMessage(m)
	}
}

// Publish completes the next snapshot with s, and replaces the previous one.
func (b *Segment) Publish(s *Summary) {
	if b.memory == nil {
		return
	}
	b.next.data = append(b.next.data, summaryRecord)
	b.next.codeSummary(s)
	memory.AtomicWords(b.memory[controlWordOffset:][:8])[0].Store(b.sequence<<32 | uint64(len(b.next.data)))
	memory.OrderStores()
	b.freeUnusedPages(len(b.next.data))
	b.beginSnapshot()
}

// freeUnusedPages releases the pages that the current buffer used previously and does not need for length bytes.
func (b *Segment) freeUnusedPages(length int) {
	start := snapshotOffset(b.sequence)
	before := &b.used[b.sequence%2]
	pageMask := os.Getpagesize() - 1
	from := (start + length + pageMask) &^ pageMask
	to := min(start+*before+pageMask, start+snapshotSize) &^ pageMask
	if from < to {
		_ = unix.Fallocate(b.fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, int64(from), int64(to-from)) // on failure the pages stay allocated
	}
	*before = length
}

// Read returns the latest snapshot and the events of a file from [eventlog.ListFiles]. The error
// matches [os.ErrNotExist] if the worker has closed or has not published a snapshot yet.
func Read(path string) (Snapshot, eventlog.Contents, error) {
	contents, err := eventlog.Read(path)
	if errors.Is(err, syscall.EPROTO) {
		err = fmt.Errorf("%w: the process uses a different version of gocx", status.ErrVersion)
	}
	if err != nil {
		return Snapshot{}, contents, err
	}
	data, err := readSnapshot(path)
	if err != nil {
		return Snapshot{}, contents, err
	}
	p, err := decode(data)
	return p, contents, err
}

func readSnapshot(path string) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	var data []byte
	// A writer spends at most 0.1% of its time on snapshots, so retries are rare.
	for tries, word := 0, uint64(0); tries < 100; tries++ {
		var raw [8]byte
		if _, err := file.ReadAt(raw[:], int64(controlWordOffset)); err != nil {
			return nil, os.ErrNotExist // the descriptor has been reused
		}
		before := word
		word = binary.NativeEndian.Uint64(raw[:])
		switch word {
		case 0:
			return nil, os.ErrNotExist
		case before:
			return data, nil
		}
		data = make([]byte, min(uint32(word), snapshotSize))
		if _, err := file.ReadAt(data, int64(snapshotOffset(word>>32))); err != nil {
			return nil, os.ErrNotExist
		}
	}
	return nil, fmt.Errorf("%w: the worker's snapshot changed during each of 100 read attempts", status.ErrLimit)
}
