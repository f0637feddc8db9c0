package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gocx-project/gocx/bench/internal/cpus"
	"github.com/gocx-project/gocx/ucs/leaktest"
)

const programVariable = "GOCXSIDE_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(programVariable) != "" {
		main()
		return
	}
	leaktest.Main(m)
}

// The workloads check their own data, so a result means that everything arrived.
func TestEveryWorkloadRunsBetweenTwoProcesses(t *testing.T) {
	const long = "131072" // above what an active message carries inline
	for _, w := range workloads {
		t.Run(w.name, func(t *testing.T) {
			size, memory := long, []string{"touch", "touch"}
			if w.oneSided {
				memory = []string{"alloc", "reg"}
			}
			if w.concurrent {
				memory = []string{"multi", "multi"}
			}
			if w.slots != 0 || w.concurrent {
				size = "72"
			} else if w.unit == atomicUnit {
				size = "4"
			}
			runProgram(t, "sm", w.name, size, "5", memory[0])
			runProgram(t, "tcp", w.name, size, "5", memory[1])
		})
	}
}

func TestEveryBlockingWorkloadRuns(t *testing.T) {
	for _, w := range blockingWorkloads {
		memory := "at=3,61"
		if w.oneSided {
			memory = "reg"
		}
		runProgram(t, "sm", w.name, "8", "5", "touch", "blocking", memory)
	}
}

func newCommand(t *testing.T, transports string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, os.Args[0], args...)
	cmd.Env = append(os.Environ(), programVariable+"=1", "GOCX_TLS="+transports, "GOCX_NET_DEVICES=lo", "GORACE=atexit_sleep_ms=0")
	return cmd
}

// placementOptions lets the tests run on a single CPU too.
func placementOptions() []string {
	if _, err := cpus.Pair(false); err != nil {
		return []string{"onecore"}
	}
	return nil
}

func isTime(text string) bool {
	ns, _ := strconv.ParseFloat(strings.TrimSpace(text), 64)
	return ns > 0
}

func runProgram(t *testing.T, transports string, args ...string) {
	output, err := newCommand(t, transports, append(args, placementOptions()...)...).CombinedOutput()
	if err != nil || !isTime(string(output)) {
		t.Errorf("%v over %s: %v: %s", args, transports, err, output)
	}
}

func TestTheKernelDeniesCMA(t *testing.T) {
	output, err := newCommand(t, "sm", append([]string{"lat", "8", "1", "nocma", "explain"}, placementOptions()...)...).CombinedOutput()
	if err != nil || !regexp.MustCompile(`cma .*operation not permitted`).Match(output) {
		t.Errorf("%v: %s", err, output)
	}
}

func TestServeRespondsToEachLine(t *testing.T) {
	cmd := newCommand(t, "self", "serve") // a pair connects only if its own setting holds
	cmd.Stderr = os.Stderr
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	if err := errors.Join(inputErr, outputErr, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	responses, fields := bufio.NewScanner(output), strings.Join(placementOptions(), " ")
	for _, line := range []string{"GOCX_TLS=sm am_lat 8 1 " + fields, "3", "2", "0", "GOCX_TLS=tcp bw 9 1 at=1,2 " + fields, "0"} {
		if _, err := fmt.Fprintln(input, line); err != nil || !responses.Scan() {
			t.Fatalf("no response to %q: %v", line, err)
		}
		if response := responses.Text(); line == "0" && response != "ended" || line != "0" && !isTime(response) {
			t.Fatalf("%q was answered with %q", line, response)
		}
	}
	if err := errors.Join(input.Close(), cmd.Wait()); err != nil {
		t.Error(err)
	}
}

func TestBadArgumentsAreNamed(t *testing.T) {
	for args, expected := range map[string]string{
		"put_lat 8 1":        "needs alloc or reg",
		"lat 8 1 at=1,64":    "offsets below 64",
		"threads 8 1":        "needs multi",
		"bibw 8 1 alloc":     "neither alloc nor reg",
		"iov_bw 8 1":         "multiple of 32",
		"am_lat 0 1":         "positive multiple of 8",
		"am_bw 8 1 blocking": `no workload "am_bw"`,
	} {
		if _, err := parse(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: actual %v, expected %q", args, err, expected)
		}
	}
}
