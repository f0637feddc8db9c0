// Gpu sends a megabyte from one process's GPU memory to another's.
//
//	gpu            listens, prints its address and receives
//	gpu ADDRESS    sends
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/uct/all"
	"github.com/gocx-project/gocx/uct/cuda"
)

const tensorTag ucp.Tag = 1

var contents = bytes.Repeat([]byte("0123456789abcdef"), 1<<16)

func main() {
	log.SetFlags(0)
	if err := run(context.Background(), os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string) (err error) {
	// The GPU transports are opt-in.
	c, err := ucp.Open(ucp.Config{Components: all.Components()})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	w, err := c.NewWorker(ucp.WorkerConfig{})
	if err != nil {
		return err
	}
	region, err := c.Allocate(len(contents), ucp.RegionConfig{Memory: cuda.Memory, Device: 0})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, region.Close()) }()

	// A pointer from cudaMalloc or from another library is wrapped in the same way.
	// If a kernel is still writing to it, add .After(stream).
	tensor := c.Pointer(region.Slice(0, region.Len()).Address(), region.Len())
	if len(args) == 0 {
		return receive(ctx, w, tensor)
	}
	return send(ctx, w, tensor, args[0])
}

func send(ctx context.Context, w *ucp.Worker, tensor ucp.Buffer, address string) error {
	if err := w.Copy(ctx, tensor, ucp.Bytes(contents)); err != nil {
		return err
	}
	ep, err := w.Dial(ctx, address)
	if err != nil {
		return err
	}
	var r ucp.Request
	ep.StartSend(&r, tensorTag, tensor)
	if _, err := r.Wait(ctx); err != nil {
		return err
	}
	fmt.Print(ep.Explain())
	return ep.Close()
}

func receive(ctx context.Context, w *ucp.Worker, tensor ucp.Buffer) error {
	listener, err := w.Listen("127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println("listening on", listener.Addr())
	ep, err := listener.Accept(ctx)
	if err != nil {
		return err
	}
	var r ucp.Request
	ep.StartRecv(&r, ucp.Match{Tag: tensorTag}, tensor)
	info, err := r.Wait(ctx)
	if err != nil {
		return err
	}

	// From here on, a kernel on any stream sees the data. The CPU needs a copy.
	got := make([]byte, tensor.Len())
	if err := w.Copy(ctx, ucp.Bytes(got), tensor); err != nil {
		return err
	}
	if !bytes.Equal(got, contents) {
		return errors.New("the data arrived changed")
	}
	fmt.Printf("received %d bytes into %s memory on GPU %d\n", info.Length, tensor.Type(), tensor.Device())
	return errors.Join(ep.Close(), listener.Close())
}
