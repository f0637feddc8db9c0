package perftest

import (
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/ucs/memory"
)

func dial(t *testing.T, port string) net.Conn {
	t.Helper()
	conn, err := dialServer(t.Context(), "tcp", "127.0.0.1:"+port)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func listen(t *testing.T) (listener net.Listener, port string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	_, port, _ = net.SplitHostPort(listener.Addr().String())
	return listener, port
}

func TestServerRefusesBadRequests(t *testing.T) {
	const request = `{"kind":"test","params":{"test":"tag_bw","iterations":1,"threads":1,"window":1,`
	for line, phrase := range map[string]string{
		request + `"size":9223372036854775807}}`:                                    "is 9223372036854775807, and must be from 0 to 17179869184",
		request + `"size":18446744073709551615}}`:                                   "protocol violation",
		request + `"size":-1}}`:                                                     "message size",
		request + `"size":17179869184,"verify":true,"window":9000}}`:                "exceed half of this host's memory",
		request + `"size":8,"parts":[9223372036854775807,9223372036854775807,10]}}`: "exceed the size",
		request + `"size":8,"parts":[1,2]}}`:                                        "fall short",
		request + `"threads":-1}}`:                                                  "thread count",
		request + `"window":0}}`:                                                    "window",
		request + `"test":"a\nb"}}`:                                                 `"a\nb"`,
		`{"kind":"ready"}`:                                                          `received "ready", expected "test"`,
		`{"kind":"failed","reason":"a\n\u001b[2J"}`:                                 `the client failed: a\n\x1b[2J`,
		strings.Repeat("x", 70_000):                                                 "a line of over",
	} {
		t.Run(phrase, func(t *testing.T) {
			t.Parallel()
			server, port := startServer(t, "")
			_, _ = io.WriteString(dial(t, port), line+"\n") // the server may disconnect during the write
			server.expectFailure(phrase)
		})
	}
}

func TestServerDropsForeignConnections(t *testing.T) {
	t.Parallel()
	server, port := startServer(t, "-t tag_bw")
	for _, says := range []string{"GET / HTTP/1.1\r\nHost: a\r\n\r\n", "gocx perftest 1\n", "gocx"} {
		conn, err := net.Dial("tcp", "127.0.0.1:"+port)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = conn.Close() }()
		if _, err := io.WriteString(conn, says); err != nil {
			t.Fatal(err)
		}
	}
	start(t, "127.0.0.1 -t tag_lat -n 10 -p "+port).expectSuccess()
	if _, said, code := server.waitForExit(); code != 0 || strings.Count(said, "dropped") != 3 || !strings.Contains(said, "ignoring -t") {
		t.Errorf("exit code %d: %s", code, said)
	}
}

// By the client's first row, the target has already sent controlStopped.
func TestIdleTargetDisconnectIsDetected(t *testing.T) {
	t.Parallel()
	server, port := startServer(t, "")
	client := start(t, "127.0.0.1 -t put_bw -p "+port+forever)
	client.waitForLine("[thread 0]")
	server.signal(os.Interrupt)
	client.expectFailure("the server was interrupted")
}

func TestClientNamesAWrongServer(t *testing.T) {
	t.Parallel()
	listener, port := listen(t)
	client := start(t, "127.0.0.1 -t tag_lat -p "+port)
	conn, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	if _, err := io.WriteString(conn, "HTTP/1.1 400 Bad Request\r\n\r\n"); err != nil {
		t.Fatal(err)
	}
	client.expectFailure("did not answer as this version of gocx perftest does")
}

// The client here asks for checked bytes, and then sends without the pattern.
func TestWrongBytesFailBothSides(t *testing.T) {
	for _, line := range []string{
		"tag_lat", "tag_bw -s 1M", "ucp_am_lat", "ucp_am_bw -s 1M", "ucp_am_bw -s 0 -H 4", "am_bw -s 9",
		"tag_sync_bw -U -D iov,iov -s 4,4", "stream_lat", "stream_bw -r recv_data", "ucp_put_bw", "put_bw",
	} {
		t.Run(line, func(t *testing.T) {
			t.Parallel()
			server, port := startServer(t, "")
			o, err := parseFlags(strings.Fields("127.0.0.1 -n 1 -t "+line), io.Discard)
			if err != nil {
				t.Fatal(err)
			}
			s := &session{options: o}
			err = s.runRole(t.Context(), dial(t, port), "server", func(ctx context.Context) error {
				asked := o.params
				asked.Verify = true
				if err := s.control.send(controlMessage{Kind: controlTest, Params: asked}); err != nil {
					return err
				}
				trial := s.newTrial(o.plan)
				trial.client = true
				t.Cleanup(func() { _ = trial.close() })
				_, err := trial.run(ctx, nopObserver{})
				return err
			})
			const phrase = "wrong data: byte 0 of message 0"
			if err == nil || !strings.Contains(err.Error(), "the server failed: "+phrase) {
				t.Errorf("the client got %v", err)
			}
			server.expectFailure(phrase)
		})
	}
}

const receiverDelay = 600 * time.Millisecond

// delayReceiver makes a server sleep before its first operation.
func delayReceiver(d *driver) {
	first := &d.accept
	if d.postRecv != nil {
		first = &d.postRecv
	}
	prompt := *first
	*first = func(slot, seq int) error {
		if seq == 0 {
			time.Sleep(receiverDelay)
		}
		return prompt(slot, seq)
	}
}

// serveAltered plays the server for a client with these flags, with a driver that alter has changed.
func serveAltered(t *testing.T, flags string, alter func(*driver)) (client *process, err error) {
	t.Helper()
	listener, port := listen(t)
	client = start(t, "127.0.0.1 -p "+port+" "+flags)
	conn, err := acceptWithToken(t.Context(), listener, hello, func(net.Addr) {})
	if err != nil {
		t.Fatal(err)
	}
	s := &session{options: &options{}}
	return client, s.runRole(t.Context(), conn, "client", func(ctx context.Context) error {
		n, err := s.control.receive(ctx, controlTest)
		if err != nil {
			return err
		}
		altered := *testNamed(n.Params.Test)
		altered.open = func(t *trial) (*driver, error) {
			d, err := testNamed(t.Test).open(t)
			if err == nil {
				alter(d)
			}
			return d, err
		}
		trial := s.newTrial(plan{params: n.Params, test: &altered})
		trial.server = true
		t.Cleanup(func() { _ = trial.close() })
		if _, err = trial.run(ctx, nopObserver{}); err == nil {
			_, err = s.control.receive(ctx, controlClose)
		}
		return err
	})
}

func TestWrongTargetMemoryIsFound(t *testing.T) {
	for name, phrase := range map[string]string{
		"get":     "wrong data: byte 0 of message 0",
		"fadd":    "wrong data: the count after 0 operations is 7",
		"swap":    "wrong data: the count after 0 operations is 7",
		"cswap":   "wrong data: the count after 0 operations is 7",
		"add_mr":  "the server failed: wrong data: the count after 5 operations is 12",
		"add_lat": "the server failed: wrong data: the count after",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client, _ := serveAltered(t, "-V -n 5 -t "+name, func(d *driver) {
				d.connection.(*uctRMA).region.Span().Bytes()[0] = 7
			})
			client.expectFailure(phrase)
		})
	}
}

// The server corrupts a put between its marker and the check.
func TestCorruptPutIsDetected(t *testing.T) {
	t.Parallel()
	client, _ := serveAltered(t, "-V -t put_lat -s 64 -n 5", func(d *driver) {
		obs := d.accept
		d.accept = func(slot, seq int) error {
			region := d.connection.(*uctRMA).region.Span().Bytes()
			for marker := &memory.AtomicWords(region[64:])[0]; marker.Load() == 0; {
				time.Sleep(time.Millisecond)
			}
			region[33]++
			return obs(slot, seq)
		}
	})
	client.expectFailure("the server failed: wrong data: byte 33 of message 0")
}

// Ten small sends complete at once, whether or not the server is receiving.
func TestClockRunsUntilTheReceiverHasTheData(t *testing.T) {
	for _, name := range []string{"tag_bw", "ucp_am_bw", "stream_bw", "am_bw"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client, err := serveAltered(t, "-w 0 -n 10 --json -t "+name, delayReceiver)
			if err != nil {
				t.Fatal(err)
			}
			if r := decode[result](t, client.expectSuccess()); r.Seconds < receiverDelay.Seconds()/4 {
				t.Errorf("the clock stopped after %v s", r.Seconds)
			}
		})
	}
}

// FuzzControl checks that whatever passes as a test is within the limits, and that errors are one line.
func FuzzControl(f *testing.F) {
	f.Add([]byte(`{"kind":"test","params":{"test":"am_bw","size":8,"iterations":1,"threads":1,"window":1,"header":8,"layout":"short"}}` + "\n"))
	f.Add([]byte(`{"kind":"test","params":{"test":"tag_lat","size":-8}}` + "\n" + `{"kind":"failed","reason":"\n"}`))
	f.Fuzz(func(t *testing.T, stream []byte) {
		c := &control{peer: "client", messages: make(chan controlMessage, len(stream))}
		if err := c.readLoop(t.Context(), bytes.NewReader(stream)); strings.Contains(err.Error(), "\n") {
			t.Errorf("the error has several lines: %q", err)
		}
		close(c.messages)
		for n := range c.messages {
			p := n.Params
			if _, err := p.check(); err == nil {
				within := p
				within.Size, within.Window = min(max(p.Size, 0), maxSize), min(max(p.Window, 1), maxWindow)
				if diff := cmp.Diff(within, p); diff != "" {
					t.Error(diff)
				}
			}
		}
	})
}
