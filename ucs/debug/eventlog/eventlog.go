// Package eventlog keeps a worker's latest events in a memfd, which the crash monitor and
// gocx top read without the worker's cooperation. The format may change.
//
// The monitor imports it, so it keeps to the imports that package monitor allows.
package eventlog

import (
	"cmp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/gocx-project/gocx/ucs/debug/internal/bare"
)

// FileName is the name of a memfd that starts with an event log.
const FileName = "gocx-worker"

// Size is an event log's length in bytes.
const Size = int(unsafe.Sizeof(layout{}))

// version changes with the format of the file, including what follows the event log.
const version = 0x676f6378_00000002

// Transfer events have their own ring, so that they do not overwrite the rare events.
type layout struct {
	version   uint64
	name      [120]byte // ends at the first zero
	rare      [24]slot
	transfers [8]slot
	unlisted  uint64 // calls that found no slot
	calls     [maxCalls]slot
}

type slot struct {
	sequence  uint64 // 0 while the slot is empty or being written
	timestamp int64
	repeats   uint64
	size      uint64
	tag       uint64
	format    uint16 // the length of the prefix of text that is a format string
	length    uint16
	text      [460]byte
}

// A Log is the writer. After Close it records nothing.
type Log struct {
	mu        sync.Mutex // for rare events and calls
	memory    *layout
	rare      uint64
	transfers uint64
	calls     uint64
	// Those of the last transfer event, to detect a repeat.
	format, peer string
}

// New starts an event log in the first [Size] bytes of zeroed memory, which is aligned to 8.
func New(memory []byte, worker string) *Log {
	l := asLayout(memory)
	copy(l.name[:len(l.name)-1], worker)
	atomic.StoreUint64(&l.version, version)
	return &Log{memory: l}
}

func asLayout(memory []byte) *layout {
	return (*layout)(unsafe.Pointer(unsafe.SliceData(memory[:Size])))
}

// Close drops the reference to the memory. It must not run concurrently with RecordTransfer.
func (log *Log) Close() {
	log.mu.Lock()
	defer log.mu.Unlock()
	log.memory = nil
}

// Record adds a rare event. Any goroutine may call it.
func (log *Log) Record(text string) {
	log.whileOpen(func() {
		log.rare++
		log.memory.rare[log.rare%uint64(len(log.memory.rare))].fill(log.rare, Now(), "", text)
	})
}

// RecordTransfer adds a frequent event, which the reader formats: format, with size for %d and
// tag for %x, followed by peer. timestamp is from [Now]. An event with the format and peer of
// the previous one updates that entry. Calls must not be concurrent.
func (log *Log) RecordTransfer(timestamp int64, format, peer string, size int, tag uint64) {
	if log.memory == nil {
		return
	}
	repeat := log.transfers > 0 && format == log.format && peer == log.peer
	if !repeat {
		log.transfers, log.format, log.peer = log.transfers+1, format, peer
	}
	s := &log.memory.transfers[log.transfers%uint64(len(log.memory.transfers))]
	s.size, s.tag = uint64(size), tag
	if repeat {
		s.timestamp, s.repeats = timestamp, s.repeats+1
	} else {
		s.fill(log.transfers, timestamp, format, peer)
	}
}

// fill has no fences, which would dominate the cost of a transfer event. At worst,
// a reader on arm64 sees torn text once.
func (s *slot) fill(sequence uint64, timestamp int64, format, text string) {
	s.sequence, s.timestamp, s.repeats = 0, timestamp, 0
	split := copy(s.text[:], format)
	s.format, s.length = uint16(split), uint16(split+copy(s.text[split:], text))
	s.sequence = sequence
}

// Now returns the nanoseconds of CLOCK_MONOTONIC, which all processes share.
func Now() int64 {
	const clockMonotonic = 1
	var now syscall.Timespec
	_, _, _ = syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, clockMonotonic, uintptr(unsafe.Pointer(&now)), 0)
	return now.Nano()
}

// An Event is an entry of an event log.
type Event struct {
	Timestamp int64  // as from Now
	Text      string // safe to print
}

// Contents is what an event log holds.
type Contents struct {
	Worker         string  // its name, safe to print
	Events         []Event // oldest first
	Calls          []Call
	CallsTruncated bool // some are not listed
}

// ListFiles returns the paths of a process's event logs in descriptor order, given
// its directory in /proc. The kernel denies access to other users.
func ListFiles(process string) (paths []string, err error) {
	names, err := bare.ReadDirNames(process + "/fd")
	for _, name := range names {
		if path := process + "/fd/" + name; bare.ReadLink(path) == "/memfd:"+FileName+" (deleted)" {
			paths = append(paths, path)
		}
	}
	return paths, err
}

// Read reads an event log that may be in use. The error is EPROTO for another version's.
func Read(path string) (Contents, error) {
	first, err := bare.ReadFile(path, Size)
	if err != nil {
		return Contents{}, err
	}
	second, err := bare.ReadFile(path, Size)
	if err != nil {
		return Contents{}, err
	}
	return decode(first, second)
}

// decode takes two successive copies, and omits the slots that were overwritten between them.
func decode(first, second []byte) (c Contents, err error) {
	if len(first) < Size || len(second) < Size || asLayout(first).version == 0 {
		return c, syscall.ENOENT // it is not initialized yet
	}
	l, later := asLayout(first), asLayout(second)
	if l.version != version {
		return c, syscall.EPROTO
	}
	name, _, _ := bare.Cut(string(l.name[:]), "\x00")
	slots, again := slices.Concat(l.rare[:], l.transfers[:]), slices.Concat(later.rare[:], later.transfers[:])
	for i := range slots {
		if slots[i].sequence != again[i].sequence {
			slots[i].sequence = 0
		}
	}
	slices.SortFunc(slots, func(a, b slot) int {
		return cmp.Or(cmp.Compare(a.timestamp, b.timestamp), cmp.Compare(a.sequence, b.sequence))
	})
	for i := range slots {
		if s := &slots[i]; s.isValid() {
			c.Events = append(c.Events, Event{s.timestamp, bare.Printable(s.String())})
		}
	}
	c.Calls, c.CallsTruncated = decodeCalls(l, later), l.unlisted > 0
	c.Worker = bare.Printable(name)
	return c, nil
}

func (s *slot) isValid() bool {
	return s.sequence != 0 && s.format <= s.length && int(s.length) <= len(s.text)
}

func (s *slot) String() string {
	text := string(s.text[:s.format])
	if before, after, found := bare.Cut(text, "%d"); found {
		text = before + strconv.FormatUint(s.size, 10) + after
	}
	if before, after, found := bare.Cut(text, "%x"); found {
		text = before + "0x" + strconv.FormatUint(s.tag, 16) + after
	}
	text += string(s.text[s.format:s.length])
	if s.repeats > 0 {
		text += " (the last of " + strconv.FormatUint(s.repeats+1, 10) + ")"
	}
	return text
}
