package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"
)

const (
	lineSize = 64
	// The server replies after this much of a stream, so the clock stops when it has the data.
	streamBatch = 32 << 20
	echoBatch   = 100
)

// stamp writes every cache line of b, and check reads each.
func stamp(b []byte, number uint64) {
	for at := 0; at < len(b); at += lineSize {
		binary.LittleEndian.PutUint64(b[at:], number)
	}
}

func check(b []byte, number uint64) error {
	for at := 0; at < len(b); at += lineSize {
		if actual := binary.LittleEndian.Uint64(b[at:]); actual != number {
			return fmt.Errorf("message %d has the stamp %d at byte %d", number, actual, at)
		}
	}
	return nil
}

// A flow numbers the messages of one direction.
type flow struct {
	buffer []byte
	number uint64
}

func (f *flow) write(conn net.Conn) error {
	f.number++
	stamp(f.buffer, f.number)
	_, err := conn.Write(f.buffer)
	return err
}

func (f *flow) read(conn net.Conn) error {
	if _, err := io.ReadFull(conn, f.buffer); err != nil {
		return err
	}
	f.number++
	return check(f.buffer, f.number)
}

// flows returns the two directions, and how many messages go out for each reply.
func (c cell) flows() (out, reply *flow, perReply int) {
	if perReply = 1; c.oneWay {
		perReply = streamBatch / c.size
	}
	return &flow{buffer: make([]byte, c.size)}, &flow{buffer: make([]byte, 8)}, perReply
}

func measureBare(ctx context.Context, c cell, dial dialer, address string, duration time.Duration) (rate float64, err error) {
	conn, err := dial(ctx, address)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, conn.Close()) }()
	out, reply, perReply := c.flows()
	count := max(perReply, echoBatch/perReply*perReply)
	return measureRate(duration, func() (_ int, err error) {
		for i := 1; i <= count && err == nil; i++ {
			if err = out.write(conn); err == nil && i%perReply == 0 {
				err = reply.read(conn)
			}
		}
		return count, err
	})
}

func serveBare(c cell, l net.Listener) error {
	conn, err := l.Accept()
	in, reply, perReply := c.flows()
	for i := 1; err == nil; i++ {
		if err = in.read(conn); err == nil && i%perReply == 0 {
			err = reply.write(conn)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
