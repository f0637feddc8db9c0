package cudaipc

import (
	"errors"
	"fmt"
	"time"

	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
)

// The functions in this file may block in the driver or on the exporter, so no worker calls them.
// What may wait for a kernel goes to ReleaseInBackground, where it delays no open.

// A view is an export as this process addresses it.
type view struct {
	base  driver.Pointer
	close func() error // needs the device's context
}

func (p *peer) openView(info *exportInfo, device int, requests *client) (view, error) {
	requests.mu.Lock()
	defer requests.mu.Unlock()
	switch info.method {
	case byIPCHandle:
		return p.openHandle(info, device)
	case byChunkDescriptors:
		return p.mapChunks(info, device, requests)
	case byPoolDescriptor:
		return p.importFromPool(info, device, requests)
	}
	return view{}, fmt.Errorf("unknown export method %d", info.method)
}

// staleMappingTimeout bounds an open's wait for the close of an old mapping. That close
// waits for running kernels, which may be waiting for this transfer.
const staleMappingTimeout = 5 * scanInterval

// retryWhileMapped repeats open while a mapping of freed memory at the same exporter address makes it fail.
func (p *peer) retryWhileMapped(device int, open func() error) error {
	start := sys.Now()
	for delay := 100 * time.Microsecond; ; delay += delay / 2 {
		err := p.system.Do(device, open)
		if !errors.Is(err, driver.AlreadyMapped) {
			return err
		}
		p.mu.Lock()
		p.evictRetired()
		if p.pendingCloses > 0 { // a close that has already stalled costs later opens no more time
			start = min(start, p.closeProgressAt)
		}
		p.mu.Unlock()
		if sys.Now()-start > staleMappingTimeout {
			return fmt.Errorf("%w; the mapping of memory that the peer freed at that address closes once this process's kernels end", err)
		}
		time.Sleep(delay)
	}
}

func (p *peer) openHandle(info *exportInfo, device int) (view, error) {
	var base driver.Pointer
	err := p.retryWhileMapped(device, func() (err error) {
		base, err = driver.OpenIPC(info.handle)
		return err
	})
	switch {
	case errors.Is(err, driver.PeerAccessUnsupported):
		err = fmt.Errorf("%w; see gocx info -T for GPUs that reach each other", err)
	case errors.Is(err, driver.InvalidDevice), errors.Is(err, driver.InvalidHandle):
		err = fmt.Errorf("%w; both processes must see the peer's GPU (CUDA_VISIBLE_DEVICES)", err)
	}
	return view{base, func() error { return driver.CloseIPC(base) }}, err
}

// mapChunks maps the chunks back to back in a new reservation.
func (p *peer) mapChunks(info *exportInfo, device int, requests *client) (view, error) {
	var base driver.Pointer
	err := p.system.Do(device, func() (err error) {
		base, err = driver.Reserve(info.size)
		return err
	})
	if err != nil {
		return view{}, err
	}
	var mapped []chunk
	unmap := func() (err error) {
		for _, c := range mapped {
			err = errors.Join(err, driver.Unmap(c.base, c.size))
		}
		return errors.Join(err, driver.Unreserve(base, info.size))
	}
	mapChunk := func(offset uint64) (size uint64, err error) {
		fd, size, err := requests.requestDescriptor(info.key, uint64(len(mapped)))
		if err != nil {
			return 0, err
		}
		defer closeAll(fd)
		if size > info.size-offset {
			return 0, fmt.Errorf("a chunk of %d bytes at offset %d exceeds the export's %d", size, offset, info.size)
		}
		return size, p.system.Do(device, func() error {
			physical, err := driver.ImportPhysical(fd)
			if err != nil {
				return err
			}
			c := chunk{base: base + driver.Pointer(offset), size: size}
			if err := physical.Map(c.base, c.size); err != nil {
				p.system.ReleaseInBackground(device, physical.Release)
				return err
			}
			mapped = append(mapped, c)
			return physical.Release() // the mapping keeps the memory
		})
	}
	for offset := uint64(0); err == nil && offset < info.size; {
		var size uint64
		size, err = mapChunk(offset)
		offset += size
	}
	if err == nil {
		err = p.system.Do(device, func() error { return p.system.Devices[device].GrantAccess(base, info.size) })
	}
	if err != nil {
		p.system.ReleaseInBackground(device, unmap)
	}
	return view{base, unmap}, err
}
