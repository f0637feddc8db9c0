// Package perftest is the command "gocx perftest", which measures latency and
// bandwidth with the flags and the output of ucx_perftest.
//
// A client sends each test to a server over a control connection. Both then
// open the test's driver for each thread, and run it through one of two loops
// twice: for the warm-up, and timed.
package perftest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"

	"github.com/spf13/pflag"
)

// Main runs the command until it is done or ctx ends. A failure leaves the test's endpoints
// open, since a graceful close would need the peer: the process should then exit.
func Main(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	o, err := parseFlags(args, stdout)
	if errors.Is(err, pflag.ErrHelp) {
		return nil
	}
	if err != nil {
		return err
	}
	s := &session{options: o, out: &printer{options: o, stdout: stdout, stderr: stderr}}
	if len(o.batchFiles) > 0 && !o.isServer() {
		if s.batch, err = o.planBatch(s.out.printNotice); err != nil {
			return err
		}
	}
	switch {
	case o.pair:
		err = s.runPair(ctx)
	case o.pairServer:
		err = s.runPairServer(ctx)
	default:
		err = s.runSingleRole(ctx)
	}
	if err != nil && ctx.Err() != nil {
		return errInterrupted
	}
	if err != nil && s.running != "" {
		return fmt.Errorf("%s: %w", s.running, err)
	}
	return err
}

var errInterrupted = errors.New("interrupted")

// runSingleRole runs the role that the flags select, in this process only.
func (s *session) runSingleRole(ctx context.Context) error {
	if err := pinProcess(s.cpus); err != nil {
		return err
	}
	switch {
	case s.loopback:
		return s.runClient(ctx)
	case s.host == "":
		return s.runServer(ctx)
	}
	conn, err := dialServer(ctx, s.getNetwork(), net.JoinHostPort(s.host, strconv.Itoa(s.port)))
	if err != nil {
		return err
	}
	return s.runRole(ctx, conn, "server", s.runClient)
}

func (s *session) runServer(ctx context.Context) error {
	if s.ignored != "" {
		s.out.printNotice("ignoring %s: the client chooses the test", s.ignored)
	}
	listener, err := net.Listen(s.getNetwork(), net.JoinHostPort(s.bind, strconv.Itoa(s.port)))
	if err != nil {
		return fmt.Errorf("%w (-p chooses the port)", err)
	}
	s.out.printf("Waiting for connection on %s...\n", listener.Addr())
	conn, err := acceptWithToken(ctx, listener, hello, func(peer net.Addr) {
		s.out.printNotice("dropped a connection from %s, which is not this version of gocx perftest", peer)
	})
	if err != nil {
		return err
	}
	s.out.printf("Accepted connection from %s\n", conn.RemoteAddr())
	return s.runRole(ctx, conn, "client", s.serve)
}

func (o *options) getNetwork() string {
	if o.ipv6 {
		return "tcp6"
	}
	return "tcp"
}
