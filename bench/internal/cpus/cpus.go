// Package cpus picks the CPUs that the benchmark runs on. They are the first
// of those allowed, so taskset chooses them.
package cpus

import (
	"errors"
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// Pair returns the CPUs of ranks 0 and 1, which are one CPU if shared is set.
func Pair(shared bool) ([2]int, error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return [2]int{}, fmt.Errorf("reading the CPU affinity: %w", err)
	}
	var list []int
	for cpu := 0; len(list) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			list = append(list, cpu)
		}
	}
	if shared {
		return [2]int{list[0], list[0]}, nil
	}
	if len(list) < 2 {
		return [2]int{}, errors.New("the benchmark needs two CPUs, and may use only one")
	}
	return [2]int{list[0], list[1]}, nil
}

// PinThread binds the calling goroutine, and the processes that it starts, to
// cpu. The thread ends with the goroutine, so that no other inherits the binding.
func PinThread(cpu int) error {
	runtime.LockOSThread()
	var set unix.CPUSet
	set.Set(cpu)
	if err := unix.SchedSetaffinity(0, &set); err != nil {
		return fmt.Errorf("moving to CPU %d: %w", cpu, err)
	}
	return nil
}
