package main

import (
	"encoding/json"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

type finding struct{ Check, Verdict, Found, Remedy string }

// runChecks runs gocx info --check at the end of a shell command. It first calls prepare on a thread
// of its own, whose limits the shell inherits, and which then ends.
func runChecks(t *testing.T, prepare func() error, shell string) map[string]finding {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", shell+` "$0" info --check --json`, binary)
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}, &stdout, &stderr
	ended := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := prepare()
		if err == nil {
			err = cmd.Run()
		}
		ended <- err
	}()
	runErr := <-ended
	var report struct{ Checks []finding }
	if err := json.Unmarshal([]byte(stdout.String()), &report); err != nil {
		t.Fatalf("%s: %v, %v: %s", shell, runErr, err, &stderr)
	}
	found, expectedCode := map[string]finding{}, 0
	for _, f := range report.Checks {
		found[f.Check] = f
		if f.Verdict == "failure" {
			expectedCode = exitFailed
		}
		if (f.Verdict == "ok") != (f.Remedy == "") {
			t.Errorf("a remedy must go with each fault, and only with one: %+v", f)
		}
	}
	if cmd.ProcessState.ExitCode() != expectedCode {
		t.Errorf("%s: got %v, expected exit code %d: %s", shell, runErr, expectedCode, &stderr)
	}
	return found
}

func noPreparation() error { return nil }

func (f finding) expect(t *testing.T, verdict, phrase string) {
	t.Helper()
	if f.Verdict != verdict || !strings.Contains(f.Found+f.Remedy, phrase) {
		t.Errorf("got %+v, expected %q with %q", f, verdict, phrase)
	}
}

// denySyscalls returns a function that puts its thread under a seccomp filter.
func denySyscalls(calls ...uint32) func() error {
	return func() error {
		filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
		for _, call := range calls {
			filter = append(filter, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ, K: call, Jf: 1},
				unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)})
		}
		filter = append(filter, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW})
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return err
		}
		program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
		if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
			return errno
		}
		return nil
	}
}

func TestCheckFindsWhatSeccompDenies(t *testing.T) {
	free := runChecks(t, noPreparation, "exec")
	free["settings"].expect(t, "ok", "")
	free["shared_memory"].expect(t, "ok", "")

	denied := runChecks(t, denySyscalls(unix.SYS_MEMFD_CREATE, unix.SYS_MEMBARRIER, unix.SYS_PROCESS_VM_READV), "exec")
	denied["shared_memory"].expect(t, "failure", "memfd_create")
	denied["membarrier"].expect(t, "warning", "seccomp")
	denied["ptrace_scope"].expect(t, "warning", "process_vm_readv")
}

func TestCheckFindsLowLimitsAndBadSettings(t *testing.T) {
	withoutCapability := func() error {
		_ = unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_IPC_LOCK, 0, 0, 0) // an ordinary user neither can nor need
		return nil
	}
	found := runChecks(t, withoutCapability, "ulimit -n 200; ulimit -l 32; UCX_TLS=tpc exec")
	found["descriptors"].expect(t, "warning", "200, ")
	found["settings"].expect(t, "failure", `UCX_TLS="tpc"`)
	if f := found["locked_memory"]; f.Verdict == "ok" || !strings.Contains(f.Found, "32K") {
		t.Errorf("got %+v, expected a limit of 32K", f)
	}
}

func TestCheckAsText(t *testing.T) {
	r := runGocx(t, "GOCX_TLS=tpc info --check")
	if r.Code != exitFailed || !strings.HasPrefix(r.Stdout, "# failure  settings ") || !strings.Contains(r.Stdout, " remedy: correct") ||
		!strings.HasPrefix(r.Stderr, "gocx info: failed checks: settings") {
		t.Errorf("got %+v", r)
	}
}
