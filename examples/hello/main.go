// Hello sends one tagged message between two processes, and a reply.
//
//	go run ./examples/hello                   listens, and prints its address
//	go run ./examples/hello 127.0.0.1:PORT    dials it
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/gocx-project/gocx/ucp"
)

func main() {
	ctx := context.Background()
	c := checked(ucp.Open(ucp.Config{}))
	w := checked(c.NewWorker(ucp.WorkerConfig{}))

	var ep *ucp.Endpoint
	if len(os.Args) > 1 {
		ep = checked(w.Dial(ctx, os.Args[1]))
	} else {
		l := checked(w.Listen("127.0.0.1:0"))
		fmt.Println("listening on", l.Addr())
		ep = checked(l.Accept(ctx))
	}

	check(ep.Send(ctx, 7, fmt.Appendf(nil, "hello from process %d", os.Getpid())))
	buf := make([]byte, 64)
	info := checked(ep.Recv(ctx, ucp.Match{Tag: 7}, buf))
	fmt.Printf("received %q over %s\n", buf[:info.Length], ep.Transports()[0])
	check(c.Close())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func checked[T any](value T, err error) T {
	check(err)
	return value
}
