// Command grpcstore is examples/blobstore on gRPC-Go, under the same load.
package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"

	"github.com/gocx-project/gocx/examples/blobstore/load"
)

var overTCP = pflag.Bool("tcp", false, "use TCP on loopback, not a Unix socket")

const (
	// Shards go as streams of chunks, as gRPC's guides advise for long data.
	chunk = 256 << 10
	// Fixed windows spare the pings that would size them.
	streamWindow = 4 << 20
	connWindow   = 8 << 20
	socketBuffer = 256 << 10
	// A goroutine for each caller spares starting one for each call.
	serverWorkers = 1024
)

func main() {
	load.Main(load.Store{Serve: serve, Dial: dial})
}

type server struct {
	blobs load.Blobs
	store []byte
}

// description is what protoc would generate for a unary Get and a streaming Pull. Both take a blob's number.
func (s server) description() *grpc.ServiceDesc {
	return &grpc.ServiceDesc{
		ServiceName: "Store",
		Methods: []grpc.MethodDesc{{MethodName: "Get", Handler: func(_ any, _ context.Context, receive func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			blob, err := s.find(receive)
			return &blob, err
		}}},
		Streams: []grpc.StreamDesc{{StreamName: "Pull", ServerStreams: true, Handler: s.pull}},
	}
}

func (s server) find(receive func(any) error) ([]byte, error) {
	var number [4]byte
	err := receive(new(number[:]))
	offset, length := s.blobs.Find(binary.LittleEndian.Uint32(number[:]))
	return s.store[offset:][:length], err
}

func (s server) pull(_ any, stream grpc.ServerStream) error {
	blob, err := s.find(stream.RecvMsg)
	for part := range slices.Chunk(blob, chunk) {
		if err == nil {
			err = stream.SendMsg(&part)
		}
	}
	return err
}

// raw is a codec for *[]byte. It spares gRPC the copies and allocations of protobuf, which gocx does not pay either.
type raw struct{}

func (raw) Name() string { return "raw" }

func (raw) Marshal(message any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(*message.(*[]byte))}, nil
}

func (raw) Unmarshal(data mem.BufferSlice, message any) error {
	into := *message.(*[]byte)
	if data.Len() != len(into) {
		return fmt.Errorf("got %d bytes of %d", data.Len(), len(into))
	}
	data.CopyTo(into)
	return nil
}

func serve(ctx context.Context, blobs load.Blobs, listening func(string)) error {
	network, address := "unix", fmt.Sprintf("@gocx-grpcstore-%d", os.Getpid())
	if *overTCP {
		network, address = "tcp", "127.0.0.1:0"
	}
	l, err := net.Listen(network, address)
	if err != nil {
		return err
	}
	s := server{blobs: blobs, store: make([]byte, blobs.Size())}
	blobs.Fill(s.store)
	rpc := grpc.NewServer(grpc.ForceServerCodecV2(raw{}), grpc.InitialWindowSize(streamWindow), grpc.InitialConnWindowSize(connWindow),
		grpc.ReadBufferSize(socketBuffer), grpc.WriteBufferSize(socketBuffer), grpc.NumStreamWorkers(serverWorkers))
	rpc.RegisterService(s.description(), nil)
	defer context.AfterFunc(ctx, rpc.Stop)()
	listening(l.Addr().String())
	return rpc.Serve(l)
}

type client struct{ *grpc.ClientConn }

func dial(_ context.Context, address string) (load.Client, error) {
	target := "passthrough:///" + address
	if name, abstract := strings.CutPrefix(address, "@"); abstract {
		target = "unix-abstract:" + name
	}
	conn, err := grpc.NewClient(target, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(raw{})),
		grpc.WithInitialWindowSize(streamWindow), grpc.WithInitialConnWindowSize(connWindow),
		grpc.WithReadBufferSize(socketBuffer), grpc.WithWriteBufferSize(socketBuffer))
	if err != nil {
		return nil, err
	}
	return client{conn}, nil
}

func (c client) Get(ctx context.Context, blob uint32, into []byte) error {
	number := binary.LittleEndian.AppendUint32(nil, blob)
	if len(into) <= chunk {
		return c.Invoke(ctx, "/Store/Get", &number, &into)
	}
	ctx, end := context.WithCancel(ctx)
	defer end()
	stream, err := c.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, "/Store/Pull")
	if err == nil {
		err = stream.SendMsg(&number)
	}
	for part := range slices.Chunk(into, chunk) {
		if err == nil {
			err = stream.RecvMsg(&part)
		}
	}
	return err
}

func (client) String() string {
	if *overTCP {
		return "TCP"
	}
	return "a Unix socket"
}
