package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// ucxWindow is the operations in flight in UCX's baseline for a batch. The default for ucp_get is 1.
	ucxWindow = 128
	// ucxTimeout keeps a stalled UCX from using up the run's time.
	ucxTimeout = 30 * time.Second
)

// writeBatchFile lists cases for a perftest's -b, so that they share two processes and their CUDA contexts.
func (b *benchmark) writeBatchFile(cases []testCase, forGocx bool) (path string, err error) {
	file, err := os.CreateTemp("", "gpubench-")
	if err != nil {
		return "", err
	}
	var text strings.Builder
	for i, c := range cases {
		memory := b.memory
		if c.hostSender {
			memory = "host," + memory
		}
		fmt.Fprintf(&text, "%s -t %s -m %s -s %d -n %d -w %d", formatRowName(i), c.test, memory, c.size, c.iterations, c.warmupCount())
		if isBatch(c) {
			fmt.Fprintf(&text, " -O %d", ucxWindow)
		}
		if forGocx && len(c.gocxFlags) > 0 {
			text.WriteString(" " + strings.Join(c.gocxFlags, " "))
		}
		text.WriteByte('\n')
	}
	_, err = file.WriteString(text.String())
	return file.Name(), errors.Join(err, file.Close())
}

func formatRowName(index int) string { return "case" + strconv.Itoa(index) }

// newCommand keeps both libraries off the network.
func newCommand(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(), "UCX_NET_DEVICES=lo", "GOCX_NET_DEVICES=lo")
	cmd.WaitDelay = time.Second
	return cmd
}

func (b *benchmark) runGocx(ctx context.Context, results samples) error {
	cases := slices.DeleteFunc(slices.Clone(b.cases), isBatch)
	if len(cases) == 0 {
		return nil
	}
	path, err := b.writeBatchFile(cases, true)
	if err != nil {
		return err
	}
	defer os.Remove(path) //nolint:errcheck // it is a temporary file
	output, err := newCommand(ctx, b.gocx, "perftest", "--pair", "-b", path, "-f", "-v").CombinedOutput()
	return describeFailure(b.gocx, output, err, parseCSV(string(output), cases, results))
}

func (b *benchmark) runUCX(ctx context.Context, results samples) error {
	port, err := findFreePort()
	if err != nil {
		return err
	}
	path, err := b.writeBatchFile(b.cases, false)
	if err != nil {
		return err
	}
	defer os.Remove(path) //nolint:errcheck // it is a temporary file
	ctx, cancel := context.WithTimeout(ctx, ucxTimeout)
	defer cancel()
	server := newCommand(ctx, b.ucx, "-p", port, "-b", path)
	if err := server.Start(); err != nil {
		return err
	}
	exited := make(chan error, 1)
	go func() { exited <- server.Wait() }()
	for {
		// Its server takes one connection and does not say when it listens, so the client tries until it does.
		output, err := newCommand(ctx, b.ucx, "127.0.0.1", "-p", port, "-b", path, "-f", "-v").CombinedOutput()
		if err == nil || !strings.Contains(string(output), "Connection refused") || len(exited) > 0 {
			cancel()
			<-exited //nolint:errcheck // it has just been killed
			return describeFailure(b.ucx, output, err, parseCSV(string(output), b.cases, results))
		}
		time.Sleep(200 * time.Millisecond)
	}
}

// runKVCache measures both batches in one run, which also checks every byte.
func (b *benchmark) runKVCache(ctx context.Context, results samples) error {
	if !slices.ContainsFunc(b.cases, isBatch) {
		return nil
	}
	output, err := newCommand(ctx, b.kvcache, "--memory", b.memory, "--rounds", "3",
		"--blocks", strconv.Itoa(b.countPieces()), "--block-size", strconv.Itoa(smallSize)).CombinedOutput()
	return describeFailure(b.kvcache, output, err, parseKVCache(string(output), b.cases, results))
}

func findFreePort() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	_, port, err := net.SplitHostPort(listener.Addr().String())
	return port, errors.Join(err, listener.Close())
}

func describeFailure(program string, output []byte, runErr, parseErr error) error {
	err := errors.Join(runErr, parseErr)
	if err == nil {
		return nil
	}
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	return fmt.Errorf("%s: %w; its output ends with %q", program, err, lines[max(len(lines)-3, 0):])
}

// parseCSV adds the result of each case from CSV that is mixed with log lines. It fails if one is missing.
func parseCSV(output string, cases []testCase, results samples) error {
	var header []string
	rows := map[string][]string{}
	for line := range strings.Lines(output) {
		fields := strings.Split(strings.TrimSpace(line), ",")
		if slices.Contains(fields, bandwidth.column) {
			header = fields
		} else if len(fields) == len(header) {
			rows[fields[0]] = fields
		}
	}
	for i, c := range cases {
		row, column := rows[formatRowName(i)], slices.Index(header, c.metric.column)
		if row == nil || column < 0 {
			return fmt.Errorf("no %s for %q", c.metric.column, c.name)
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(row[column]), 64)
		if err != nil {
			return err
		}
		results[c.name] = append(results[c.name], value*c.metric.scale)
	}
	return nil
}

// parseKVCache adds the lines "get 1.5 GB/s" and "put 1.5 GB/s". It skips the first of each, which maps the pools.
func parseKVCache(output string, cases []testCase, results samples) error {
	speeds := map[string][]float64{}
	for line := range strings.Lines(output) {
		var operation string
		var speed float64
		if _, err := fmt.Sscanf(line, "%s %f GB/s", &operation, &speed); err == nil {
			speeds[operation] = append(speeds[operation], speed)
		}
	}
	for _, c := range cases {
		if !isBatch(c) {
			continue
		}
		operation, _, _ := strings.Cut(c.name, " ")
		if len(speeds[operation]) < 2 {
			return fmt.Errorf("no result for %q", c.name)
		}
		results[c.name] = append(results[c.name], speeds[operation][1:]...)
	}
	return nil
}
