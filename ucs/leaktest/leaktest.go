// Package leaktest fails tests that leave goroutines, descriptors or mappings
// behind. It is for tests only.
//
// Anonymous mappings are not checked, because they cannot be told from Go's own.
// A vendor's library keeps descriptors for the life of the process, so once one
// is loaded only goroutines and gocx's memory files count.
package leaktest

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// leakTimeout is how long a resource may take to be released.
var leakTimeout = 30 * time.Second

// Main is a package's TestMain. It fails the run if the tests together have leaked.
func Main(m *testing.M) {
	before := TakeSnapshot()
	// A fuzzing worker keeps the memory that it shares with its coordinator.
	if m.Run() != 0 || flag.Lookup("test.fuzzworker").Value.String() == "true" {
		return
	}
	if err := before.Leaks(); err != nil {
		fmt.Fprintln(os.Stderr, "FAIL: after all tests:", err)
		os.Exit(1)
	}
}

// Check fails the test if it has leaked, after its subtests and the cleanups
// that are registered later. No other test may run beside it.
func Check(t testing.TB) { TakeSnapshot().checkAtCleanup(t) }

// CheckIncludingDriver is [Check] for a test whose driver library has already opened its permanent descriptors.
// libcuda opens descriptors lazily, in any call, so with it loaded this is the same as Check.
func CheckIncludingDriver(t testing.TB) {
	before := TakeSnapshot()
	before.includeDriver = true
	before.checkAtCleanup(t)
}

func (s Snapshot) checkAtCleanup(t testing.TB) {
	t.Cleanup(func() {
		if !t.Failed() { // a failed test may have skipped its cleanup
			if err := s.Leaks(); err != nil {
				t.Error(err)
			}
		}
	})
}

// A Snapshot lists the goroutines, descriptors and mappings of the process at one time.
type Snapshot struct {
	goroutines    goleak.Option
	resources     []string
	includeDriver bool
	err           error
}

// TakeSnapshot returns what the process holds now.
func TakeSnapshot() Snapshot {
	// The first timer opens Go's netpoller, which stays open.
	time.AfterFunc(time.Hour, func() {}).Stop()
	s := Snapshot{goroutines: goleak.IgnoreCurrent()}
	s.resources, _, s.err = listResources()
	return s
}

// Leaks returns an error that names the resources acquired since the snapshot and not released within leakTimeout.
func (s Snapshot) Leaks() error {
	err := s.findNewResources()
	for deadline := time.Now().Add(leakTimeout); err != nil && time.Now().Before(deadline); err = s.findNewResources() {
		// Otherwise the outcome for a dropped os.File would depend on when a collection came.
		runtime.GC()
		time.Sleep(10 * time.Millisecond)
	}
	return err
}

func (s Snapshot) findNewResources() error {
	goroutines := goleak.Find(s.goroutines)
	now, loaded, err := listResources()
	ignoreForeign := loaded.cuda || loaded.other && !s.includeDriver
	now = slices.DeleteFunc(now, func(name string) bool {
		return slices.Contains(s.resources, name) || ignoreForeign && !strings.Contains(name, "/memfd:gocx-")
	})
	if len(now) > 0 {
		err = fmt.Errorf("left open:\n%s", strings.Join(now, "\n"))
	}
	return errors.Join(s.err, goroutines, err)
}

// vendorLibraries says which libraries with descriptors of their own are loaded.
type vendorLibraries struct{ cuda, other bool }

func listResources() (names []string, loaded vendorLibraries, err error) {
	links, _ := filepath.Glob("/proc/self/fd/*") // the pattern is valid
	for _, link := range links {
		if target, err := os.Readlink(link); err == nil { // the listing's own descriptor is already closed
			names = append(names, "descriptor "+filepath.Base(link)+" "+target)
		}
	}
	mappings, err := os.ReadFile("/proc/self/maps")
	for line := range strings.Lines(string(mappings)) {
		has := func(part string) bool { return strings.Contains(line, part) }
		if has("/memfd:") || has("bpf-map") {
			names = append(names, "mapping "+strings.Join(strings.Fields(line), " "))
		}
		loaded.cuda = loaded.cuda || has("/libcuda")
		loaded.other = loaded.other || has("/libnvidia-ml") || has("/libibverbs")
	}
	return names, loaded, err
}
