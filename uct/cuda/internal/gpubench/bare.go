package main

import (
	"errors"
	"time"

	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
)

// runBareCopies measures, for each bandwidth case, copies that one process queues back to back,
// from device memory or pinned host memory. A batch becomes one copy of all its pieces' bytes.
func runBareCopies(device driver.Device, cases []testCase, pieces int, results samples) (err error) {
	context, err := device.Retain()
	if err != nil {
		return err
	}
	// This is the only reference, so releasing it frees all that is allocated below, and leaves the GPU to the perftests.
	defer func() { err = errors.Join(err, device.Release()) }()
	scope, err := context.Enter()
	if err != nil {
		return err
	}
	defer scope.Leave()

	capacity := uint64(max(largeSize, pieces*smallSize))
	stream, streamErr := driver.NewStream()
	dst, dstErr := driver.Alloc(capacity)
	deviceSource, deviceErr := driver.Alloc(capacity)
	hostSource, hostErr := driver.AllocHost(largeSize)
	if err := errors.Join(streamErr, dstErr, deviceErr, hostErr); err != nil {
		return err
	}
	for _, c := range cases {
		if c.metric != bandwidth {
			continue
		}
		src := deviceSource
		if c.hostSender {
			src = driver.HostPointer(hostSource)
		}
		if isBatch(c) {
			c.size = pieces * smallSize
			c.iterations = 20
		}
		speed, err := measureCopies(stream, dst, src, c)
		if err != nil {
			return err
		}
		results[c.name] = append(results[c.name], speed)
	}
	return nil
}

// measureCopies returns GB/s.
func measureCopies(stream driver.Stream, dst, src driver.Pointer, c testCase) (float64, error) {
	repeatCopy := func(count int) error {
		for range count {
			if err := stream.Copy(dst, src, uint64(c.size)); err != nil {
				return err
			}
		}
		return stream.Synchronize()
	}
	if err := repeatCopy(c.warmupCount()); err != nil {
		return 0, err
	}
	start := time.Now()
	err := repeatCopy(c.iterations)
	return float64(c.iterations) * float64(c.size) / float64(time.Since(start).Nanoseconds()), err
}
