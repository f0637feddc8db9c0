package leaktest

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) { Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// leaks each take something, and return how to give it back. The key is in the report.
var leaks = map[string]func(*testing.T) (undo func()){
	"goroutine": func(*testing.T) func() {
		release := make(chan struct{})
		go func() { <-release }()
		return func() { close(release) }
	},
	"descriptor": func(t *testing.T) func() {
		fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
		must(t, err)
		return func() { must(t, unix.Close(fd)) }
	},
	"mapping": func(t *testing.T) func() {
		fd, err := unix.MemfdCreate("leak", 0)
		must(t, err)
		pages, err := unix.Mmap(fd, 0, os.Getpagesize(), unix.PROT_READ, unix.MAP_SHARED)
		must(t, errors.Join(err, unix.Close(fd)))
		return func() { must(t, unix.Munmap(pages)) }
	},
}

func TestEachKindOfLeakIsReportedUntilReleased(t *testing.T) {
	for name, leak := range leaks {
		before := TakeSnapshot()
		undo := leak(t)
		if err := before.findNewResources(); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("a leaked %s gives %v", name, err)
		}
		must(t, TakeSnapshot().Leaks())
		time.AfterFunc(time.Millisecond, undo)
		must(t, before.Leaks())
	}
}

func TestALeakFailsTheProcess(t *testing.T) {
	const variable = "LEAK_UNDER"
	if under := os.Getenv(variable); under != "" {
		leakTimeout = 0
		if under == "Check" {
			Check(t)
		}
		leaks["descriptor"](t)
		return
	}
	for under, expected := range map[string]string{"Main": "FAIL: after all tests: left open", "Check": "--- FAIL: " + t.Name()} {
		cmd := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), variable+"="+under)
		output, err := cmd.CombinedOutput()
		if errors.Is(err, unix.ENOEXEC) {
			t.Skip("an emulated test cannot start itself")
		}
		if err == nil || !strings.Contains(string(output), expected) || !strings.Contains(string(output), "eventfd") {
			t.Errorf("under %s the process ended with %v:\n%s", under, err, output)
		}
	}
}
