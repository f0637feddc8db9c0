//go:build cuda

package main

import (
	"regexp"
	"testing"

	"github.com/gocx-project/gocx/examples/internal/exampletest"
)

func TestBlocksMoveBetweenDevicePools(t *testing.T) {
	expected := regexp.MustCompile(`^(get [\d.]+ GB/s\nput [\d.]+ GB/s\n){2}checked 4 moves of 50 blocks over \w+\n$`)
	for _, c := range []struct{ transports, memory string }{{"all", "cuda"}, {"tcp,cuda_copy", "cuda"}, {"all", "cuda-managed"}, {"all", "pinned"}} {
		t.Run(c.transports+"/"+c.memory, func(t *testing.T) {
			output := exampletest.Output(t, exampletest.Command(t, "GOCX_TLS="+c.transports, "--blocks=50", "--rounds=2", "--memory="+c.memory))
			if !expected.MatchString(output) {
				t.Errorf("got %q, expected %q", output, expected)
			}
		})
	}
}
