package trace

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
)

const (
	maxSockets = 1 << 16
	maxWaiting = 1 << 14
)

// A hook is a program for a raw tracepoint, which needs no tracefs.
type hook struct {
	tracepoint string
	code       code
}

// A tracer is the attached programs. The kernel removes them when this process ends, however it does.
type tracer struct {
	process *process
	maps
	initialConnections map[uint64]addressPair
	startedAt          time.Time
	closers            []io.Closer
}

func attach(pid int) (*tracer, error) {
	p, err := openProcess(pid)
	if err != nil {
		return nil, err
	}
	t := &tracer{process: p, closers: []io.Closer{p}}
	err = t.load()
	switch {
	case errors.Is(err, unix.EPERM): // the library's text blames the locked-memory limit
		err = fmt.Errorf("%w: tracing requires root, or CAP_BPF and CAP_PERFMON; a container must also allow the bpf system call", status.ErrUnsupported)
	case err != nil:
		err = fmt.Errorf("%w: tracing requires Linux 5.11 or later, with eBPF and BTF: %w", status.ErrUnsupported, err)
	default:
		err = t.trackSockets()
	}
	if err != nil {
		t.close()
		return nil, err
	}
	t.initialConnections = p.listConnections()
	return t, nil
}

func (t *tracer) load() (err error) {
	for m, spec := range map[**ebpf.Map]ebpf.MapSpec{
		&t.sockets: {Name: "gocx_sockets", Type: ebpf.Hash, KeySize: 8, ValueSize: uint32(unsafe.Sizeof(socketRecord{})), MaxEntries: maxSockets},
		&t.waiting: {Name: "gocx_waiting", Type: ebpf.Hash, KeySize: 8, ValueSize: 8, MaxEntries: maxWaiting},
		&t.waits:   {Name: "gocx_waits", Type: ebpf.PerCPUArray, KeySize: 4, ValueSize: uint32(unsafe.Sizeof(waitRecord{})), MaxEntries: 1},
	} {
		if *m, err = ebpf.NewMap(&spec); err != nil {
			return err
		}
		t.closers = append(t.closers, *m)
	}
	g := generator{process: t.process, maps: t.maps}
	if g.types, err = btf.LoadKernelSpec(); err != nil {
		return err
	}
	hooks := append(g.tcpHooks(), g.cpuHooks()...)
	if g.err != nil {
		return g.err
	}
	for _, h := range hooks {
		if err := t.attachHook(h); err != nil {
			return fmt.Errorf("%s: %w", h.tracepoint, err)
		}
	}
	t.startedAt = time.Now()
	return nil
}

func (t *tracer) attachHook(h hook) error {
	// The kernel lets only programs under a GPL-compatible licence read its memory.
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: "gocx_trace", Type: ebpf.RawTracepoint, Instructions: h.code, License: "Dual BSD/GPL"})
	if err != nil {
		return err
	}
	t.closers = append(t.closers, program)
	attached, err := link.AttachRawTracepoint(link.RawTracepointOptions{Name: h.tracepoint, Program: program})
	if err == nil {
		t.closers = append(t.closers, attached)
	}
	return err
}

// trackSockets adds each socket that the process has open to the map of traced sockets.
func (t *tracer) trackSockets() error {
	inodes, err := t.process.listSockets()
	if t.process.hasExited() { // its pid may have been reused
		return err
	}
	for _, inode := range inodes {
		_ = t.sockets.Update(inode, socketRecord{}, ebpf.UpdateNoExist) // the key exists, or the map is full, which the report shows
	}
	return err
}

func (t *tracer) close() {
	for _, closer := range slices.Backward(t.closers) {
		_ = closer.Close() // only descriptors
	}
}
