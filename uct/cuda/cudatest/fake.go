package cudatest

import (
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/ebitengine/purego"
	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
)

// Result is a CUresult.
type Result = driver.Result

// Failures to inject. gdr functions turn OutOfMemory into ENOMEM, and the rest into EINVAL.
const (
	OutOfMemory    = driver.OutOfMemory
	InvalidValue   = driver.InvalidValue
	NotSupported   = driver.NotSupported
	IllegalAddress = driver.IllegalAddress
)

// Always makes [Fail] fail every call.
const Always = -1

// Resources counts what this process holds of the fake driver.
type Resources struct {
	ContextReferences, Streams, Events int
	Allocations                        int // device, pooled and managed
	Pinned, PinnedBytes                int // allocated and registered
	IPCMappings                        int // of IPC handles and of pools' allocations
	Pools                              int // created and imported
	PhysicalReferences, Reservations   int
	VirtualMappings                    int
	GDRHandles, GDRPins                int
	Modules                            int
}

// Statistics counts the uses of the fake driver that are correct but slow on a real one.
type Statistics struct {
	BlockingEventRecords, BlockingEventQueries int
	SpinningWaits                              int // cuEventSynchronize of an event without CU_EVENT_BLOCKING_SYNC
}

// controls are the functions that only the fake driver exports.
type controls struct {
	function              func(index int) string
	calls                 func(name string) int
	fail                  func(name string, skip, count, code int) bool
	live                  func(*Resources)
	statistics            func(*Statistics)
	setHostPointersUsable func(usable bool)
	setTiming             func(enabled bool)
	takeMisuses           func() int
	bypass                func(mode int32)
	hold                  func(on bool)
	fault                 func(ordinal int32, code Result)
}

// loadControls returns nil on a real driver.
var loadControls = sync.OnceValue(func() *controls {
	library, err := purego.Dlopen("libcuda.so.1", purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return nil
	}
	if _, err := purego.Dlsym(library, "fake_function"); err != nil {
		return nil
	}
	c := new(controls)
	purego.RegisterLibFunc(&c.function, library, "fake_function")
	purego.RegisterLibFunc(&c.calls, library, "fake_calls")
	purego.RegisterLibFunc(&c.fail, library, "fake_fail")
	purego.RegisterLibFunc(&c.live, library, "fake_live")
	purego.RegisterLibFunc(&c.statistics, library, "fake_statistics")
	purego.RegisterLibFunc(&c.setHostPointersUsable, library, "fake_set_host_pointers_usable")
	purego.RegisterLibFunc(&c.setTiming, library, "fake_set_timing")
	purego.RegisterLibFunc(&c.takeMisuses, library, "fake_take_misuses")
	purego.RegisterLibFunc(&c.bypass, library, "fake_bypass")
	purego.RegisterLibFunc(&c.hold, library, "fake_hold")
	purego.RegisterLibFunc(&c.fault, library, "fake_fault")
	return c
})

// IsFakeDriver reports whether libcuda is the fake driver.
func IsFakeDriver() bool { return loadControls() != nil }

func requireFakeDriver(t testing.TB) *controls {
	t.Helper()
	if !IsFakeDriver() {
		t.Fatal("this test needs the fake libcuda: run make test-cuda-sim")
	}
	GPUs(t)
	return loadControls()
}

// The fake driver's enum bypass.
const (
	bypassNothing = iota
	bypassFailures
	bypassEverything
)

// bypass exempts the goroutine's calls until the function that it returns is called.
func bypass() (end func()) {
	runtime.LockOSThread()
	setBypass(bypassEverything)
	return func() {
		setBypass(bypassNothing)
		runtime.UnlockOSThread()
	}
}

// allowHold, within a bypass, lets queued work be delayed and held after all.
func allowHold() (end func()) {
	setBypass(bypassFailures)
	return func() { setBypass(bypassEverything) }
}

func setBypass(mode int32) {
	if c := loadControls(); c != nil {
		c.bypass(mode)
	}
}

// Functions lists the fake driver's entry points by their exported names, such as "cuMemAlloc_v2".
func Functions(t testing.TB) []string {
	t.Helper()
	c := requireFakeDriver(t)
	var names []string
	for name := c.function(0); name != ""; name = c.function(len(names)) {
		names = append(names, name)
	}
	return names
}

// Calls returns how often this process has called a function of the fake driver.
func Calls(t testing.TB, function string) int {
	t.Helper()
	calls := requireFakeDriver(t).calls(function)
	if calls < 0 {
		t.Fatalf("the fake driver has no function %q", function)
	}
	return calls
}

// Fail lets skip more calls of a function through, and then fails count of them, until restore is
// called or the test ends. A failed call does nothing, so a failed free leaks.
func Fail(t testing.TB, function string, skip, count int, code Result) (restore func()) {
	t.Helper()
	c := requireFakeDriver(t)
	if !c.fail(function, skip, count, int(code)) {
		t.Fatalf("the fake driver has no function %q", function)
	}
	return undoOnce(t, func() { c.fail(function, 0, 0, 0) })
}

// Hold stops every stream of this process, until release is called or the test ends.
func Hold(t testing.TB) (release func()) {
	t.Helper()
	c := requireFakeDriver(t)
	c.hold(true)
	return undoOnce(t, func() { c.hold(false) })
}

// Fault breaks a device's context as a bad kernel would: queued work is dropped, and every
// call fails with IllegalAddress, until restore is called or the test ends.
func Fault(t testing.TB, device int) (restore func()) {
	t.Helper()
	c := requireFakeDriver(t)
	c.fault(int32(device), IllegalAddress)
	return undoOnce(t, func() { c.fault(int32(device), 0) })
}

func undoOnce(t testing.TB, undo func()) func() {
	once := sync.OnceFunc(undo)
	t.Cleanup(once)
	return once
}

// Live returns what this process holds of the fake driver.
func Live(t testing.TB) Resources {
	t.Helper()
	var live Resources
	requireFakeDriver(t).live(&live)
	// The flags of the spin kernels are this package's own.
	live.Pinned -= GPUs(t)
	live.PinnedBytes -= GPUs(t) * spinFlagSize
	return live
}

// ReadStatistics returns the counts since the process started.
func ReadStatistics(t testing.TB) Statistics {
	t.Helper()
	var statistics Statistics
	requireFakeDriver(t).statistics(&statistics)
	return statistics
}

// DenyHostPointers clears CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM on every device until the test ends.
func DenyHostPointers(t testing.TB) {
	t.Helper()
	c := requireFakeDriver(t)
	c.setHostPointersUsable(false)
	t.Cleanup(func() { c.setHostPointersUsable(true) })
}

// EnableTiming lets costs be measured on the fake driver until the test ends. Call it before
// the first use of a context. On a real driver they always are, and it does nothing.
func EnableTiming(t testing.TB) {
	t.Helper()
	if IsFakeDriver() {
		c := requireFakeDriver(t)
		c.setTiming(true)
		t.Cleanup(func() { c.setTiming(false) })
	}
}

// Misuses returns how often, since it was last asked, the fake driver saw what a real driver leaves
// undefined, such as a free under a queued copy. The fake driver describes each on standard error.
func Misuses(t testing.TB) int {
	t.Helper()
	return requireFakeDriver(t).takeMisuses()
}

// Watch fails the test at its end if it misused the fake driver or leaked any of [Resources].
// Call it first, in a test that is not parallel. On a real driver it only demands a GPU.
func Watch(t testing.TB) {
	t.Helper()
	if GPUs(t); !IsFakeDriver() {
		return
	}
	before := Live(t)
	t.Cleanup(func() {
		// A goroutine that was blocked in the driver releases its resources only after the work that it waited for.
		for deadline := time.Now().Add(5 * time.Second); Live(t) != before && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
		}
		if n := Misuses(t); n > 0 {
			t.Errorf("the driver was misused %d times; see standard error", n)
		}
		if diff := cmp.Diff(before, Live(t)); diff != "" {
			t.Errorf("driver resources (-before +after):\n%s", diff)
		}
	})
}
