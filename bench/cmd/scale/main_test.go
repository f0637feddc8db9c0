package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/gocx-project/gocx/ucs/leaktest"
)

func TestMain(m *testing.M) {
	if os.Getenv(nodeVariable) != "" {
		main()
		return
	}
	leaktest.Main(m)
}

func TestEverySetupIsReported(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), []string{"--endpoints=4", "--rounds=1", "--sample=1ms", "--idle=1ms"}, &out); err != nil {
		t.Fatal(err)
	}
	if actual := len(regexp.MustCompile(`\| (shm|tcp)(, single owner)? \|`).FindAllString(out.String(), -1)); actual != 18 {
		t.Errorf("%d rows, expected 18:\n%s", actual, &out)
	}
}

func TestTheReportShowsMedians(t *testing.T) {
	r := &result{
		setup: setup{transport: "shm"},
		// The machine changes between pairs, which must not count.
		withoutIdlePeers: []Timing{{100, 10}, {400, 40}, {100, 10}},
		withIdlePeers:    []Timing{{109, 12}, {436, 48}, {400, 10}},
		idle:             Usage{Heap: 8 << 10, Shared: 57 << 10},
		dials:            []float64{9e5, 9e5, 5e6}, connects: []float64{1e6},
	}
	report := formatReport([]*result{r}, options{})
	for _, expected := range []string{
		"latency beside idle peers | shm | +9.0% on 100 ns", "stream beside idle peers | shm | +20.0% on 10 ns",
		"after 64 MiB | shm | 65.0 KiB", "Dial | shm | 900 µs", "Connect | shm | 1000 µs",
	} {
		if !strings.Contains(report, expected) {
			t.Errorf("no %q in:\n%s", expected, report)
		}
	}
}

func TestBadFlagsAreRefused(t *testing.T) {
	for _, flag := range []string{"--endpoints=0", "--rounds=0", "--sample=0s", "--idle=-1s", "--transports=udp"} {
		name, _, _ := strings.Cut(flag, "=")
		if err := run(t.Context(), []string{flag}, new(strings.Builder)); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: actual %v", flag, err)
		}
	}
}
