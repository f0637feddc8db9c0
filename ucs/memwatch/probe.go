package memwatch

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
)

// maxInProgress is how many threads may be in a watched call at once.
const maxInProgress = 4096

// A probe is the attached programs and their ring.
type probe struct {
	ring    *ring
	mapping []byte
	enter   *ebpf.Program
	closers []io.Closer
}

func attachProbe() (*probe, error) {
	p := new(probe)
	err := p.load()
	if err == nil {
		err = p.selfTest()
	}
	if err == nil {
		return p, nil
	}
	_ = p.close()
	switch {
	case errors.Is(err, unix.EPERM): // the library's text blames the locked-memory limit
		return nil, fmt.Errorf("%w: watching for unmaps requires CAP_BPF and CAP_PERFMON, and the bpf system call: %w", status.ErrUnsupported, unix.EPERM)
	case errors.Is(err, unix.EMFILE), errors.Is(err, unix.ENFILE), errors.Is(err, unix.ENOMEM):
		return nil, fmt.Errorf("%w: watching for unmaps: %w", status.ErrLimit, err)
	}
	return nil, fmt.Errorf("%w: watching for unmaps requires eBPF with system call tracepoints: %w", status.ErrUnsupported, err)
}

func (p *probe) load() error {
	var namespace unix.Stat_t
	if err := unix.Stat("/proc/self/ns/pid", &namespace); err != nil {
		return fmt.Errorf("/proc/self/ns/pid: %w", err)
	}
	self := identity{uint64(unix.Major(namespace.Dev))<<20 | uint64(unix.Minor(namespace.Dev)), namespace.Ino, int32(os.Getpid())}

	const size = int(unsafe.Sizeof(ring{}))
	reports, err := ebpf.NewMap(&ebpf.MapSpec{Name: "gocx_reports", Type: ebpf.Array, KeySize: 4, ValueSize: uint32(size), MaxEntries: 1, Flags: unix.BPF_F_MMAPABLE})
	if err != nil {
		return err
	}
	p.closers = append(p.closers, reports)
	threads, err := ebpf.NewMap(&ebpf.MapSpec{Name: "gocx_threads", Type: ebpf.Hash, KeySize: 8, ValueSize: 8, MaxEntries: maxInProgress})
	if err != nil {
		return err
	}
	p.closers = append(p.closers, threads)
	if p.mapping, err = unix.Mmap(reports.FD(), 0, size, unix.PROT_READ, unix.MAP_SHARED); err != nil {
		return fmt.Errorf("mapping the reports: %w", err)
	}
	p.ring = (*ring)(unsafe.Pointer(&p.mapping[0]))

	// sys_exit is attached first, so that every recorded entry has a recorded exit.
	if _, err = p.attachProgram("sys_exit", onExit(reports.FD(), threads.FD())); err == nil {
		p.enter, err = p.attachProgram("sys_enter", onEnter(self, reports.FD(), threads.FD()))
	}
	return err
}

// attachProgram uses a raw tracepoint, which needs neither tracefs nor BTF.
func (p *probe) attachProgram(tracepoint string, code asm.Instructions) (*ebpf.Program, error) {
	// The kernel lets only programs under a GPL-compatible licence read the registers.
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: "gocx_" + tracepoint, Type: ebpf.RawTracepoint, Instructions: code, License: "Dual BSD/GPL"})
	if err != nil {
		return nil, err
	}
	p.closers = append(p.closers, program)
	attached, err := link.AttachRawTracepoint(link.RawTracepointOptions{Name: tracepoint, Program: program})
	if err != nil {
		return nil, fmt.Errorf("attaching to %s: %w", tracepoint, err)
	}
	p.closers = append(p.closers, attached)
	return program, nil
}

// selfTest calls munmap and checks for its report, which an emulator or a locked-down kernel can withhold.
func (p *probe) selfTest() error {
	const tries = 10 // another thread's report may be unfinished, which hides ours
	for range tries {
		page, err := unix.Mmap(-1, 0, int(pageSize), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		if err != nil {
			return err
		}
		address := uint64(uintptr(unsafe.Pointer(&page[0])))
		w := newWatch(p)
		seen := false
		if err := unix.Munmap(page); err != nil {
			return err
		}
		w.Drain(func(start, end uint64) { seen = seen || start == address && end == address+pageSize })
		if seen {
			return nil
		}
	}
	return errors.New("self-test failed: a munmap was not reported")
}

func (p *probe) close() (err error) {
	for _, closer := range slices.Backward(p.closers) {
		err = errors.Join(err, closer.Close())
	}
	if p.mapping != nil {
		err = errors.Join(err, unix.Munmap(p.mapping))
	}
	return err
}
