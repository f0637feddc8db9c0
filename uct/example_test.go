package uct_test

import (
	"context"
	"fmt"
	"log"
	"net"

	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/shm"
)

// printer is a Receiver that prints each message.
type printer struct {
	count   int
	failure error
}

func (p *printer) Receive(id uint8, header uint64, payload []byte) bool {
	fmt.Printf("id %d, header %d: %s\n", id, header, payload)
	p.count++
	return true
}

func (*printer) Place(uint8, uint64, int) []byte { return nil }

func (p *printer) Fail(err error) { p.failure = err }

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// talk is one of two peers, which would normally be two processes. It connects
// over conn, sends a greeting if it has one, and waits for the peer's otherwise.
func talk(ctx context.Context, conn net.Conn, greeting string) {
	loop, err := poll.NewLoop()
	check(err)
	defer loop.Close()
	domains, err := shm.Component{}.Open(uct.Config{})
	check(err)
	defer func() { check(domains[0].Close()) }()
	iface, err := domains[0].Open(loop)
	check(err)
	defer func() { check(iface.Close()) }()

	channel := uct.NewChannel(conn, greeting != "")
	ep, err := uct.Connect(ctx, iface, channel)
	check(err)
	defer func() { check(ep.Close()) }()
	check(channel.Close())

	var received printer
	check(ep.Start(&received))
	if greeting != "" {
		// A new endpoint has room. Later sends may return ErrFull: poll, and try again.
		check(ep.Send(1, 42, []byte(greeting)))
	}
	// The greeter stays until the other side has its message and leaves.
	var spinner poll.Spinner
	check(loop.Until(ctx, &spinner, func() bool { return received.count > 0 || received.failure != nil }))
}

// Two peers meet over TCP, and then exchange a message through shared memory.
func Example() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	defer func() { check(listener.Close()) }()

	done := make(chan struct{})
	go func() {
		defer close(done)
		conn, err := net.Dial("tcp", listener.Addr().String())
		check(err)
		talk(context.Background(), conn, "hello")
	}()
	conn, err := listener.Accept()
	check(err)
	talk(context.Background(), conn, "")
	<-done
	// Output: id 1, header 42: hello
}
