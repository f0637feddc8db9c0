package main

import (
	"context"
	"encoding/binary"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/memory"
)

// A pool is a region of blocks. Each word depends on its block, its offset in
// that and the number of moves so far, so nothing stale or misplaced passes.
type pool struct {
	*ucp.Region
	worker *ucp.Worker
	// data is the region's memory, or a copy on the host if the region is on a device.
	data []byte
}

// checkCapacity refuses pools that would get the program killed.
func checkCapacity() error {
	var machine unix.Sysinfo_t
	if err := unix.Sysinfo(&machine); err != nil {
		return err
	}
	if total := machine.Totalram * uint64(machine.Unit); uint64(*blocks) > total/2/uint64(*blockSize) {
		return fmt.Errorf("two pools of %d blocks of %d bytes do not fit in this machine's %d bytes", *blocks, *blockSize, total)
	}
	return nil
}

func newPool(ctx context.Context, c *ucp.Context, w *ucp.Worker) (p *pool, err error) {
	p = &pool{worker: w}
	size := *blocks * *blockSize
	config := ucp.RegionConfig{Access: ucp.RemoteRead | ucp.RemoteWrite}
	if *register {
		p.Region, err = c.Register(ucp.Bytes(make([]byte, size)), config)
	} else {
		config.Memory = selectMemoryType()
		p.Region, err = c.Allocate(size, config)
	}
	if err != nil {
		return nil, err
	}
	p.data = p.Bytes()
	if p.isOnDevice() {
		p.data = make([]byte, size)
	}
	moves := -1 // the first get must replace all of this
	if *owner != "" {
		moves = 0
	}
	for slot := range *blocks {
		fill(p.slot(slot), firstWord(slot, moves))
	}
	return p, p.copyToDevice(ctx)
}

func selectMemoryType() memory.Type {
	if *memoryName == memory.Host.String() {
		return memory.Host
	}
	return memory.Type(*memoryName)
}

func (p *pool) isOnDevice() bool { return p.Bytes() == nil }

func (p *pool) copyToDevice(ctx context.Context) error {
	if !p.isOnDevice() {
		return nil
	}
	return p.worker.Copy(ctx, p.Slice(0, p.Len()), ucp.Bytes(p.data))
}

func (p *pool) copyFromDevice(ctx context.Context) error {
	if !p.isOnDevice() {
		return nil
	}
	return p.worker.Copy(ctx, ucp.Bytes(p.data), p.Slice(0, p.Len()))
}

func (p *pool) slot(i int) []byte { return p.data[i**blockSize:][:*blockSize] }

func inOrder(slot int) int { return slot }

// checkAndAdvance checks that each slot has its block as it was after that many moves, and writes the next version.
func (p *pool) checkAndAdvance(ctx context.Context, moves int, blockIn func(slot int) int) error {
	if err := p.copyFromDevice(ctx); err != nil {
		return err
	}
	for slot := range *blocks {
		data, block := p.slot(slot), blockIn(slot)
		if !matchesPattern(data, firstWord(block, moves)) {
			return fmt.Errorf("move %d left wrong bytes in slot %d, which should have block %d", moves+1, slot, block)
		}
		fill(data, firstWord(block, moves+1))
	}
	return p.copyToDevice(ctx)
}

func firstWord(block, moves int) uint64 { return uint64(moves)<<40 + uint64(block**blockSize) }

func fill(data []byte, word uint64) {
	for ; len(data) >= 8; data, word = data[8:], word+8 {
		binary.NativeEndian.PutUint64(data, word)
	}
}

func matchesPattern(data []byte, word uint64) bool {
	for ; len(data) >= 8; data, word = data[8:], word+8 {
		if binary.NativeEndian.Uint64(data) != word {
			return false
		}
	}
	return true
}
