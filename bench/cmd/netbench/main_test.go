package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/gocx-project/gocx/ucs/leaktest"
)

const programVariable = "NETBENCH_TEST_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(programVariable) != "" {
		main()
		return
	}
	leaktest.Main(m)
}

func TestEveryCellGetsARow(t *testing.T) {
	// In a process of its own, since ucpnet's worker lasts as long as that.
	program := exec.CommandContext(t.Context(), os.Args[0], "--rounds=1", "--sample=4ms")
	program.Env = append(os.Environ(), programVariable+"=1")
	out, err := program.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for _, c := range cells {
		if !strings.Contains(string(out), "\n| "+c.title+" | ") {
			t.Errorf("no row for %s in:\n%s", c.name, out)
		}
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for flag, expected := range map[string]string{"--cells=lat,speed": `"speed"`, "--rounds=0": "--rounds", "--sample=0s": "--sample"} {
		if err := run(t.Context(), []string{flag}, new(strings.Builder)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: actual %v, expected a mention of %s", flag, err, expected)
		}
	}
}

func TestCheckFindsAStaleLine(t *testing.T) {
	b := make([]byte, 4*lineSize)
	stamp(b, 1)
	stamp(b[:3*lineSize], 2)
	if check(b, 2) == nil {
		t.Error("a stale line passed")
	}
}
