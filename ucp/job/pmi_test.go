package job

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp"
)

// A pmiServer is a fake launcher, for the tests that need none installed.
type pmiServer struct {
	size      int
	name      string
	passed    chan struct{}
	mu        sync.Mutex
	values    map[string]string
	waiting   int
	finalized int
}

func newPMIServer(size int, mapping string) *pmiServer {
	return &pmiServer{size: size, name: newRoot(), passed: make(chan struct{}), values: map[string]string{"PMI_process_mapping": mapping}}
}

func (s *pmiServer) serve(ctx context.Context, conn io.ReadWriteCloser) {
	defer func() { _ = conn.Close() }()
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		response := s.response(lines.Text())
		if response == "barrier_out" {
			select {
			case <-s.passed:
			case <-ctx.Done():
				return
			}
		}
		_, _ = fmt.Fprintf(conn, "cmd=%s\n", response)
	}
}

func (s *pmiServer) response(line string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var key, value string
	scans := func(format string, into ...any) bool {
		_, err := fmt.Sscanf(line+"\n", format+"\n", into...)
		return err == nil && len(value) < 256
	}
	switch {
	case scans("cmd=init pmi_version=1 pmi_subversion=1"):
		return "response_to_init pmi_version=1 pmi_subversion=1 rc=0"
	case scans("cmd=get_my_kvsname"):
		return "my_kvsname kvsname=" + s.name
	case scans("cmd=put kvsname="+s.name+" key=%s value=%s", &key, &value):
		s.values[key] = value
		return "put_result rc=0 msg=success"
	case scans("cmd=get kvsname="+s.name+" key=%s", &key):
		if s.values[key] == "" {
			return "get_result rc=-1 msg=not_found value=unknown"
		}
		return "get_result rc=0 value=" + s.values[key]
	case scans("cmd=barrier_in"):
		s.waiting++
		if s.waiting == s.size {
			close(s.passed)
		}
		return "barrier_out"
	case scans("cmd=finalize"):
		s.finalized++
		return "finalize_ack"
	}
	return "unknown"
}

func (s *pmiServer) client(t *testing.T) *pmiClient {
	near, far := net.Pipe()
	go s.serve(t.Context(), far)
	c := newPMIClient(near)
	t.Cleanup(c.close)
	must(t, c.initialize(testContext(t)))
	return c
}

// launch runs the ranks as processes, and returns what each printed.
func (s *pmiServer) launch(t *testing.T, mode string) (outputs []string) {
	outputs = make([]string, s.size)
	var running sync.WaitGroup
	for rank := range s.size {
		fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		must(t, err)
		cmd := exec.CommandContext(testContext(t), "/proc/self/exe")
		cmd.Env = append(os.Environ(), asRank+"="+mode, "GORACE=atexit_sleep_ms=0", "PMI_FD=3", fmt.Sprint("PMI_RANK=", rank), fmt.Sprint("PMI_SIZE=", s.size))
		cmd.ExtraFiles = []*os.File{os.NewFile(uintptr(fds[1]), "rank")}
		running.Go(func() { s.serve(t.Context(), os.NewFile(uintptr(fds[0]), "launcher")) })
		running.Go(func() {
			output, _ := cmd.CombinedOutput() // a failure is in the output
			outputs[rank] = string(output)
			_ = cmd.ExtraFiles[0].Close()
		})
	}
	running.Wait()
	return outputs
}

func needsProcesses(t *testing.T) {
	if err := exec.Command("/proc/self/exe", "-test.run=^$").Run(); errors.Is(err, unix.ENOEXEC) {
		t.Skip("an emulated program cannot start another")
	}
}

func TestProcessesUnderPMI(t *testing.T) {
	needsProcesses(t)
	for _, test := range []struct {
		mode      string
		outputs   []string
		finalized int
	}{
		{"ring", []string{"rank 0 of 1 by PMI\n"}, 1},
		{"ring", []string{"rank 0 of 3 by PMI\n", "rank 1 of 3 by PMI\n", "rank 2 of 3 by PMI\n"}, 3},
		{"leaves 1", []string{"gocx: rank 0 of 2: finish: peer lost: rank 1 has left the job\n", "leaving\n"}, 0},
	} {
		s := newPMIServer(len(test.outputs), "")
		if diff := cmp.Diff(test.outputs, s.launch(t, test.mode)); diff != "" || s.finalized != test.finalized {
			t.Errorf("%s: %d ranks finalized; their output (-expected +got):\n%s", test.mode, s.finalized, diff)
		}
	}
}

func TestLongAddressCrossesPMIInChunks(t *testing.T) {
	c, expected := newPMIServer(1, "").client(t), bytes.Repeat([]byte("a b=\n\x00\xff;"), maxAddress/8)
	must(t, c.publish(testContext(t), rootKey, expected))
	got, err := c.fetch(testContext(t), rootKey)
	if err != nil || !bytes.Equal(got, expected) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestUnderPMITheMissingOfThisHostAreNamed(t *testing.T) {
	s := newPMIServer(6, "(vector,(0,1,4),(1,1,2))")
	waitAt := func(ctx context.Context, rank int) chan error {
		c, result := s.client(t), make(chan error, 1)
		go func() { result <- c.awaitAll(ctx, launchInfo{rank: rank, size: 6}) }()
		return result
	}
	ctx, verbCancel := context.WithCancel(testContext(t))
	defer verbCancel()
	waitAt(t.Context(), 2)
	waitAt(t.Context(), 5)
	first, fifth := waitAt(ctx, 0), waitAt(ctx, 4)
	waitUntil(t, "four ranks at the barrier", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.waiting == 4
	})
	verbCancel()
	expectError(t, <-first, context.Canceled, "ranks 1, 3 did not arrive, and 2 more cannot be seen from here")
	expectError(t, <-fifth, ucp.ErrUnreachable, "one or more of the 4 ranks on other hosts did not arrive")
}

func TestABadPMIDescriptorIsNamed(t *testing.T) {
	file, err := os.Open(os.DevNull)
	must(t, err)
	defer func() { must(t, file.Close()) }()
	defer pmiUsed.Store(false)
	setAll(t, hydra+fmt.Sprint("PMI_FD=", file.Fd()))
	for _, text := range []string{"is not the launcher's socket", "only once"} {
		_, err = Join(testContext(t), Config{})
		expectError(t, err, ucp.ErrInvalid, text)
	}
}

// newCannedPMIClient is a launcher that says this, whatever it is asked.
func newCannedPMIClient(t *testing.T, text string) *pmiClient {
	near, far := net.Pipe()
	go io.Copy(io.Discard, far) //nolint:errcheck // ends with the pipe
	go func() {
		_, _ = io.WriteString(far, text)
		_ = far.Close()
	}()
	c := newPMIClient(near)
	t.Cleanup(c.close)
	return c
}

func TestBadPMIAnswers(t *testing.T) {
	for response, kind := range map[string]error{
		"":                              ucp.ErrPeerLost,
		"HTTP/1.1 400\n":                ucp.ErrProtocol,
		strings.Repeat("x", maxPMILine): ucp.ErrProtocol,
		"cmd=response_to_init rc=-1\n":  ucp.ErrUnsupported,
	} {
		expectError(t, newCannedPMIClient(t, response).initialize(testContext(t)), kind, "PMI init")
	}
}
