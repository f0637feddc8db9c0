package main

import (
	"regexp"
	"testing"

	"github.com/gocx-project/gocx/examples/internal/exampletest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestCallsBesideShards(t *testing.T) {
	for transports, chosen := range map[string]string{"all": "shm", "tcp": "tcp"} {
		t.Run(transports, func(t *testing.T) {
			said := exampletest.Output(t, exampletest.Command(t, "GOCX_TLS="+transports, "--clients=3", "--shard=2", "--time=100ms", "--pull-every=0"))
			want := `^3 clients of 64 callers over ` + chosen + `\n\d+ calls/s, median \S+ µs, 99th percentile \S+, slowest \S+\n[\d.]+ shards/s, median \S+\n$`
			if !regexp.MustCompile(want).MatchString(said) {
				t.Errorf("got %q, want %q", said, want)
			}
		})
	}
}

func TestBadSizesAreRefused(t *testing.T) {
	for _, flag := range []string{"--clients=0", "--shard=2000", "--time=0s"} {
		exampletest.Fails(t, exampletest.Command(t, "", flag), "must be")
	}
}
