package ucp_test

import (
	"errors"
	"fmt"
	"io"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp"
)

func ExampleStream() {
	c, client, server := connected(ucp.WorkerConfig{})
	must(client.Stream().Write(ctx, []byte("no bound")))
	must(client.Stream().Write(ctx, []byte("aries")))
	check(client.Stream().CloseWrite(ctx))

	data := make([]byte, 13)
	must(server.Stream().ReadFull(ctx, data))
	_, err := server.Stream().Read(ctx, make([]byte, 1))
	fmt.Println(string(data), errors.Is(err, io.EOF))
	check(c.Close())
	// Output: no boundaries true
}

func ExampleStrided() {
	c, client, server := connected(ucp.WorkerConfig{})
	matrix := []float64{
		1, 2, 3,
		4, 5, 6,
	}
	column := make([]float64, 2)
	var send, receive ucp.Request
	client.StartSend(&send, 1, ucp.Strided(ucp.Slice(matrix[1:]), 2, 8, 3*8))
	server.StartRecv(&receive, ucp.AnyTag, ucp.Slice(column))
	must(send.Wait(ctx))
	must(receive.Wait(ctx))
	fmt.Println(column)
	check(c.Close())
	// Output: [2 5]
}

// text packs a string, which could not be sent as a []byte without a copy of all of it.
type text string

func (t text) Len() int { return len(t) }

func (t text) Pack(dst []byte, offset int) error {
	copy(dst, t[offset:])
	return nil
}

func (text) Unpack([]byte, int) error { return errors.New("a string is read-only") }

func ExamplePacked() {
	c, client, server := connected(ucp.WorkerConfig{})
	header, body := make([]byte, 4), make([]byte, 7)
	var send, receive ucp.Request
	client.StartSend(&send, 1, ucp.Packed(text("HEADpayload")))
	server.StartRecv(&receive, ucp.AnyTag, ucp.Vector(header, body))
	must(send.Wait(ctx))
	must(receive.Wait(ctx))
	fmt.Printf("%s %s\n", header, body)
	check(c.Close())
	// Output: HEAD payload
}

func ExampleWorker_Descriptor() {
	c, client, server := connected(ucp.WorkerConfig{SingleOwner: true})
	w := server.Worker()
	descriptors := []unix.PollFd{{Fd: int32(must(w.Descriptor())), Events: unix.POLLIN}} // and the runtime's own

	var receive ucp.Request
	data := make([]byte, 4)
	w.StartRecv(&receive, ucp.AnyTag, ucp.Bytes(data))
	go func() { check(client.Send(ctx, 1, []byte("wake"))) }()
	for {
		for w.Progress() > 0 {
			continue
		}
		if receive.Done() {
			break
		}
		if w.Arm() {
			if _, err := unix.Poll(descriptors, -1); !errors.Is(err, unix.EINTR) {
				check(err)
			}
		}
	}
	fmt.Printf("%s\n", data)
	check(c.Close())
	// Output: wake
}
