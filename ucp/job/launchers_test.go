//go:build launchers

package job

import (
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// make test-launchers builds the examples next to this test, and runs it where lo is the only device.
var (
	mpiexec = flag.String("mpiexec", "mpiexec", "MPICH's launcher")
	mpirun  = flag.String("mpirun", "mpirun", "Open MPI's launcher")
)

// A start runs a program that lies next to this test, or the test itself if it is "", and returns all output.
type start func(t *testing.T, ranks int, program string, variables ...string) (string, error)

func eachLauncher(t *testing.T, test func(t *testing.T, name string, start start)) {
	self, err := os.Executable()
	must(t, err)
	for name, line := range map[string][]string{
		"PMI":      {*mpiexec},
		"Open MPI": {*mpirun, "--allow-run-as-root", "--oversubscribe"},
	} {
		t.Run(name, func(t *testing.T) {
			test(t, name, func(t *testing.T, ranks int, program string, variables ...string) (string, error) {
				path := self
				if program != "" {
					path = filepath.Join(filepath.Dir(self), program)
				}
				cmd := exec.CommandContext(testContext(t), line[0], slices.Concat(line[1:], []string{"-n", fmt.Sprint(ranks), path})...)
				cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 10*time.Second
				cmd.Env = os.Environ()
				if name != launcherPMI {
					// The port is below those that the kernel picks by itself.
					cmd.Env = append(cmd.Env, "GOCX_JOB_ROOT=127.0.0.1:7000", "GOCX_JOB_SECRET="+rand.Text())
				}
				cmd.Env = append(cmd.Env, variables...)
				// Left open, so that the launcher has no end of input to pass to a rank that has gone.
				_, err := cmd.StdinPipe()
				must(t, err)
				output, err := cmd.CombinedOutput()
				if err == nil && strings.Contains(string(output), "gocx:") {
					t.Errorf("the library was not silent:\n%s", output)
				}
				return string(output), err
			})
		})
	}
}

func TestLauncherGivesEachProcessItsRank(t *testing.T) {
	eachLauncher(t, func(t *testing.T, name string, start start) {
		for _, size := range []int{1, 2, 8, 64} {
			output, err := start(t, size, "", asRank+"=ring")
			var expected []string
			for rank := range size {
				expected = append(expected, fmt.Sprintf("rank %d of %d by %s\n", rank, size, name))
			}
			slices.Sort(expected)
			got := slices.DeleteFunc(slices.Sorted(strings.Lines(output)), func(line string) bool { return !strings.HasPrefix(line, "rank ") })
			if diff := cmp.Diff(expected, got); err != nil || diff != "" {
				t.Errorf("%d ranks: %v; their reports (-expected +got):\n%s%s", size, err, diff, output)
			}
		}
	})
}

func TestLauncherRunsTheExamples(t *testing.T) {
	eachLauncher(t, func(t *testing.T, _ string, start start) {
		for _, program := range []string{"alltoallv", "halo"} {
			for _, run := range []struct {
				size       int
				transports string
			}{{2, "all"}, {8, "all"}, {64, "all"}, {6, "tcp"}} {
				output, err := start(t, run.size, program, "GOCX_TLS="+run.transports)
				if expected := fmt.Sprintf(`(?m)^%s: %d ranks, .* all correct$`, program, run.size); err != nil || !regexp.MustCompile(expected).MatchString(output) {
					t.Errorf("%s on %+v: %v\n%s", program, run, err, output)
				}
			}
		}
	})
}

// Two ranks leave no doubt of who is missing, however slowly they start.
func TestLauncherEndsAJobWhoseRankIsMissing(t *testing.T) {
	eachLauncher(t, func(t *testing.T, _ string, start start) {
		for absent := range 2 {
			output, err := start(t, 2, "", fmt.Sprint(asRank, "=absent ", absent), "GOCX_JOB_TIMEOUT=100ms")
			if expected := fmt.Sprintf("join: rank %d did not arrive", absent); err == nil || !strings.Contains(output, expected) {
				t.Errorf("got %v, expected a failure and %q in:\n%s", err, expected, output)
			}
		}
	})
}

func TestLauncherEndsAJobWhoseRankLeaves(t *testing.T) {
	eachLauncher(t, func(t *testing.T, _ string, start start) {
		if output, err := start(t, 4, "", asRank+"=leaves 2"); err == nil || !strings.Contains(output, "leaving\n") {
			t.Errorf("got %v, expected a failure and the rank's last words in:\n%s", err, output)
		}
	})
}
