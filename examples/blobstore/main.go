// Blobstore serves blobs to many concurrent clients: small ones in low-latency calls,
// and 64 MiB shards on the same endpoints. This file is the store. Package load starts
// the processes, makes the calls and verifies every response.
//
//	go run ./examples/blobstore
//	go run ./examples/blobstore --help
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/gocx-project/gocx/examples/blobstore/load"
	"github.com/gocx-project/gocx/ucp"
)

func main() { load.Main(load.Store{Serve: serve, Dial: dial}) }

// A call is an active message with a tag and a blob number. The response is the blob with
// that tag, so tag matching delivers it to the caller's goroutine and buffer.
const (
	get      ucp.HandlerID = 1
	callSize               = 8 + 4
)

func open() (*ucp.Context, *ucp.Worker, error) {
	c, err := ucp.Open(ucp.Config{})
	if err != nil {
		return nil, nil, err
	}
	w, err := c.NewWorker(ucp.WorkerConfig{})
	if err != nil {
		return nil, nil, errors.Join(err, c.Close())
	}
	return c, w, nil
}

func serve(ctx context.Context, blobs load.Blobs, listening func(address string)) (err error) {
	c, w, err := open()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	// A client on this host copies a shard directly from allocated memory.
	store, err := c.Allocate(blobs.Size(), ucp.RegionConfig{})
	if err != nil {
		return err
	}
	blobs.Fill(store.Bytes())

	// The response is not waited for: it fails only if its client has failed.
	answer := new(ucp.Request)
	w.SetHandler(get, func(m *ucp.Message) {
		if len(m.Data) != callSize {
			return
		}
		if !answer.Done() {
			answer = new(ucp.Request)
		}
		tag, blob := ucp.Tag(binary.LittleEndian.Uint64(m.Data)), binary.LittleEndian.Uint32(m.Data[8:])
		m.Endpoint.StartSend(answer, tag, store.Slice(blobs.Find(blob)))
	})
	l, err := w.Listen("127.0.0.1:0")
	if err != nil {
		return err
	}
	listening(l.Addr().String())
	for err == nil {
		_, err = l.Accept(ctx)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

type client struct {
	*ucp.Context
	ep    *ucp.Endpoint
	calls atomic.Uint64
}

func dial(ctx context.Context, address string) (load.Client, error) {
	c, w, err := open()
	if err != nil {
		return nil, err
	}
	ep, err := w.Dial(ctx, address)
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return &client{Context: c, ep: ep}, nil
}

func (c *client) Get(ctx context.Context, blob uint32, into []byte) error {
	tag := c.calls.Add(1)
	call := binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint64(make([]byte, 0, callSize), tag), blob)
	if err := c.ep.SendMessage(ctx, get, nil, call); err != nil {
		return err
	}
	info, err := c.ep.Recv(ctx, ucp.Match{Tag: ucp.Tag(tag)}, into)
	if err == nil && info.Length != len(into) {
		err = fmt.Errorf("got %d bytes of %d", info.Length, len(into))
	}
	return err
}

func (c *client) String() string { return c.ep.Transports()[0] }
