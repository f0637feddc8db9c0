package job

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/leaktest"
)

const (
	asRank      = "GOCX_TEST_RANK"
	testTimeout = time.Minute
)

func TestMain(m *testing.M) {
	if mode := os.Getenv(asRank); mode != "" {
		if err := runRank(mode); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
		return
	}
	// The tests may themselves run under a launcher.
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		for _, prefix := range []string{"GOCX_", "UCX_", "PMI", "OMPI_", "SLURM_", "TORCHELASTIC_", "MASTER_", "RANK", "WORLD_SIZE", "JOB_COMPLETION"} {
			if strings.HasPrefix(name, prefix) {
				_ = os.Unsetenv(name)
			}
		}
	}
	_ = os.Setenv("GOCX_NET_DEVICES", "lo")
	leaktest.Main(m)
}

// runRank is the program that tests start under a launcher. In the mode
// "absent N", rank N never joins; in "leaves N", it joins and does not finish.
func runRank(mode string) error {
	ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
	defer cancel()
	if p, err := readLaunchInfo(Config{}); err == nil && mode == fmt.Sprint("absent ", p.rank) {
		<-ctx.Done() // its launcher ends it
		return nil
	}
	j, err := Join(ctx, Config{})
	if err != nil {
		return err
	}
	if mode == fmt.Sprint("leaves ", j.Rank()) {
		return errors.New("leaving")
	}
	if strings.HasPrefix(mode, "leaves") {
		return j.Finish(ctx)
	}
	if err := runRingExchange(ctx, j); err != nil {
		return err
	}
	if err := j.Finish(ctx); err != nil {
		return err
	}
	fmt.Printf("rank %d of %d by %s\n", j.Rank(), j.Size(), j.Launcher())
	return nil
}

// runRingExchange sends to the next rank, and checks who the message from any peer is from.
func runRingExchange(ctx context.Context, j *Job) error {
	next, err := j.Endpoint(ctx, (j.Rank()+1)%j.Size())
	if err != nil {
		return err
	}
	if err := next.Send(ctx, ucp.Tag(j.Rank()), nil); err != nil {
		return err
	}
	info, err := j.Worker().Recv(ctx, ucp.AnyTag, nil)
	if err != nil {
		return err
	}
	expected := (j.Rank() + j.Size() - 1) % j.Size()
	if from, ok := j.RankOf(info.Endpoint); !ok || from != expected || int(info.Tag) != expected {
		return fmt.Errorf("rank %d got tag %d from rank %d (%v), expected both %d", j.Rank(), info.Tag, from, ok, expected)
	}
	return nil
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectError(t *testing.T, err, kind error, text string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, expected %q with %q", err, kind, text)
	}
}

func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	t.Cleanup(cancel)
	return ctx
}

func waitUntil(t *testing.T, what string, done func() bool) {
	t.Helper()
	for ctx := testContext(t); !done(); time.Sleep(time.Millisecond) {
		if ctx.Err() != nil {
			t.Fatal("timed out waiting for " + what)
		}
	}
}

func newRoot() string { return fmt.Sprintf("@gocx-test-%d-%d", os.Getpid(), time.Now().UnixNano()) }

func jobOf(size int) Config { return Config{Size: size, Root: newRoot(), Secret: "a test's secret"} }

// startJoin starts a rank's Join, and returns what waits for it.
func startJoin(ctx context.Context, t *testing.T, config Config, rank int) func() (*Job, error) {
	config.Rank = rank
	result := sync.OnceValues(func() (*Job, error) { return Join(ctx, config) })
	go result() //nolint:errcheck // kept for the caller
	t.Cleanup(func() {
		if j, err := result(); err == nil {
			must(t, j.Close())
		}
	})
	return result
}

func joinAll(t *testing.T, config Config) (jobs []*Job) {
	var results []func() (*Job, error)
	for rank := range config.Size {
		results = append(results, startJoin(testContext(t), t, config, rank))
	}
	for _, result := range results {
		j, err := result()
		must(t, err)
		jobs = append(jobs, j)
	}
	return jobs
}

// runOnAllJobs calls f for each job at once.
func runOnAllJobs(jobs []*Job, f func(*Job) error) []error {
	errs := make([]error, len(jobs))
	var running sync.WaitGroup
	for i, j := range jobs {
		running.Go(func() { errs[i] = f(j) })
	}
	running.Wait()
	return errs
}
