package simulation

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/ucs/sys"
)

var (
	seeds   = flag.Int("seeds", 300, "how many seeds TestSeeds runs")
	first   = flag.Int("first", 0, "the first of them")
	shards  = flag.Int("shards", 1, "how many processes share those seeds")
	shard   = flag.Int("shard", 0, "the index of this process among them")
	tracing = flag.Bool("trace-steps", false, "print every call, record and completion")
)

const seedTimeout = time.Minute

func TestSeeds(t *testing.T) {
	const maxFailures = 10 // failures
	if *shard < 0 || *shard >= *shards {
		t.Fatalf("-shard is %d; it must be at least 0 and less than -shards, which is %d", *shard, *shards)
	}
	failures := 0
	for seed := *first + *shard; seed < *first+*seeds && failures < maxFailures; seed += *shards {
		if _, err := runSeed(t, seed); err != nil {
			t.Errorf("seed %d: %v\nto replay: make simulate FIRST=%[1]d SEEDS=1 TRACE=1", seed, err)
			failures++
		}
	}
}

// The other process has its own addresses, hash seeds and start time, one thread, and a busy collector.
func TestSeedsReplay(t *testing.T) {
	const child = "SIMULATION_CHILD"
	var digests []string
	for seed := *first; seed < *first+*seeds/10; seed++ {
		digest, err := runSeed(t, seed)
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		digests = append(digests, fmt.Sprintf("%d:%x", seed, digest))
	}
	if os.Getenv(child) != "" {
		fmt.Println(strings.Join(digests, " "))
		return
	}
	other := exec.Command(os.Args[0], "-test.run=^TestSeedsReplay$", fmt.Sprint("-first=", *first), fmt.Sprint("-seeds=", *seeds))
	other.Env = append(os.Environ(), child+"=1", "GOMAXPROCS=1", "GOGC=20", "GORACE=atexit_sleep_ms=0")
	out, err := other.CombinedOutput()
	if errors.Is(err, syscall.ENOEXEC) {
		t.Skip("an emulated program cannot start another")
	} else if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	line, _, _ := strings.Cut(string(out), "\n")
	if diff := cmp.Diff(digests, strings.Fields(line)); diff != "" {
		t.Errorf("seeds ran differently in another process (-parent +child):\n%s", diff)
	}
}

// runSeed returns a digest of all that happened.
//
// Workers are made and connected first, on real sockets. The rest runs in a
// bubble, whose clock moves only when the seed says so.
func runSeed(t *testing.T, seed int) (digest uint64, err error) {
	synctest.Test(t, func(*testing.T) { sys.CopyCost(); sys.SyscallCost() }) // measured once, so on a frozen clock
	// A deadlock on a default worker's lock does not stop the bubble.
	watchdog := time.AfterFunc(seedTimeout, func() {
		debug.SetTraceback("all")
		panic(fmt.Sprintf("seed %d did not finish in %v", seed, seedTimeout))
	})
	defer watchdog.Stop()
	sim := newSimulation(seed)
	if err = catchViolation(sim.build); err == nil {
		synctest.Test(t, func(*testing.T) {
			time.Sleep(time.Hour - sys.Now())
			err = catchViolation(sim.run)
			sim.abandonCalls()
		})
	}
	return sim.digest, err
}

// A violation is how a check fails, from however deep inside the library's calls.
type violation struct{ error }

func failf(format string, args ...any) { panic(violation{fmt.Errorf(format, args...)}) }

func must(err error) {
	if err != nil {
		_, file, line, _ := runtime.Caller(1)
		failf("%s:%d: %w", file, line, err)
	}
}

// catchViolation also turns a panic of the library's into its seed's failure.
func catchViolation(f func()) (err error) {
	defer func() {
		switch value := recover().(type) {
		case nil:
		case violation:
			err = value.error
		default:
			err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
		}
	}()
	f()
	return nil
}
