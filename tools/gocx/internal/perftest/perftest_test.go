package perftest

import (
	"bufio"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"math"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/sys/unix"
)

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return value
}

// variants returns flags for the test, to be run between two processes or in one.
func variants(t *test, singleProcess bool) []string {
	var list []string
	switch {
	case t.op.atomic():
		list = []string{"-s 4", "-s 8 -w 0"}
	case t.layer == transportLayer && t.op == opMessage:
		list = []string{"", "-D bcopy -s 2000", "-D zcopy -s 2000"}
		if !singleProcess {
			list = append(list, "-x posix -d memory", "-x tcp -d lo -s 100 -w 0", "-x tcp -D bcopy -s 2000", "-x tcp -D zcopy -s 300k")
		}
	case t.layer == transportLayer:
		list = []string{"-s 1", "-D zcopy -s 100003 -w 0"}
	default:
		list = []string{"-s 1", "-s 1001 -M multi", "-s 300k -w 0", "-s 70k -z -M multi", "-D iov -s 3,0,5k,40k:2,0 -i 41k"}
		if t.op != opBytes && t.name != "ucp_put_lat" {
			list = append(list, "-s 0")
		}
		if !t.op.oneSided() {
			list = append(list, "-D contig,iov -s 7:9 -i 8", "-D iov,iov -s 9k:9")
		}
	}
	if t.layer == protocolLayer {
		list = append(list, "-T 3", "-T 2 -M multi")
	}
	if t.mode != pingPong {
		list = append(list, "-O 3", "-O 100")
	}
	for letter, flags := range map[string][]string{
		"U": {"-U -C", "-U -s 100k -E sleep", "-C"},
		"E": {"-E sleep", "-E sleep -M multi"},
		"r": {"-r recv_data -s 200k", "-r recv_data -E sleep"},
		"y": {"-H 24 -y -D contig,iov -s 5,50", "-H 1024 -s 100k"},
	} {
		if strings.Contains(t.flags, letter) {
			list = append(list, flags...)
		}
	}
	if t.op.oneSided() {
		list = append(list, map[layer]string{protocolLayer: "-o -M multi", transportLayer: "-o"}[t.layer])
	}
	return list
}

func TestEveryTestMovesTheRightBytes(t *testing.T) {
	for _, setup := range []struct {
		line, transport string
		layer           layer
	}{
		{"--pair -V", "shm", protocolLayer}, {"GOCX_TLS=tcp --pair -V", "tcp", protocolLayer}, {"-l -V", "self", protocolLayer},
		{"--pair -V", "shm", transportLayer}, {"-l -V", "self", transportLayer},
	} {
		t.Run(setup.line+" "+string(setup.layer), func(t *testing.T) {
			t.Parallel()
			var lines []string
			for _, test := range tests {
				for _, flags := range variants(&test, setup.transport == "self") {
					if test.layer == setup.layer {
						lines = append(lines, fmt.Sprintf("'%s %s' -t %[1]s %s", test.name, flags))
					}
				}
			}
			results := decode[[]result](t, start(t, setup.line+" -n 37 --json -b "+batchFile(t, "all", lines...)).expectSuccess())
			if len(results) != len(lines) {
				t.Fatalf("%d results of %d tests", len(results), len(lines))
			}
			for _, r := range results {
				transport := setup.transport
				if strings.Contains(r.Names[0], "-x tcp") {
					transport = "tcp"
				}
				if !strings.HasPrefix(r.Names[0], r.Test+" ") || r.Iterations != 37 || !r.Verify || r.Transports[0] != transport {
					t.Errorf("got %+v", r)
				}
				checkFigures(t, r)
			}
		})
	}
}

func checkFigures(t *testing.T, r result) {
	t.Helper()
	trips := float64(r.Iterations * r.Threads)
	if testNamed(r.Test).mode == pingPong && r.Transports[0] != "self" {
		trips *= 2
	}
	expected := []float64{r.Seconds * 1e6 / trips, trips / r.Seconds, trips * float64(r.Size) / r.Seconds / (1 << 20)}
	got := []float64{r.Latency, r.Rate, r.Bandwidth}
	if r.Threads > 1 { // each has a time of its own
		expected, got = expected[1:], got[1:]
	}
	if diff := cmp.Diff(expected, got, cmpopts.EquateApprox(1e-9, 0)); diff != "" {
		t.Errorf("%s: %s", r.Names, diff)
	}
}

// Without -V, buffers are shared and a put carries its own marker. The marker wraps at 256.
func TestEveryTestRunsUnchecked(t *testing.T) {
	t.Parallel()
	lines := []string{"odd -t put_lat -s 13", "iov -t ucp_put_lat -D iov -s 5,6,0 -i 9", "idle -t ucp_put_lat -o", "asleep -t ucp_fadd -o"}
	for _, test := range tests {
		lines = append(lines, "plain -t "+test.name)
	}
	for _, flags := range []string{"--pair -n 300", "GOCX_RNDV_THRESH=0 --pair -n 10"} {
		results := decode[[]result](t, start(t, flags+" --json -b "+batchFile(t, "all", lines...)).expectSuccess())
		if len(results) != len(lines) {
			t.Fatalf("%s: %d results of %d tests", flags, len(results), len(lines))
		}
		for _, r := range results {
			checkFigures(t, r)
		}
	}
}

func TestCrossMemoryAttach(t *testing.T) {
	t.Parallel()
	batch := batchFile(t, "cma", "a -t put_lat", "b -t put_bw", "c -t get", "d -t get_bw")
	stdout, stderr, code := start(t, "--pair -x cma -s 5000 -n 40 -V --json -b "+batch).waitForExit()
	if strings.Contains(stderr, "connecting by cma") || strings.Contains(stderr, "skipping") {
		t.Skip("this machine denies it: ", stderr)
	}
	if results := decode[[]result](t, stdout); code != 0 || len(results) != 4 || results[3].Transports[0] != "cma" {
		t.Errorf("exit code %d, %+v: %s", code, results, stderr)
	}
}

func TestServerTakesItsTestFromTheClient(t *testing.T) {
	t.Parallel()
	server, port := startServer(t, "")
	table := start(t, "127.0.0.1 -t tag_lat -n 1000 -C -I -e -R 99.5 -p "+port).expectSuccess()
	const header = `+--------------+--------------+------------------------------+---------------------+-----------------------+
|              |              |        latency (usec)        |   bandwidth (MB/s)  |  message rate (msg/s) |
+--------------+--------------+----------+---------+---------+----------+----------+-----------+-----------+
|    Stage     | # iterations | 99.5%ile | average | overall |  average |  overall |  average  |  overall  |
+--------------+--------------+----------+---------+---------+----------+----------+-----------+-----------+
`
	if !strings.HasPrefix(table, header) || !regexp.MustCompile(`\nFinal: {18}1000( +\d+\.\d{3}){3}( +\d+\.\d\d){2}( +\d+){2}\n$`).MatchString(table) {
		t.Errorf("the client printed:\n%s", table)
	}
	if said := server.expectSuccess(); !strings.Contains(said, "| Test:         tag match latency  ") {
		t.Errorf("the server printed:\n%s", said)
	}
}

func TestCSVOverIPv6(t *testing.T) {
	t.Parallel()
	probe, err := net.Listen("tcp6", "[::1]:0")
	if err != nil {
		t.Skip("this machine has no IPv6 loopback")
	}
	_ = probe.Close()
	server, port := startServer(t, "-6 --bind ::1")
	rows, err := csv.NewReader(strings.NewReader(start(t, "[::1] -6 -t am_bw -n 5000 -v -f -N -p "+port).expectSuccess())).ReadAll()
	server.expectSuccess()
	const header = "iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr"
	if err != nil || len(rows) != 2 || strings.Join(rows[0], ",") != header || rows[1][0] != "5000" || rows[1][2] != rows[1][3] {
		t.Errorf("got %q, %v", rows, err)
	}
}

func TestSweep(t *testing.T) {
	t.Parallel()
	table := start(t, "GOCX_TLS=tcp --pair -n 3").expectSuccess()
	rows := regexp.MustCompile(`(?m)^ +\d+ (B|[KM]iB) +[\d.]+ [nµm]?s +[\d.]+ [MG]iB/s +[\d,]+/s$`).FindAllString(table, -1)
	if !strings.Contains(table, "two processes on this host, over tcp\n") || len(rows) != len(sweepSizes) {
		t.Errorf("got:\n%s", table)
	}
	results := decode[[]result](t, start(t, "--pair -s 4k --json").expectSuccess())
	if len(results) != 2 {
		t.Fatalf("got %+v", results)
	}
	for i, name := range []string{"tag_lat", "tag_bw"} {
		if r := results[i]; r.Test != name || r.Size != 4096 || r.Seconds < sweepRunTime.Seconds()/2 {
			t.Errorf("got %+v", r)
		}
	}
}

func TestOneSideExits(t *testing.T) {
	for _, test := range []string{"tag_lat -E sleep -T 2", "tag_bw -M multi", "ucp_am_bw -s 1M", "ucp_put_lat", "put_bw", "am_lat -x shm", "am_bw -x tcp"} {
		for _, exitingRole := range []string{"client", "server"} {
			for _, signal := range []os.Signal{os.Interrupt, os.Kill} {
				t.Run(fmt.Sprint(test, "/", exitingRole, "/", signal), func(t *testing.T) {
					t.Parallel()
					server, port := startServer(t, "")
					client := start(t, "127.0.0.1 -p "+port+" -t "+test+forever)
					client.waitForLine("Stage")
					server.waitForLine("Test:")
					exiting, survivor := client, server
					if exitingRole == "server" {
						exiting, survivor = server, client
					}
					exiting.signal(signal)
					if signal == os.Kill {
						survivor.expectFailure("the " + exitingRole + " disconnected")
						return
					}
					exiting.expectFailure("interrupted")
					survivor.expectFailure("the " + exitingRole + " was interrupted")
				})
			}
		}
	}
}

func TestWaitingServerEndsOnInterrupt(t *testing.T) {
	t.Parallel()
	server, _ := startServer(t, "")
	server.signal(os.Interrupt)
	server.expectFailure("interrupted")
}

func TestPairEndsTogether(t *testing.T) {
	t.Parallel()
	running := func() *process {
		p := start(t, "--pair -t tag_bw"+forever)
		p.waitForLine("Stage")
		return p
	}
	p := running()
	if row := strings.Fields(p.waitForLine("[thread 0]")); len(row) != 10 {
		t.Errorf("a row of progress is %q", row)
	}
	p.signal(os.Interrupt)
	p.expectFailure("interrupted")

	p = running()
	if err := syscall.Kill(p.child(), syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	p.expectFailure("the second process disconnected")

	// The second process holds standard error open for as long as it lives.
	p = running()
	p.signal(os.Kill)
	if _, stderr, _ := p.waitForExit(); stderr != "" {
		t.Errorf("the second process said %q", stderr)
	}
}

func TestPinningMovesEveryThread(t *testing.T) {
	t.Parallel()
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		t.Fatal(err)
	}
	first, last := math.MaxInt, 0
	for cpu := range maxCPU {
		if allowed.IsSet(cpu) {
			first, last = min(first, cpu), cpu
		}
	}
	p := start(t, fmt.Sprintf("--pair -t tag_lat -c %d,%d", last, first)+forever)
	p.waitForLine("Stage")
	for pid, cpu := range map[int]int{p.Process.Pid: last, p.child(): first} {
		threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		if err != nil {
			t.Fatal(err)
		}
		for _, thread := range threads {
			var set unix.CPUSet
			id, _ := strconv.Atoi(thread.Name())
			if err := unix.SchedGetaffinity(id, &set); err != nil || set.Count() != 1 || !set.IsSet(cpu) {
				t.Errorf("thread %d of process %d is not on CPU %d alone (%v)", id, pid, cpu, err)
			}
		}
	}
}

func TestFailuresGetOneLine(t *testing.T) {
	for line, phrase := range map[string]string{
		"--pair -t am_lat -s 1G":            "at most",
		"--pair -t am_lat -x cma":           "no active messages",
		"--pair -t am_lat -x self":          "use -l",
		"-l -t am_lat -x shm":               "use --pair",
		"--pair -t am_bw -x tcp -d loo":     `nearest device of tcp is "lo"`,
		"--pair -t tag_lat -c 0,1023":       "not all of these CPUs",
		"--pair -t put_bw -x tcp":           "has no puts",
		"--pair -t get -s 1G":               "at most",
		"GOCX_TLS=tcp --pair -t ucp_get -o": "add -M multi",
		"GOCX_TLS=tpc --pair":               `"tcp"`,
		"GOCX_TLS=self --pair -t tag_bw":    "unreachable",
	} {
		t.Run(line, func(t *testing.T) {
			t.Parallel()
			start(t, line).expectFailure(phrase)
		})
	}
}

func TestUnwritableOutputFails(t *testing.T) {
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = full.Close() }()
	for _, line := range []string{"-l -t tag_lat -n 10", "-l -t tag_lat -n 10 --json", "-l -n 2", "-h"} {
		p := prepare(t, line)
		p.Stdout, p.stdout = full, bufio.NewReader(strings.NewReader(""))
		if err := p.Start(); err != nil {
			t.Fatal(err)
		}
		p.expectFailure("no space")
	}
}
