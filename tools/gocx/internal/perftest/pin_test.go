package perftest

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func FuzzCPUList(f *testing.F) {
	for _, text := range []string{"0,2-3", " 1 , 1\r\n", "3-1", "0-1024", "-", ""} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		cpus, err := parseCPUs(text)
		if err != nil {
			return
		}
		if slices.Min(cpus) < 0 || slices.Max(cpus) > maxCPU {
			t.Errorf("%q gives %v", text, cpus)
		}
		again, err := parseCPUs(formatCPUs(cpus))
		if diff := cmp.Diff(cpus, again); err != nil || diff != "" {
			t.Errorf("%q does not read back: %v\n%s", text, err, diff)
		}
	})
}
