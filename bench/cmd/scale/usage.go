package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// A Usage is the resource usage of a process. Memory is in bytes.
type Usage struct {
	Heap, Stacks, PageTables float64
	// Shared is this process's part of its shared pages, so a sum over both ends counts each page once.
	Shared                            float64
	AddressSpace                      float64
	Descriptors, Mappings, Goroutines float64
}

func (c Usage) memory() float64 { return c.Heap + c.Stacks + c.PageTables + c.Shared }

// perEndpoint returns the growth since before, for each of count endpoints.
func (c Usage) perEndpoint(before Usage, count int) Usage {
	n := float64(count)
	return Usage{
		(c.Heap - before.Heap) / n, (c.Stacks - before.Stacks) / n, (c.PageTables - before.PageTables) / n,
		(c.Shared - before.Shared) / n, (c.AddressSpace - before.AddressSpace) / n,
		(c.Descriptors - before.Descriptors) / n, (c.Mappings - before.Mappings) / n, (c.Goroutines - before.Goroutines) / n,
	}
}

// ReadUsage measures the node's resource usage.
func (*Node) ReadUsage(_ None, c *Usage) error {
	runtime.GC()
	runtime.GC() // a sync.Pool keeps its contents for one more cycle
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	descriptors, listErr := os.ReadDir("/proc/self/fd")
	mappings, readErr := os.ReadFile("/proc/self/maps")
	*c = Usage{
		Heap: float64(stats.HeapAlloc), Stacks: float64(stats.StackInuse), Goroutines: float64(runtime.NumGoroutine()),
		Descriptors: float64(len(descriptors)), Mappings: float64(bytes.Count(mappings, []byte("\n"))),
	}
	return errors.Join(listErr, readErr, readSize("smaps_rollup", "Pss_Shmem", &c.Shared),
		readSize("status", "VmPTE", &c.PageTables), readSize("status", "VmSize", &c.AddressSpace))
}

func readSize(file, field string, size *float64) error {
	text, err := os.ReadFile("/proc/self/" + file)
	if err != nil {
		return err
	}
	_, value, _ := bytes.Cut(text, []byte("\n"+field+":"))
	if _, err := fmt.Sscan(string(value), size); err != nil {
		return fmt.Errorf("%s in /proc/self/%s: %w", field, file, err)
	}
	*size *= 1024
	return nil
}

// MeasureIdleCPU returns the fraction of a core that the node uses while nothing is sent to it.
func (*Node) MeasureIdleCPU(duration time.Duration, fraction *float64) error {
	var before, after unix.Timespec
	err := unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &before)
	time.Sleep(duration)
	err = errors.Join(err, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &after))
	*fraction = float64(after.Nano()-before.Nano()) / float64(duration)
	return err
}
