package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	service "google.golang.org/grpc/interop/grpc_testing"
)

// echo is gRPC's own benchmark service, with every setting at its default.
type echo struct {
	service.UnimplementedBenchmarkServiceServer
}

func (echo) UnaryCall(_ context.Context, request *service.SimpleRequest) (*service.SimpleResponse, error) {
	return &service.SimpleResponse{Payload: request.GetPayload()}, nil
}

func serveGRPC(l net.Listener) error {
	server := grpc.NewServer()
	service.RegisterBenchmarkServiceServer(server, echo{})
	return server.Serve(l)
}

func measureGRPC(ctx context.Context, c cell, dial dialer, address string, duration time.Duration) (rate float64, err error) {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithContextDialer(dial), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, conn.Close()) }()
	client := service.NewBenchmarkServiceClient(conn)
	return measureRate(duration, func() (int, error) {
		var calls atomic.Uint64
		var callers sync.WaitGroup
		errs := make([]error, c.callers)
		end := time.Now().Add(duration / 4)
		for i := range errs {
			callers.Go(func() {
				request := &service.SimpleRequest{Payload: &service.Payload{Body: make([]byte, c.size)}}
				for errs[i] == nil && time.Now().Before(end) {
					errs[i] = call(ctx, client, request, calls.Add(1))
				}
			})
		}
		callers.Wait()
		return int(calls.Load()), errors.Join(errs...)
	})
}

func call(ctx context.Context, client service.BenchmarkServiceClient, request *service.SimpleRequest, number uint64) error {
	sent := request.GetPayload().GetBody()
	stamp(sent, number)
	response, err := client.UnaryCall(ctx, request)
	if err != nil {
		return err
	}
	actual := response.GetPayload().GetBody()
	if len(actual) != len(sent) {
		return fmt.Errorf("call %d returned %d bytes of %d", number, len(actual), len(sent))
	}
	return check(actual, number)
}
