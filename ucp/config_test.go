package ucp

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestConfigHandleErrors(t *testing.T) {
	const marker = "GOCX_TEST_CRASH"
	if os.Getenv(marker) != "" {
		newFixture(t, setup{transport: overTCP})
		go panic("on purpose")
		select {}
	}
	t.Setenv(marker, "1")
	t.Setenv("GOTRACEBACK", "")
	t.Setenv("GOCX_HANDLE_ERRORS", "")
	for mode, expectsReport := range map[string]bool{"": false, "none": false, "None, BT": true} {
		t.Setenv("UCX_HANDLE_ERRORS", mode)
		out, _ := exec.Command(os.Args[0], "-test.run=^TestConfigHandleErrors$").CombinedOutput()
		if text := string(out); !strings.Contains(text, "on purpose") || strings.Contains(text, "gocx crash report") != expectsReport {
			t.Errorf("mode %q, a report expected: %v; the crash printed:\n%s", mode, expectsReport, out)
		}
	}
}
