package cma

import (
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/internal/direct"
)

// The kernel copies one iovec after the other, which orders the loads only
// where the CPU keeps them in order.
const loadsStayInOrder = runtime.GOARCH == "amd64"

type remote struct {
	endpoint *endpoint // nil once closed
	key      key
	word     [8]byte // the generation word, as last read
	revoked  error   // once an operation has found out
}

func (r *remote) Len() int     { return r.key.length }
func (*remote) Mapped() []byte { return nil }
func (r *remote) Err() error   { return r.revoked }

func (r *remote) Get(local memory.Span, _ uct.Region, offset int, _ uct.Completion) error {
	if err := r.check(uct.RemoteRead, local, offset); err != nil {
		return err
	}
	dst := local.Bytes()
	copied, err := r.read(dst, offset, loadsStayInOrder)
	if err == nil {
		return nil
	}
	_ = memory.Clear(dst[:copied]) // the kernel has just written there
	if errors.Is(err, errFault) {
		return r.attributeFault(memory.Clear(dst))
	}
	return err
}

// read fills dst and then reads the generation word, in one call if together is
// set. It returns how much of dst it wrote.
func (r *remote) read(dst []byte, offset int, singleCall bool) (copied int, err error) {
	local := [2]unix.Iovec{sys.Iovec(dst), sys.Iovec(r.word[:])}
	peer := [2]unix.RemoteIovec{r.dataIovec(offset, len(dst)), r.generationIovec()}
	if singleCall {
		if copied, err = r.endpoint.copy(readCall, local[:], peer[:]); err != nil {
			return min(copied, len(dst)), err
		}
		return len(dst), r.compareGeneration()
	}
	if copied, err = r.endpoint.copy(readCall, local[:1], peer[:1]); err != nil {
		return copied, err
	}
	r.endpoint.fence.Loads()
	return copied, r.checkGeneration()
}

func (r *remote) Put(local memory.Span, _ uct.Region, offset int, _ uct.Completion) error {
	if err := r.check(uct.RemoteWrite, local, offset); err != nil {
		return err
	}
	src := local.Bytes()
	if err := memory.CheckReadable(src); err != nil {
		return err
	}
	// This also shows that the pid has not passed to another process.
	if err := r.checkGeneration(); err != nil {
		return err
	}
	_, err := r.endpoint.copy(writeCall, []unix.Iovec{sys.Iovec(src)}, []unix.RemoteIovec{r.dataIovec(offset, len(src))})
	if errors.Is(err, errFault) {
		return r.attributeFault(memory.CheckReadable(src))
	}
	return err
}

func (*remote) Atomic(uct.Atomic, int, *uint64, uct.Completion) error {
	return fmt.Errorf("%w: cma has no atomics", status.ErrUnsupported)
}

func (r *remote) Close() error {
	if e := r.endpoint; e != nil {
		r.endpoint = nil
		e.freeRemotes.Release(r)
	}
	return nil
}

func (r *remote) check(required uct.Access, local memory.Span, offset int) error {
	if r.endpoint == nil || r.endpoint.closed {
		return status.ErrClosed
	}
	return direct.CheckTransfer(r.key.access, required, r.key.length, offset, local)
}

func (r *remote) dataIovec(offset, length int) unix.RemoteIovec {
	return unix.RemoteIovec{Base: uintptr(r.key.address) + uintptr(offset), Len: length}
}

func (r *remote) generationIovec() unix.RemoteIovec {
	return unix.RemoteIovec{Base: uintptr(r.key.generationAddress), Len: len(r.word)}
}

// checkGeneration returns nil if the region is still registered.
func (r *remote) checkGeneration() error {
	_, err := r.endpoint.copy(readCall, []unix.Iovec{sys.Iovec(r.word[:])}, []unix.RemoteIovec{r.generationIovec()})
	if errors.Is(err, errFault) {
		r.revoked = direct.ErrRevoked
		return r.revoked
	} else if err != nil {
		return err
	}
	return r.compareGeneration()
}

func (r *remote) compareGeneration() error {
	if binary.NativeEndian.Uint64(r.word[:]) != r.key.generation() {
		r.revoked = direct.ErrRevoked
	}
	return r.revoked
}

// attributeFault finds which side's memory faulted, which the kernel does not report. local is the
// result of probing the local buffer.
func (r *remote) attributeFault(local error) error {
	if local != nil {
		return local
	}
	if err := r.checkGeneration(); err != nil {
		return err
	}
	return direct.RegionFaultError(fmt.Sprintf("%d bytes at %#x in process %d", r.key.length, r.key.address, r.endpoint.pid))
}
