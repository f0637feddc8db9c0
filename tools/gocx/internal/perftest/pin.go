package perftest

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/config"
)

// maxCPU is the highest that a [unix.CPUSet] holds.
const maxCPU = 1023

// parseCPUs parses a list such as "0,2-3", and keeps its order.
func parseCPUs(text string) (cpus []int, err error) {
	for _, item := range config.SplitList(text) {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, err := config.ParseCount(from, 0, maxCPU)
		if err != nil {
			return nil, err
		}
		last, err := config.ParseCount(to, first, maxCPU)
		if err != nil {
			return nil, err
		}
		for cpu := first; cpu <= last; cpu++ {
			if !slices.Contains(cpus, cpu) {
				cpus = append(cpus, cpu)
			}
		}
	}
	if len(cpus) == 0 {
		return nil, fmt.Errorf("expected CPU numbers from 0 to %d", maxCPU)
	}
	return cpus, nil
}

func formatCPUs(cpus []int) string {
	var items []string
	for _, cpu := range cpus {
		items = append(items, strconv.Itoa(cpu))
	}
	return strings.Join(items, ",")
}

// choosePairCPUs returns a CPU, each on a core of its own, for as many of both sides' threads as there are cores.
// Left to the scheduler, a pair often shares one and measures context switches.
func choosePairCPUs(threads int) []int {
	var allowed unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil {
		return nil
	}
	var chosen, taken []int
	for cpu := 0; cpu <= maxCPU && len(chosen) < 2*threads; cpu++ {
		if !allowed.IsSet(cpu) || slices.Contains(taken, cpu) {
			continue
		}
		// Without the file, any other CPU will do.
		text, _ := os.ReadFile(fmt.Sprintf("/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu))
		siblings, _ := parseCPUs(string(text))
		chosen = append(chosen, cpu)
		taken = append(taken, siblings...)
	}
	return chosen[:len(chosen)/2*2]
}

// pinProcess moves the whole process to cpus, if there are any, and sizes the runtime
// as if it had started there. Linux moves one thread at a time, and one not yet
// moved may start another: so it repeats until it finds none to move.
func pinProcess(cpus []int) error {
	if len(cpus) == 0 {
		return nil
	}
	var expected unix.CPUSet
	for _, cpu := range cpus {
		expected.Set(cpu)
	}
	for moved := map[int]bool{}; ; {
		threads, err := os.ReadDir("/proc/self/task")
		if err != nil {
			return fmt.Errorf("-c: listing threads: %w", err)
		}
		before := len(moved)
		for _, thread := range threads {
			if id, err := strconv.Atoi(thread.Name()); err == nil && !moved[id] {
				_ = unix.SchedSetaffinity(id, &expected) // the thread may have exited; any other failure is detected below
				moved[id] = true
			}
		}
		if len(moved) == before {
			break
		}
	}
	var got unix.CPUSet
	if err := unix.SchedGetaffinity(0, &got); err != nil || got != expected {
		return invalidf("-c %s: not all of these CPUs exist and may be used", formatCPUs(cpus))
	}
	runtime.GOMAXPROCS(len(cpus))
	return nil
}
