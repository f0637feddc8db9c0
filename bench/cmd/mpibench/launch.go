package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"time"
)

// mpiSuffix ends the names of the C programs.
const mpiSuffix = "_mpi"

var (
	resultLine  = regexp.MustCompile(`(?m)^\w+: \d+ ranks, \d+ steps, ([0-9.]+) us a step, all correct$`)
	ucxSelected = regexp.MustCompile(`select: component ucx selected`)
	ucxVersion  = regexp.MustCompile(`mca_pml_ucx_open: UCX version ([0-9.]+)`)
	mpiVersion  = regexp.MustCompile(`\(Open MPI\) (\S+)`)
)

// A launcher starts both sides by the same mpirun, so that they are placed alike.
type launcher struct {
	mpirun   string
	programs string // their directory
	cpus     [2]int
}

func (l launcher) launch(ctx context.Context, ranks int, args ...string) ([]byte, error) {
	// Two slots tell Open MPI when it is oversubscribed, and it then yields. Unless
	// told to take any transport, it uses UCX only on a host that has an RDMA adapter.
	line := []string{
		"--cpu-list", fmt.Sprintf("%d,%d", l.cpus[0], l.cpus[1]), l.mpirun, "--allow-run-as-root", "--host", "localhost:2", "-n", strconv.Itoa(ranks),
		"--mca", "pml", "ucx", "--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices", "any",
	}
	if ranks > len(l.cpus) {
		line = append(line, "--oversubscribe")
	}
	cmd := exec.CommandContext(ctx, "taskset", append(line, args...)...)
	cmd.Env = append(os.Environ(), "GOCX_JOB_ROOT=@mpibench-"+rand.Text(), "GOCX_JOB_SECRET="+rand.Text())
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // so that it ends its ranks
	cmd.WaitDelay = 3 * time.Second
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return output, err
}

// checkUCX verifies from Open MPI's log that it selected UCX, and returns the versions of both.
func (l launcher) checkUCX(ctx context.Context) (string, error) {
	version, err := exec.CommandContext(ctx, l.mpirun, "--version").Output()
	if err != nil {
		return "", fmt.Errorf("%s --version: %w", l.mpirun, err)
	}
	w := workloads[0]
	output, err := l.launch(ctx, 2, "--mca", "pml_base_verbose", "10", "--mca", "pml_ucx_verbose", "1",
		filepath.Join(l.programs, w.program+mpiSuffix), "--time", "0s", w.flag, w.value)
	if err != nil {
		return "", err
	}
	mpi, ucx := mpiVersion.FindSubmatch(version), ucxVersion.FindSubmatch(output)
	if mpi == nil || ucx == nil || !ucxSelected.Match(output) {
		return "", fmt.Errorf("%s is not Open MPI on UCX:\n%s%s", l.mpirun, version, output)
	}
	return fmt.Sprintf("Open MPI %s on UCX %s", mpi[1], ucx[1]), nil
}

// measureStep returns the microseconds that a step takes.
func (l launcher) measureStep(ctx context.Context, w workload, s scale, suffix string) (float64, error) {
	program := filepath.Join(l.programs, w.program+suffix)
	output, err := l.launch(ctx, s.ranks, program, "--time", fmt.Sprintf("%gs", s.duration.Seconds()), w.flag, w.value)
	if err != nil {
		return 0, err
	}
	result := resultLine.FindSubmatch(output)
	if result == nil {
		return 0, fmt.Errorf("%s printed no result:\n%s", program, output)
	}
	return strconv.ParseFloat(string(result[1]), 64)
}
