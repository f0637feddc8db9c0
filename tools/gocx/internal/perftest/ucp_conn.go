package perftest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/config"
	"github.com/gocx-project/gocx/ucs/topo"
	"github.com/gocx-project/gocx/uct/all"
)

const (
	dataTag ucp.Tag = 1
	// signalTag marks an empty message outside the test's own.
	signalTag ucp.Tag = 2
)

// A ucpConn is one thread's worker and endpoint in a ucp test, and the state common to the ucp drivers.
type ucpConn struct {
	*trial
	payloads
	worker  *ucp.Worker
	ep      *ucp.Endpoint
	pollFDs []unix.PollFd // the worker's descriptor, with -E sleep

	// One request for each slot of the window, and a spare.
	started, posted []ucp.Request
}

func openUCPConn(t *trial) (l *ucpConn, err error) {
	if err := t.openContext(); err != nil {
		return nil, err
	}
	l = &ucpConn{trial: t, started: make([]ucp.Request, t.Window+1), posted: make([]ucp.Request, t.Window+1)}
	l.worker, err = t.ucpContext.NewWorker(ucp.WorkerConfig{
		SingleOwner:  !t.Multi,
		OnDisconnect: func(_ *ucp.Endpoint, err error) { t.fail(err) },
	})
	if err != nil {
		return nil, err
	}
	t.addCloser(l.worker.Close)
	if t.Sleep {
		fd, err := l.worker.Descriptor()
		if err != nil {
			return nil, err
		}
		l.pollFDs = []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		context.AfterFunc(t.ctx, l.worker.Signal)
	}
	if err := l.connect(); err != nil {
		return nil, err
	}
	l.payloads, err = newPayloads(t, l, t.Size)
	return l, err
}

func (t *trial) openContext() (err error) {
	if t.ucpContext != nil {
		return nil
	}
	settings := ucp.Config{Components: all.Components()}
	if t.loopbackOnly {
		settings.NetDevices = "lo"
		for _, port := range topo.System.RDMAPorts() { // an adapter loops back by itself, and opens no port
			settings.NetDevices += "," + port.Name
		}
	}
	if t.quiet && !logLevelGiven() { // its warnings would repeat the peer's, or the peer's error
		settings.LogLevel = "error"
	}
	if t.ucpContext, err = ucp.Open(settings); err == nil {
		t.addCloser(t.ucpContext.Close)
	}
	return err
}

func logLevelGiven() bool {
	settings, _ := ucp.Config{}.Settings() // Open reports a bad one
	return slices.ContainsFunc(settings, func(s ucp.Setting) bool { return s.Name == "GOCX_LOG_LEVEL" && s.Source != config.Default })
}

// connect dials only from the client, so that the client needs no open port. Its
// first message gives the server the endpoint.
func (l *ucpConn) connect() (err error) {
	addressMessage := controlMessage{Kind: controlAddress}
	if l.server {
		addressMessage.Address, err = l.worker.Address()
	} else {
		addressMessage, err = l.control.receive(l.ctx, controlAddress)
	}
	if err != nil {
		return err
	}
	if l.client {
		if l.ep, err = l.worker.Connect(l.ctx, addressMessage.Address); err != nil || l.server {
			return err
		}
		return l.signal()
	}
	if err := l.control.send(addressMessage); err != nil {
		return err
	}
	first, err := l.worker.Recv(l.ctx, ucp.Match{Tag: signalTag}, nil)
	l.ep = first.Endpoint
	return err
}

// waitUntil waits for done, by polling or sleeping as -E selects.
func (l *ucpConn) waitUntil(done func() bool) error {
	if !l.Sleep {
		return l.worker.WaitUntil(l.ctx, done)
	}
	for !done() {
		if err := l.ctx.Err(); err != nil {
			return err
		}
		if l.worker.Progress() > 0 {
			continue
		}
		// A default worker's background goroutine, or Arm itself, may have made done true.
		armed := l.worker.Arm()
		if done() {
			break
		}
		if !armed || l.ctx.Err() != nil {
			continue
		}
		if _, err := unix.Poll(l.pollFDs, -1); err != nil && !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("waiting for the worker's descriptor: %w", err)
		}
	}
	return nil
}

func (l *ucpConn) wait(r *ucp.Request) (ucp.Info, error) {
	if l.Sleep {
		if err := l.waitUntil(r.Done); err != nil {
			return ucp.Info{}, err
		}
	}
	return r.Wait(l.ctx)
}

func (l *ucpConn) signal() error { return l.ep.Send(l.ctx, signalTag, nil) }

// exchangeSignal sends a signal, waits for one, or both. The receive is posted
// first, since a rendezvous send waits for the peer's receive.
func (l *ucpConn) exchangeSignal(send, await bool) (err error) {
	spare := &l.posted[l.Window]
	if await {
		l.ep.StartRecv(spare, ucp.Match{Tag: signalTag}, ucp.Buffer{})
	}
	if send {
		err = l.signal()
	}
	if await && err == nil {
		_, err = l.wait(spare)
	}
	return err
}

// newDriver returns the steps of a test whose sends and receives are requests.
func (l *ucpConn) newDriver() *driver {
	return &driver{connection: l, waitSend: l.waitSend, waitRecv: l.waitRecv, finish: l.acknowledge}
}

func (l *ucpConn) waitSend(slot, _ int) (err error) {
	if r := &l.started[slot]; r.Done() {
		_, err = r.Result()
	} else {
		_, err = l.wait(r)
	}
	return err
}

func (l *ucpConn) waitRecv(slot, seq int) error {
	info, err := l.wait(&l.posted[slot])
	if err != nil || !l.Verify {
		return err
	}
	return l.checkMessage(l.in[slot], info.Length, seq)
}

// acknowledge ends a stream: the client waits for the server to acknowledge all of the data.
func (l *ucpConn) acknowledge() error { return l.exchangeSignal(!l.sends(), !l.receives()) }

func (l *ucpConn) transports() []string { return l.ep.Transports() }
func (l *ucpConn) explain() string      { return l.ep.Explain() }
