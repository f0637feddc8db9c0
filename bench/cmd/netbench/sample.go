package main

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
	"time"

	"github.com/gocx-project/gocx/ucp/ucpnet"
)

type dialer = func(context.Context, string) (net.Conn, error)

var implementations = [...]struct {
	name   string
	listen func(address string) (net.Listener, error)
	dial   dialer
}{
	{
		"a Unix socket",
		func(address string) (net.Listener, error) { return net.Listen("unix", address) },
		func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", address)
		},
	},
	{"ucpnet", ucpnet.Listen, ucpnet.Dial},
}

// serverVariable makes this program a server. It holds a cell's name, an implementation's index and an address.
const serverVariable = "NETBENCH_SERVER"

// takeSample starts a server, and returns the operations a second that the cell reaches against it.
func takeSample(ctx context.Context, c cell, index int, duration time.Duration) (rate float64, err error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	address := "@netbench-" + rand.Text()
	server := exec.CommandContext(ctx, self)
	server.Env, server.Stderr = append(os.Environ(), fmt.Sprintf("%s=%s %d %s", serverVariable, c.name, index, address)), os.Stderr
	serverInput, inErr := server.StdinPipe()
	ready, outErr := server.StdoutPipe()
	if err := errors.Join(inErr, outErr, server.Start()); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, serverInput.Close(), server.Wait()) }()
	if _, err := bufio.NewReader(ready).ReadByte(); err != nil {
		return 0, fmt.Errorf("the server did not start: %w", err)
	}
	if c.grpc {
		return measureGRPC(ctx, c, implementations[index].dial, address, duration)
	}
	return measureBare(ctx, c, implementations[index].dial, address, duration)
}

// serve runs until its standard input ends, so that it does not outlive the client.
func serve(role string) error {
	var name, address string
	var index uint
	if _, err := fmt.Sscan(role, &name, &index, &address); err != nil || index >= uint(len(implementations)) {
		return fmt.Errorf("%s=%q is not a server's role", serverVariable, role)
	}
	c, err := findCell(name)
	if err != nil {
		return err
	}
	l, err := implementations[index].listen(address)
	if err != nil {
		return err
	}
	fmt.Println()
	done := make(chan error, 2)
	go func() {
		_, err := io.Copy(io.Discard, os.Stdin)
		done <- err
	}()
	go func() {
		if c.grpc {
			done <- serveGRPC(l)
		} else if err := serveBare(c, l); err != nil {
			done <- err
		}
	}()
	return <-done
}

// measureRate repeats batch, which returns its count of operations: for a quarter of duration to warm up, and then for duration.
func measureRate(duration time.Duration, batch func() (int, error)) (rate float64, err error) {
	for _, duration := range []time.Duration{duration / 4, duration} {
		start, total := time.Now(), 0
		for total == 0 || time.Since(start) < duration {
			count, err := batch()
			if err != nil {
				return 0, err
			}
			total += count
		}
		rate = float64(total) / time.Since(start).Seconds()
	}
	return rate, nil
}
