//go:build cuda

package gputest

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gocx-project/gocx/tools/gocx/internal/info"
	"github.com/gocx-project/gocx/tools/gocx/internal/perftest"
	"github.com/gocx-project/gocx/ucs/leaktest"
)

// TestMain lets the test binary act as gocx, which a machine with a GPU may be unable to build.
func TestMain(m *testing.M) {
	commands := map[string]func(context.Context, []string, io.Writer, io.Writer) error{"info": info.Main, "perftest": perftest.Main}
	if len(os.Args) < 2 || commands[os.Args[1]] == nil {
		leaktest.Main(m)
		return
	}
	if err := commands[os.Args[1]](context.Background(), os.Args[2:], os.Stdout, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// runGocx runs a command line, whose leading NAME=value words are variables.
func runGocx(t *testing.T, line string) (stdout, stderr string, err error) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	words := strings.Fields(line)
	variables := slices.IndexFunc(words, func(w string) bool { return !strings.Contains(w, "=") })
	cmd := exec.CommandContext(ctx, os.Args[0], words[variables:]...)
	cmd.Env = slices.Concat(os.Environ(), []string{"GOCX_NET_DEVICES=lo"}, words[:variables])
	var out, errs strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &errs
	err = cmd.Run()
	return out.String(), errs.String(), err
}

// expectOutput allows only progress on standard error, which a loaded machine may cause.
func expectOutput(t *testing.T, line string, phrases ...string) string {
	t.Helper()
	stdout, stderr, err := runGocx(t, line)
	if err != nil || strings.Count(stderr, "\n") != strings.Count(stderr, " iterations in ") {
		t.Fatalf("%s: %v: %s", line, err, stderr)
	}
	for _, phrase := range phrases {
		if !strings.Contains(stdout, phrase) {
			t.Errorf("%s does not print %q:\n%s", line, phrase, stdout)
		}
	}
	return stdout
}

func expectFailure(t *testing.T, line, phrase string) {
	t.Helper()
	if _, stderr, err := runGocx(t, line); err == nil || strings.Count(stderr, "\n") != 1 || !strings.Contains(stderr, phrase) {
		t.Errorf("%s: got %v and %q, expected a failure and one line with %q", line, err, stderr, phrase)
	}
}

func writeBatchFile(t *testing.T, lines ...string) string {
	path := filepath.Join(t.TempDir(), "batch")
	if err := os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// checkedTests have the bytes of every operation go to and from the device, at sizes for each protocol.
var checkedTests = []string{
	"tag_lat -s 8", "tag_bw -s 4k -O 4", "tag_sync_bw -s 1100k -O 2 -z", "tag_bw -s 70k -U -O 2 -M multi", "tag_lat -s 0",
	"ucp_am_lat -s 100", "ucp_am_bw -s 300k -O 2", "stream_bw -s 70k", "stream_lat -s 200k -r recv_data",
	"ucp_put_lat -s 100", "ucp_put_bw -s 300k -O 2", "ucp_get -s 70k",
}

func TestPerftestMovesTheRightBytes(t *testing.T) {
	var lines []string
	for i, test := range checkedTests {
		lines = append(lines, fmt.Sprintf("test%d -t %s", i, test))
	}
	batch := writeBatchFile(t, lines...)
	for _, c := range []struct{ line, send, recv string }{
		{"perftest --pair -m CUDA", "cuda", "cuda"},
		{"perftest --pair -m host,cuda", "", "cuda"},
		{"perftest --pair -m cuda,host", "cuda", ""},
		{"perftest --pair -m cuda-managed", "cuda-managed", "cuda-managed"},
		{"perftest --pair -m pinned,cuda", "pinned", "cuda"},
		{"perftest -l -m cuda", "cuda", "cuda"},
		{"GOCX_TLS=tcp,cuda_copy perftest --pair -m cuda", "cuda", "cuda"},
	} {
		t.Run(c.line, func(t *testing.T) {
			var results []struct {
				Send string `json:"send_memory"`
				Recv string `json:"recv_memory"`
			}
			if err := json.Unmarshal([]byte(expectOutput(t, c.line+" -V -n 5 -w 1 --json -b "+batch)), &results); err != nil {
				t.Fatal(err)
			}
			if len(results) != len(lines) || results[0].Send != c.send || results[0].Recv != c.recv {
				t.Errorf("the results of %d tests are %+v", len(lines), results)
			}
		})
	}
}

func TestPerftestWithoutChecks(t *testing.T) {
	expectOutput(t, "perftest --pair -n 5 -t ucp_put_lat -m host,cuda", "Send memory:  host", "Recv memory:  cuda")
	expectOutput(t, "perftest --pair -n 5 -t ucp_put_lat -m cuda -s 1k", "Send memory:  cuda")
	expectOutput(t, "perftest --pair -n 5 -m cuda -s 4m -X", "4 MiB", "cuda_ipc")
}

func TestPerftestRefuses(t *testing.T) {
	for line, phrase := range map[string]string{
		"perftest -l -t ucp_fadd -m cuda":                       "the target of an atomic",
		"perftest -l -t tag_bw -m cuda -D iov":                  "contiguous",
		"perftest -l -t ucp_am_bw -m cuda -y":                   "-y with -m cuda",
		"perftest -l -t am_bw -m cuda":                          "am_bw uses host memory",
		"perftest -l -m cuda,cuda,cuda":                         "one type",
		"GOCX_TLS=self perftest -l -t tag_lat -m cuda":          "cuda",
		"CUDA_VISIBLE_DEVICES= perftest --pair -m host,cuda":    "CUDA_VISIBLE_DEVICES",
		"CUDA_VISIBLE_DEVICES= perftest -l -t tag_bw -m pinned": "CUDA_ERROR_NO_DEVICE",
	} {
		expectFailure(t, line, phrase)
	}
}

func TestABatchSkipsWhatNeedsAnAbsentGPU(t *testing.T) {
	batch := writeBatchFile(t, "gpu -t tag_lat -m cuda", "cpu -t tag_lat")
	stdout, stderr, err := runGocx(t, "CUDA_VISIBLE_DEVICES= perftest -l -n 5 -v -b "+batch)
	if err != nil || !strings.Contains(stderr, "skipping gpu") || !strings.Contains(stdout, "\ncpu,5,") {
		t.Errorf("got %v, %q and %q", err, stdout, stderr)
	}
}

func TestInfo(t *testing.T) {
	expectOutput(t, "info -dT", "Transport: cuda_copy\n#         Device: cuda0\n#           Type: accelerator\n",
		"Transport: cuda_ipc\n", "h2d bandwidth: ", "# GPU: cuda0\n", "UUID: GPU-", "Distances between GPUs")
	expectOutput(t, "CUDA_VISIBLE_DEVICES= info -d", "Transport: tcp\n", "< transport cuda_copy is unusable >", "< CUDA is unusable >",
		"remedy: check CUDA_VISIBLE_DEVICES")
	expectOutput(t, "info -m 1m,cuda -P intra", "allocated: 1M of cuda memory", "mapped by the peer: no")
	expectFailure(t, "CUDA_VISIBLE_DEVICES= info -m 1m,cuda-managed", "CUDA_ERROR_NO_DEVICE")
}

func TestFakeDriverInitFailuresHaveRemedies(t *testing.T) {
	for code, remedy := range map[int]string{34: "stubs directory", 802: "fabricmanager", 803: "reload the nvidia kernel module"} {
		expectOutput(t, fmt.Sprintf("CUDA_FAKE_FAIL=cuInit:%d info -d", code), remedy, "Transport: tcp\n")
	}
	expectOutput(t, "CUDA_FAKE_FAIL=gdr_open:1 info -d", "< transport gdr_copy is unusable >", "Transport: cuda_copy\n")
}

func TestFakeDriverFailuresEndPerftestWithTheCause(t *testing.T) {
	expectFailure(t, "perftest -l -t tag_bw -m cuda -s 3g", "CUDA_ERROR_OUT_OF_MEMORY")
	expectFailure(t, "GOCX_TLS=self,cuda_copy CUDA_FAKE_FAIL=cuMemcpyAsync:700 perftest -l -t tag_lat -m cuda -V", "CUDA_ERROR_ILLEGAL_ADDRESS")
}
