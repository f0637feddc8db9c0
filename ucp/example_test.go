package ucp_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/gocx-project/gocx/ucp"
)

var ctx = context.Background()

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// connected returns the two ends of a connection. They would usually be in two processes.
func connected(serverConfig ucp.WorkerConfig) (c *ucp.Context, client, server *ucp.Endpoint) {
	c = must(ucp.Open(ucp.Config{}))
	listener := must(must(c.NewWorker(serverConfig)).Listen("127.0.0.1:0"))
	client = must(must(c.NewWorker(ucp.WorkerConfig{})).Dial(ctx, listener.Addr().String()))
	return c, client, must(listener.Accept(ctx))
}

func Example() {
	c := must(ucp.Open(ucp.Config{}))
	server, client := must(c.NewWorker(ucp.WorkerConfig{})), must(c.NewWorker(ucp.WorkerConfig{}))

	listener := must(server.Listen("127.0.0.1:0"))
	toServer := must(client.Dial(ctx, listener.Addr().String()))
	check(toServer.Send(ctx, 7, []byte("hello")))

	toClient := must(listener.Accept(ctx))
	buffer := make([]byte, 64)
	info := must(toClient.Recv(ctx, ucp.Match{Tag: 7}, buffer))
	fmt.Printf("%s\n", buffer[:info.Length])
	check(c.Close())
	// Output: hello
}

func ExampleWorker_Connect() {
	c := must(ucp.Open(ucp.Config{NetDevices: "lo"}))
	rank0, rank1 := must(c.NewWorker(ucp.WorkerConfig{})), must(c.NewWorker(ucp.WorkerConfig{}))

	address := must(rank1.Address()) // a launcher would pass it on
	check(must(rank0.Connect(ctx, address)).Send(ctx, 1, nil))

	// Two workers have one such endpoint, whichever of them connects.
	info := must(rank1.Recv(ctx, ucp.AnyTag, nil))
	fmt.Println(info.Endpoint == must(rank1.Connect(ctx, must(rank0.Address()))))
	check(c.Close())
	// Output: true
}

func ExampleMatch() {
	c, client, server := connected(ucp.WorkerConfig{})
	check(client.Send(ctx, 0x1_01, []byte("first")))
	check(client.Send(ctx, 0x2_02, []byte("second")))

	buffer := make([]byte, 64)
	for _, m := range []ucp.Match{{Tag: 0x2_00, Ignore: 0xff}, ucp.AnyTag} {
		info := must(server.Worker().Recv(ctx, m, buffer))
		fmt.Printf("%#x %s\n", info.Tag, buffer[:info.Length])
	}
	check(c.Close())
	// Output:
	// 0x202 second
	// 0x101 first
}

func ExampleWorker_Claim() {
	c, client, server := connected(ucp.WorkerConfig{})
	check(client.Send(ctx, 1, []byte("of unknown length")))
	check(client.Send(ctx, 2, []byte("and so is this")))

	claim := must(server.Worker().Claim(ctx, nil, ucp.AnyTag))
	data := make([]byte, claim.Length)
	must(claim.Recv(ctx, data))
	fmt.Printf("%s\n", data)

	// RecvNew does both steps.
	data, _, err := server.Worker().RecvNew(ctx, nil, ucp.AnyTag, 1<<20)
	check(err)
	fmt.Printf("%s\n", data)
	check(c.Close())
	// Output:
	// of unknown length
	// and so is this
}

func ExampleRequest() {
	c, client, server := connected(ucp.WorkerConfig{})
	var wanted, unwanted, send ucp.Request
	buffer := make([]byte, 4)
	server.StartRecv(&unwanted, ucp.Match{Tag: 1}, ucp.Buffer{})
	server.StartRecv(&wanted, ucp.Match{Tag: 2}, ucp.Bytes(buffer))
	client.StartSendSync(&send, 2, ucp.Bytes([]byte("ping")))

	fmt.Println(must(ucp.WaitAny(ctx, &unwanted, &wanted)), string(buffer))
	must(send.Wait(ctx))

	unwanted.Cancel()
	_, err := unwanted.Result()
	fmt.Println(errors.Is(err, ucp.ErrCanceled))
	check(c.Close())
	// Output:
	// 1 ping
	// true
}

func ExampleWorker_SetHandler() {
	const store ucp.HandlerID = 1
	c, client, server := connected(ucp.WorkerConfig{})
	stored := make(chan string, 1)
	server.Worker().SetHandler(store, func(m *ucp.Message) {
		name, data := string(m.Header), make([]byte, m.Length)
		// A handler must not wait, so the fetch ends in a callback.
		fetch := &ucp.Request{OnComplete: func(r *ucp.Request) {
			stored <- fmt.Sprintf("%s: %d bytes", name, must(r.Result()).Length)
		}}
		m.StartFetch(fetch, ucp.Bytes(data))
	})

	check(client.SendMessage(ctx, store, []byte("weights"), make([]byte, 1<<20)))
	fmt.Println(<-stored)
	check(c.Close())
	// Output: weights: 1048576 bytes
}

func Example_errors() {
	c, client, server := connected(ucp.WorkerConfig{})
	check(client.Send(ctx, 1, []byte("too long")))
	info, err := server.Recv(ctx, ucp.AnyTag, make([]byte, 3))
	fmt.Println(errors.Is(err, ucp.ErrTruncated), info.Length)

	brief, stop := context.WithTimeout(ctx, time.Millisecond)
	defer stop()
	_, err = server.Recv(brief, ucp.AnyTag, nil)
	fmt.Println(errors.Is(err, ucp.ErrCanceled), errors.Is(err, context.DeadlineExceeded))
	check(c.Close())
	// Output:
	// true 8
	// true true
}

func ExampleEndpoint_Close() {
	ended := make(chan error, 1)
	c, client, server := connected(ucp.WorkerConfig{OnDisconnect: func(_ *ucp.Endpoint, err error) { ended <- err }})
	check(client.Send(ctx, 1, []byte("last words")))
	check(client.Close())
	fmt.Println(errors.Is(<-ended, ucp.ErrPeerClosed))

	buffer := make([]byte, 64)
	fmt.Printf("%s\n", buffer[:must(server.Recv(ctx, ucp.AnyTag, buffer)).Length])
	_, err := server.Recv(ctx, ucp.AnyTag, buffer)
	fmt.Println(errors.Is(err, ucp.ErrPeerClosed))
	check(c.Close())
	// Output:
	// true
	// last words
	// true
}
