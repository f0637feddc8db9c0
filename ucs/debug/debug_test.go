package debug_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var events = []string{
	`last events of worker 0 \(solver\):`,
	`  \d+\.\d+s ago: connected to node7`,
	`  \d+\.\d+s ago: sent RTS for 4096 bytes with tag 0xff to node7`,
}

func TestReportNamesTheFaultingFrame(t *testing.T) {
	for _, c := range []struct {
		build, scenario string
		expected        []string
	}{
		{"pure", "nil", []string{
			`signal: SIGSEGV: segmentation violation`, `fault address: 0x[08], not mapped: a nil pointer.*`,
			`faulting frame: the application: main.storeThroughNil at \S+/main.go:\d+`, `main.main\(\)`,
		}},
		{"pure", "readonly", []string{
			`fault address: 0x\w+010, at offset 0x10 in \S+ r--s /memfd:table \(deleted\)`, `faulting frame: the application: main.storeIntoReadOnly .*`,
		}},
		{"pure", "panic", []string{`panic: boom`, `\tforged line \\x1b\[2J`, `faulting frame: the application: aaa.Explode .*`}},
		{"pure", "long", []string{`panic: (\\x01)+\\?x?0?`}},
		{"pure", "gocx", []string{`faulting frame: gocx: \S+/status.\(\*OpError\).Error at .*`, `called from: the application: main\..*`}},
		{"pure", "overflow", []string{`runtime: goroutine stack exceeds .*`, `fatal error: stack overflow`, `faulting frame: the application: main.recurse .*`}},
		{"pure", "deadlock", []string{`fatal error: all goroutines are asleep.*`, `faulting frame: Go's runtime.*`}},
		{"foreign", "library", []string{
			`signal: SIGSEGV: segmentation violation`, `fault address: 0x0, not mapped.*`,
			`faulting frame: the foreign library \S+/libfault.so: store_one\+0x\w+ .*`, `called from: the application: main.callLibrary .*`,
		}},
		{"foreign", "linked", []string{`faulting frame: C code linked into the application: store_two\+0x\w+ .*`}},
		{"foreign", "abort", []string{`signal: SIGABRT: abort, sent to one thread.*`, `faulting frame: the foreign library \S+/(libc|ld-musl)\S+: .*`}},
	} {
		t.Run(c.scenario, func(t *testing.T) {
			p := newCrasher(t, c.build, c.scenario).start()
			status, report := p.finish()
			expectReport(t, report, p.prefix("-"), append(c.expected, events...)...)
			if plain, _ := newCrasher(t, c.build, c.scenario, "REPORTS=").start().finish(); status != plain {
				t.Errorf("it ended with %q, and without reports with %q", status, plain)
			}
		})
	}
}

func TestExternalSignalHasNoFaultingFrame(t *testing.T) {
	p := newCrasher(t, "pure", "exit", "SLURM_PROCID=9", "OMPI_COMM_WORLD_RANK= 3").start()
	must(t, p.Process.Signal(syscall.SIGQUIT))
	awaitState(t, p.Process.Pid, "Z")
	_, report := p.finish()
	expectReport(t, report, p.prefix("3"), append(events, `signal: SIGQUIT: quit, sent by kill.*`, `faulting frame: none; .*`)...)
}

func TestCoreDumpIsUnchanged(t *testing.T) {
	die := func(reports string) string {
		p := newCrasher(t, "pure", "nil", reports, "GOTRACEBACK=crash")
		// One block is too little for a core file, and the limit does not hide the signal.
		p.Path, p.Args = "/bin/sh", []string{"sh", "-c", `ulimit -c 1; exec "$0" "$1"`, p.Path, p.Args[1]}
		status, _ := p.start().finish()
		return status
	}
	if with, without := die("REPORTS=on"), die("REPORTS="); with != without || !strings.HasPrefix(with, "signal: aborted") {
		t.Errorf("it ended with %q, and without reports with %q", with, without)
	}
}

func TestRanksThatCrashTogetherCanBeToldApart(t *testing.T) {
	output, shared, err := os.Pipe()
	must(t, err)
	defer func() { _ = output.Close() }()
	var ranks []*crasher
	for rank := range 8 {
		p := newCrasher(t, "foreign", []string{"nil", "library", "overflow", "panic"}[rank%4], "PMI_RANK="+strconv.Itoa(rank))
		p.Stderr = shared
		ranks = append(ranks, p.start())
	}
	for _, p := range ranks {
		must(t, p.input.Close())
	}
	must(t, shared.Close())
	all, err := io.ReadAll(output)
	must(t, err)
	claimed := 0
	for rank, p := range ranks {
		report, prefix := "", p.prefix(strconv.Itoa(rank))
		for line := range strings.Lines(string(all)) {
			if strings.HasPrefix(line, prefix) && strings.Count(line, " rank ") == 1 {
				report += line
			}
		}
		expectReport(t, report, prefix, append(events, `faulting frame: .*`)...)
		claimed += len(report)
	}
	if claimed != len(all) {
		t.Errorf("%d bytes belong to no rank in:\n%s", len(all)-claimed, all)
	}
}

func TestFreezeStopsTheProcess(t *testing.T) {
	for _, scenario := range []string{"nil", "library"} {
		p := newCrasher(t, "foreign", scenario, "REPORTS=freeze").start()
		must(t, p.input.Close())
		awaitState(t, p.Process.Pid, "T")
		expectReport(t, p.printed(), p.prefix("-"), append(events, fmt.Sprintf("frozen: attach with `gdb -p %d`.*", p.Process.Pid))...)
		must(t, p.Process.Signal(syscall.SIGCONT))
		if status, _ := p.finish(); status != "exit status 2" {
			t.Errorf("%s: it ended with %q", scenario, status)
		}
	}
}

func TestMonitorRunsNothingOfTheApplication(t *testing.T) {
	log := filepath.Join(t.TempDir(), "log")
	p := newCrasher(t, "pure", "nil", "INIT_LOG="+log).start()
	_, report := p.finish()
	expectReport(t, report, p.prefix("-"), events...)
	runs, err := os.ReadFile(log)
	must(t, err)
	if string(runs) != "initialised\n" {
		t.Errorf("the initialiser wrote %q", runs)
	}
}

func TestMonitorClosesInheritedDescriptors(t *testing.T) {
	p := newCrasher(t, "pure", "exit")
	intercepting, inherited, err := os.Pipe()
	must(t, err)
	defer func() { _ = errors.Join(intercepting.Close(), inherited.Close()) }()
	p.ExtraFiles = []*os.File{inherited, inherited, inherited, inherited} // as PMI_FD is passed
	monitor := p.start().monitor()
	waitUntil(t, "the monitor to take its name", func() bool {
		name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", monitor))
		return string(name) == "gocx-monitor\n"
	})
	paths, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", monitor))
	must(t, err)
	kinds := map[string]int{}
	for _, path := range paths {
		target, _ := os.Readlink(path)
		if kind, _, _ := strings.Cut(target, ":"); kind == "pipe" || kind == "socket" || strings.HasPrefix(kind, p.Dir) {
			kinds[kind]++
		}
	}
	if diff := cmp.Diff(map[string]int{"socket": 1}, kinds); diff != "" {
		t.Errorf("its descriptors (-expected +got):\n%s", diff)
	}
}

func TestMonitorExitsSilentlyWithTheProcess(t *testing.T) {
	for expected, signal := range map[string]syscall.Signal{"exit status 0": 0, "signal: killed": syscall.SIGKILL, "signal: terminated": syscall.SIGTERM} {
		p := newCrasher(t, "pure", "exit")
		p.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		monitor := p.start().monitor()
		// A terminal sends Ctrl-C to the process's group.
		if group, err := syscall.Getpgid(monitor); err != nil || group == p.Process.Pid {
			t.Errorf("the monitor is in group %d: %v", group, err)
		}
		must(t, syscall.Kill(-p.Process.Pid, signal))
		if signal != 0 {
			awaitState(t, p.Process.Pid, "Z")
		}
		status, _ := p.finish()
		awaitState(t, monitor, "Z")
		if status != expected || p.printed() != "" {
			t.Errorf("it ended with %q, not %q, and printed %q", status, expected, p.printed())
		}
	}
}

func TestRecoveredFaultIsNoCrash(t *testing.T) {
	if status, printed := newCrasher(t, "pure", "recover").start().finish(); status != "exit status 0" || printed != "recovered: true\n" {
		t.Errorf("it ended with %q, and printed %q", status, printed)
	}
}

func TestWithoutItsMonitorGoStillPrints(t *testing.T) {
	p := newCrasher(t, "pure", "nil").start()
	monitor := p.monitor()
	must(t, syscall.Kill(monitor, syscall.SIGKILL))
	awaitState(t, monitor, "Z")
	if status, printed := p.finish(); status != "exit status 2" || !strings.HasPrefix(printed, "panic: runtime error") || !strings.Contains(printed, "\nmain.main()\n") {
		t.Errorf("it ended with %q, and printed:\n%s", status, printed)
	}
}

func TestDisableReapsTheMonitorAndCanBeUndone(t *testing.T) {
	p := newCrasher(t, "pure", "disable").start()
	_, printed := p.finish()
	expectReport(t, strings.TrimPrefix(printed, "panic: no child processes\n"), p.prefix("-"), events...)
}
