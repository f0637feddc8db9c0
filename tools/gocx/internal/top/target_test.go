package top

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucp/job"
)

const (
	roleVariable = "GOCX_TEST_TOP"
	testTimeout  = time.Minute
)

// A target is this test binary run again, as a program that is unaware of top. It exits at EOF on its input.
func init() {
	role := os.Getenv(roleVariable)
	if role == "" {
		return
	}
	if role == "top" {
		if err := Main(context.Background(), os.Args[1:], os.Stdout, os.Stderr); err != nil {
			fmt.Println(err)
		}
		os.Exit(0)
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	if role == "barrier" { // rank 1 never joins
		fmt.Println("ready")
		mustGet(job.Join(context.Background(), job.Config{Rank: 0, Size: 2, Secret: rand.Text()}))
	}
	panic(runRole(role))
}

func mustGet[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// runRole connects the worker "main" to one that receives only tag 1, and returns only on a failure.
func runRole(role string) error {
	ctx, c := context.Background(), mustGet(ucp.Open(ucp.Config{Transports: `\shm`, NetDevices: "lo"}))
	w := mustGet(c.NewWorker(ucp.WorkerConfig{Name: "main", SingleOwner: role != "default"}))
	other := mustGet(c.NewWorker(ucp.WorkerConfig{Name: "other\x1b[2J"}))
	ep := mustGet(w.Connect(ctx, mustGet(other.Address())))
	go func() {
		for data := make([]byte, 100); ; {
			mustGet(other.Recv(ctx, ucp.Match{Tag: 1}, data))
		}
	}()
	fmt.Println("ready")
	if role == "connecting" {
		silent := mustGet(net.Listen("tcp", "127.0.0.1:0"))
		defer func() { _ = silent.Close() }()
		dialCtx, cancel := context.WithTimeout(ctx, time.Hour)
		defer cancel()
		go func() { mustGet(mustGet(w.Listen("127.0.0.1:0")).Accept(ctx)) }()
		redialer := mustGet(c.NewWorker(ucp.WorkerConfig{Name: "redialer"}))
		_, _ = redialer.Dial(ctx, "/proc/self/nobody")
		go func() {
			mustGet(mustGet(c.NewWorker(ucp.WorkerConfig{Name: "default"})).Dial(dialCtx, silent.Addr().String()))
		}()
		mustGet(w.Dial(dialCtx, silent.Addr().String()))
	}
	if role == "busy" {
		for data := make([]byte, 100); ; time.Sleep(time.Millisecond) {
			mustGet(w.Progress(), ep.Send(ctx, 1, data))
		}
	}
	var receive, send ucp.Request
	ep.StartRecv(&receive, ucp.Match{Tag: 0x20, Ignore: 0xf}, ucp.Bytes(make([]byte, 16)))
	if role == "not polling" {
		w.Progress()
		time.Sleep(time.Second) // lets the snapshot rate limit allow another snapshot
	}
	ep.StartSend(&send, 7, ucp.Bytes(make([]byte, 8<<20)))
	if role == "not polling" {
		time.Sleep(time.Hour)
	}
	_, err := w.Probe(ctx, nil, ucp.Match{Tag: 9})
	return err
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type target struct {
	*exec.Cmd
	t   *testing.T
	pid string
}

func newCommand(t *testing.T, role string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", args...)
	cmd.Env = []string{roleVariable + "=" + role, "PMI_RANK=5"}
	return cmd
}

func start(t *testing.T, cmd *exec.Cmd) target {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	_, inErr := cmd.StdinPipe()
	output, outErr := cmd.StdoutPipe()
	must(t, errors.Join(inErr, outErr, cmd.Start()))
	t.Cleanup(func() {
		_ = cmd.Wait()
		if stderr.Len() > 0 { // such as the race detector
			t.Errorf("the target printed:\n%s", &stderr)
		}
	})
	_, err := bufio.NewReader(output).ReadString('\n')
	must(t, err)
	return target{cmd, t, strconv.Itoa(cmd.Process.Pid)}
}

func run(t *testing.T, args ...string) (string, error) {
	var out strings.Builder
	err := Main(t.Context(), args, &out, io.Discard)
	return out.String(), err
}

func waitUntil(t *testing.T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(testTimeout)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}
