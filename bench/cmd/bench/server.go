package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"time"
)

// responseTimeout is far longer than any pass. It ends a rank whose peer has failed.
const responseTimeout = time.Minute

// A server is a side program, started as "PROGRAM serve". It responds to each input line with one line:
//
//	[NAME=VALUE...] WORKLOAD SIZE ITERS [OPTION...]   starts a pair of ranks; the time of its first pass
//	ITERS                                             runs a short warm-up and another pass; the time of that pass
//	0                                                 ends the pair; "ended"
type server struct {
	stop      func()
	input     io.Writer
	output    *os.File
	responses *bufio.Scanner
}

var tuningVariables = regexp.MustCompile(`^(UCX_|UCM_|FI_|GOCX_|GOMAXPROCS=|GOGC=|GOMEMLIMIT=|GODEBUG=)`)

func startServer(ctx context.Context, path string) (*server, error) {
	output, writeEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	cmd := exec.CommandContext(ctx, path, "serve")
	cmd.Env = slices.DeleteFunc(os.Environ(), tuningVariables.MatchString)
	cmd.Stdout, cmd.Stderr = writeEnd, writeEnd
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	input, err := cmd.StdinPipe()
	started, done := make(chan error), make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // Pdeathsig is sent when this thread exits, and a probe ends the threads that it pins
		started <- cmd.Start()
		_ = cmd.Wait() // a failure shows in the responses
	}()
	err = errors.Join(err, <-started)
	_ = writeEnd.Close()
	stop := func() {
		cancel()
		<-done
		_ = output.Close()
	}
	if err != nil {
		stop()
		return nil, err
	}
	return &server{stop, input, output, bufio.NewScanner(output)}, nil
}

func (s *server) request(line string) (response string, err error) {
	if err := s.output.SetReadDeadline(time.Now().Add(responseTimeout + 10**sampleTime)); err != nil {
		return "", err
	}
	if _, err := fmt.Fprintln(s.input, line); err != nil {
		return "", err
	}
	if !s.responses.Scan() {
		return "", errors.Join(errors.New("no response"), s.responses.Err())
	}
	return s.responses.Text(), nil
}

// programs is the runner of the real side programs.
type programs struct {
	directory    string
	baselinePath string // or ""
	loopbackOnly bool   // other network devices exist, and must not be used

	servers map[string]*server // by path
	current string             // the path of the program whose pair is running
}

func (p *programs) path(r role) string {
	if r == baseline {
		return p.baselinePath
	}
	return filepath.Join(p.directory, r.program())
}

func (p *programs) startPair(ctx context.Context, impl implementation, iterations int) (ns float64, err error) {
	p.current = p.path(impl.role)
	if p.servers[p.current] == nil {
		s, err := startServer(ctx, p.current)
		if err != nil {
			return 0, err
		}
		p.servers[p.current] = s
	}
	return p.requestTime(impl.startCommand(iterations, p.loopbackOnly))
}

func (p *programs) runPass(iterations int) (ns float64, err error) {
	return p.requestTime(strconv.Itoa(iterations))
}

// requestTime treats any response but a time, such as a warning, as a failure: the sample would be unreliable.
func (p *programs) requestTime(line string) (float64, error) {
	response, err := p.servers[p.current].request(line)
	if ns, _ := strconv.ParseFloat(response, 64); ns > 0 {
		return ns, nil
	}
	return 0, p.abortServer(response, err)
}

func (p *programs) endPair() error {
	if response, err := p.servers[p.current].request("0"); response != "ended" {
		return p.abortServer(response, err)
	}
	return nil
}

// abortServer stops the server, because leftover output of this pair would be read as the next pair's.
func (p *programs) abortServer(response string, err error) error {
	p.servers[p.current].stop()
	delete(p.servers, p.current)
	if err != nil {
		return err
	}
	return fmt.Errorf("unexpected output %q", response)
}

func (p *programs) close() {
	for _, s := range p.servers {
		s.stop()
	}
}
