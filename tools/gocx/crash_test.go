package main

import (
	"bufio"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

func TestCrashReportsAreOnUnlessTurnedOff(t *testing.T) {
	for setting, expected := range map[string]bool{"": true, "none": false} {
		var stderr strings.Builder
		cmd := exec.CommandContext(t.Context(), binary, "top", "--json", "--count", "600")
		cmd.Env, cmd.Stderr = []string{"UCX_HANDLE_ERRORS=" + setting}, &stderr
		stdout, err := cmd.StdoutPipe()
		if err == nil {
			err = cmd.Start()
		}
		if err == nil {
			_, err = bufio.NewReader(stdout).ReadByte()
		}
		if err == nil {
			err = cmd.Process.Signal(syscall.SIGQUIT)
		}
		if err != nil {
			t.Fatal(err)
		}
		_ = cmd.Wait()
		if strings.Contains(stderr.String(), "gocx crash report") != expected {
			t.Errorf("with %q it printed:\n%s", setting, &stderr)
		}
	}
}
