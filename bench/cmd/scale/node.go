package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/gocx-project/gocx/ucp"
)

// What a server does with a message.
const (
	tagEcho ucp.Tag = iota
	tagDrop
	tagClose
)

const (
	transferBytes  = 64 << 20 // by an endpoint, each way
	maxMessageSize = 4 << 20
	burst          = 256 // messages of a stream between two echoes
)

// A Node is one process's worker. Its exported methods are what the parent may call, one at a time.
type Node struct {
	Settings
	worker         *ucp.Worker
	sent, received []byte
}

// None stands for no argument or no reply.
type None struct{}

// Settings choose a node's transport and its kind of worker.
type Settings struct {
	Transport   string
	SingleOwner bool
}

// A Server holds the listener address and the worker address of a serving node.
type Server struct {
	Listener string
	Address  []byte
}

// Task asks for Count endpoints to a server, or for samples of Duration.
type Task struct {
	Server
	Count    int
	Duration time.Duration
}

// A Timing is the nanoseconds that an 8-byte message takes: one way, and as part of a stream.
type Timing struct{ Latency, Gap float64 }

// Open makes the worker.
func (n *Node) Open(s Settings, _ *None) error {
	n.Settings, n.sent, n.received = s, make([]byte, maxMessageSize), make([]byte, maxMessageSize)
	for i := range n.sent {
		n.sent[i] = byte(i % 251)
	}
	c, err := ucp.Open(ucp.Config{Transports: map[string]string{"shm": "sm", "tcp": "tcp"}[s.Transport], NetDevices: "lo"})
	if err == nil {
		n.worker, err = c.NewWorker(ucp.WorkerConfig{SingleOwner: s.SingleOwner})
	}
	return err
}

// Serve makes the node a server, which takes messages from any peer.
func (n *Node) Serve(_ None, server *Server) error {
	l, err := n.worker.Listen("127.0.0.1:0")
	if err != nil {
		return err
	}
	server.Listener = l.Addr().String()
	server.Address, err = n.worker.Address()
	go runForever(func() error {
		_, err := l.Accept(context.Background())
		return err
	})
	go runForever(n.handleMessage)
	return err
}

func runForever(step func() error) {
	for {
		if err := step(); err != nil {
			log.Fatal("scale: a server: ", err)
		}
	}
}

func (n *Node) handleMessage() error {
	ctx := context.Background()
	info, err := n.worker.Recv(ctx, ucp.AnyTag, n.received)
	switch {
	case err != nil || info.Tag == tagDrop:
		return err
	case info.Tag == tagClose:
		return info.Endpoint.Close()
	}
	return info.Endpoint.Send(ctx, tagEcho, n.received[:info.Length])
}

func (n *Node) echo(ep *ucp.Endpoint, size int) error {
	ctx := context.Background()
	err := ep.Send(ctx, tagEcho, n.sent[:size])
	if err == nil {
		_, err = ep.Recv(ctx, ucp.Match{Tag: tagEcho}, n.received[:size])
	}
	return err
}

func (n *Node) dial(server Server) (*ucp.Endpoint, error) {
	return n.worker.Dial(context.Background(), server.Listener)
}

// verifyEndpoint checks that a new endpoint works, and over the transport that is being measured.
func (n *Node) verifyEndpoint(ep *ucp.Endpoint) error {
	if actual := ep.Transports()[0]; actual != n.Transport {
		return fmt.Errorf("an endpoint uses %s", actual)
	}
	return n.echo(ep, 8)
}

// closeRemoteFirst has the server close its end first, so that nothing of the endpoint is left there.
func closeRemoteFirst(ep *ucp.Endpoint) error {
	ctx := context.Background()
	err := ep.Send(ctx, tagClose, nil)
	if err == nil {
		if _, err = ep.Recv(ctx, ucp.AnyTag, nil); errors.Is(err, ucp.ErrPeerClosed) {
			return ep.Close()
		}
	}
	return fmt.Errorf("closing: %w", err)
}

// Dial adds endpoints that carry one message each way, and returns the nanoseconds that each took to make.
func (n *Node) Dial(w Task, times *[]float64) error {
	return n.timeEach(w, times, n.dial, func(*ucp.Endpoint) error { return nil })
}

// Connect is like Dial, by the server's worker address. Two workers have one such endpoint at a time.
func (n *Node) Connect(w Task, times *[]float64) error {
	return n.timeEach(w, times, func(server Server) (*ucp.Endpoint, error) {
		return n.worker.Connect(context.Background(), server.Address)
	}, closeRemoteFirst)
}

// Transfer is like Dial, but each endpoint carries 64 MiB each way, in sizes for every protocol.
func (n *Node) Transfer(w Task, times *[]float64) error {
	sizes := []int{8 << 10, 128 << 10, 512 << 10, maxMessageSize}
	return n.timeEach(w, times, n.dial, func(ep *ucp.Endpoint) error {
		for _, size := range sizes {
			clear(n.received[:size])
			for range transferBytes / len(sizes) / size {
				if err := n.echo(ep, size); err != nil {
					return err
				}
			}
			if !bytes.Equal(n.sent[:size], n.received[:size]) {
				return fmt.Errorf("a message of %d bytes came back changed", size)
			}
		}
		return nil
	})
}

func (n *Node) timeEach(w Task, times *[]float64, open func(Server) (*ucp.Endpoint, error), use func(*ucp.Endpoint) error) error {
	for range w.Count {
		start := time.Now()
		ep, err := open(w.Server)
		*times = append(*times, float64(time.Since(start)))
		if err == nil {
			err = n.verifyEndpoint(ep)
		}
		if err == nil {
			err = use(ep)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Sample times a busy peer. Each sample uses a new endpoint, so that the address of one ring does not bias a server.
func (n *Node) Sample(w Task, s *Timing) error {
	ep, err := n.dial(w.Server)
	if err != nil {
		return err
	}
	sends := make([]ucp.Request, burst-1)
	stream := func() error {
		for i := range sends {
			ep.StartSend(&sends[i], tagDrop, ucp.Bytes(n.sent[:8]))
		}
		for i := range sends {
			if _, err := sends[i].Wait(context.Background()); err != nil {
				return err
			}
		}
		return n.echo(ep, 8)
	}
	const trips = 16
	pingPong := func() (err error) {
		for i := 0; i < trips && err == nil; i++ {
			err = n.echo(ep, 8)
		}
		return err
	}
	_, warmErr := measureMean(w.Duration/5, stream)
	round, latencyErr := measureMean(w.Duration, pingPong)
	gap, streamErr := measureMean(w.Duration, stream)
	*s = Timing{round / trips / 2, gap / burst}
	return errors.Join(warmErr, latencyErr, streamErr, closeRemoteFirst(ep))
}

// measureMean returns the mean nanoseconds of a step.
func measureMean(duration time.Duration, step func() error) (float64, error) {
	start := time.Now()
	for count := 1.0; ; count++ {
		err := step()
		if elapsed := time.Since(start); err != nil || elapsed >= duration {
			return float64(elapsed) / count, err
		}
	}
}
