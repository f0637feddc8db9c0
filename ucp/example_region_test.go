package ucp_test

import (
	"errors"
	"fmt"

	"github.com/gocx-project/gocx/ucp"
)

func ExampleRegion() {
	c, client, server := connected(ucp.WorkerConfig{})
	region := must(c.Register(ucp.Bytes([]byte("published")), ucp.RegionConfig{Access: ucp.RemoteRead}))
	check(server.Send(ctx, 1, region.Key()))

	packed, _, err := client.Worker().RecvNew(ctx, client, ucp.AnyTag, 4096)
	check(err)
	key := must(client.Import(packed))
	data := make([]byte, key.Len())
	check(key.Get(ctx, 0, data))
	fmt.Printf("%s\n", data)

	check(region.Close()) // revokes the key
	fmt.Println(errors.Is(key.Get(ctx, 0, data), ucp.ErrAccess))
	check(key.Close())
	check(c.Close())
	// Output:
	// published
	// true
}

func ExampleKey_Put() {
	c, client, _ := connected(ucp.WorkerConfig{})
	region := must(c.Allocate(4096, ucp.RegionConfig{Access: ucp.RemoteAll}))
	key := must(client.Import(region.Key()))

	check(key.Put(ctx, 100, []byte("one-sided")))
	check(client.Flush(ctx)) // now it has taken effect

	data := make([]byte, 3)
	check(key.Get(ctx, 100, data))
	fmt.Printf("%s\n", data)
	check(c.Close())
	// Output: one
}

func ExampleKey_Fetch() {
	c, client, _ := connected(ucp.WorkerConfig{})
	region := must(c.Allocate(8, ucp.RegionConfig{Access: ucp.RemoteAtomic}))
	key := must(client.Import(region.Key()))

	check(key.Apply(ctx, 0, ucp.Atomic{Op: ucp.Add, Width: 8, Operand: 5}))
	client.Fence()
	fmt.Println(must(key.Fetch(ctx, 0, ucp.Atomic{Op: ucp.CompareSwap, Width: 8, Compare: 5, Operand: 9})))
	fmt.Println(must(key.Fetch(ctx, 0, ucp.Atomic{Op: ucp.Swap, Width: 8})))
	check(c.Close())
	// Output:
	// 5
	// 9
}

func ExampleEndpoint_PutBatch() {
	const landed ucp.HandlerID = 1
	c, client, server := connected(ucp.WorkerConfig{})
	region := must(c.Allocate(8, ucp.RegionConfig{Access: ucp.RemoteWrite}))
	seen := make(chan string, 1)
	server.Worker().SetHandler(landed, func(m *ucp.Message) { seen <- fmt.Sprintf("%s: %s", m.Header, region.Bytes()) })

	key := must(client.Import(region.Key()))
	check(client.PutBatch(ctx, []ucp.Piece{
		{Local: ucp.Bytes([]byte("BBBB")), Key: key, Offset: 4},
		{Local: ucp.Bytes([]byte("AAAA")), Key: key, Offset: 0},
	}, &ucp.Notice{ID: landed, Header: []byte("layer 3")}))
	fmt.Println(<-seen)
	check(c.Close())
	// Output: layer 3: AAAABBBB
}
