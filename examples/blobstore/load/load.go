// Package load generates load on a blob store from client processes, and verifies every byte that
// they receive. It is independent of gocx, so that it can also drive another store.
package load

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/pflag"
)

// A Store is the server and the client of one blob store implementation.
type Store struct {
	// Serve serves until ctx ends. It calls listening once, when clients can dial.
	Serve func(ctx context.Context, blobs Blobs, listening func(address string)) error
	Dial  func(ctx context.Context, address string) (Client, error)
}

// A Client is one connection, which many goroutines use at once. Its String names the transport.
type Client interface {
	// Get fills into, which is as long as the blob.
	Get(ctx context.Context, blob uint32, into []byte) error
	io.Closer
	fmt.Stringer
}

// A Result aggregates the measurements of all clients.
type Result struct {
	Transport            string
	CallsPerSecond       float64
	Median, P99, Slowest time.Duration // of a small call
	ShardsPerSecond      float64
	MedianShardPull      time.Duration
}

type options struct {
	clients, callers int
	time, pullEvery  time.Duration
	shardMiB         int
	json             bool
	server           string // set in a client process, as is index
	index            int
}

// Main is the whole program: the server, which starts the program again for each client.
func Main(store Store) {
	var o options
	pflag.IntVar(&o.clients, "clients", 16, "client processes, up to 256")
	pflag.IntVar(&o.callers, "callers", 64, "goroutines that make small calls in each, up to 4096")
	pflag.DurationVar(&o.time, "time", 4*time.Second, "how long they call")
	pflag.DurationVar(&o.pullEvery, "pull-every", 2*time.Second, "how often each client starts to pull a shard; 0 for one after the other")
	pflag.IntVar(&o.shardMiB, "shard", 64, "a shard's length in MiB, up to 1024")
	pflag.BoolVar(&o.json, "json", false, "print the result as JSON, with times in nanoseconds")
	pflag.StringVar(&o.server, "client-of", "", "be a client process of the server at this address")
	pflag.IntVar(&o.index, "index", 0, "that client's number")
	pflag.Parse()
	run := o.runServer
	if o.server != "" {
		run = o.runClient
	}
	if pflag.NArg() > 0 || min(o.clients, o.callers, o.shardMiB) < 1 || o.clients > 256 || o.callers > 4096 || o.shardMiB > 1024 || o.time <= 0 || o.pullEvery < 0 {
		log.Fatal("--clients must be 1 to 256, --callers 1 to 4096, --shard 1 to 1024, --time positive and --pull-every not negative, and there are no other arguments")
	}
	if err := run(context.Background(), store); err != nil {
		log.Fatal(err)
	}
}

func (o options) blobs() Blobs { return Blobs{o.shardMiB << 20} }

func (o options) runServer(ctx context.Context, store Store) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var result Result
	driven := make(chan error, 1)
	err := store.Serve(ctx, o.blobs(), func(address string) {
		go func() {
			var err error
			result, err = o.drive(ctx, address)
			driven <- err
			stop()
		}()
	})
	if err == nil {
		err = <-driven
	}
	if err != nil {
		return err
	}
	if o.json {
		return json.NewEncoder(os.Stdout).Encode(result)
	}
	_, err = fmt.Printf("%d clients of %d callers over %s\n%.0f calls/s, median %.1f µs, 99th percentile %v, slowest %v\n%.1f shards/s, median %v\n",
		o.clients, o.callers, result.Transport, result.CallsPerSecond, result.Median.Seconds()*1e6, result.P99.Round(time.Microsecond),
		result.Slowest.Round(time.Microsecond), result.ShardsPerSecond, result.MedianShardPull.Round(time.Microsecond))
	return err
}

// A process is the server's handle of a client. The client reports that it is
// ready, receives the start time, and reports its counters.
type process struct {
	*exec.Cmd
	orders  *json.Encoder
	reports *json.Decoder
}

func (o options) start(ctx context.Context, address string, index int) (process, error) {
	cmd := exec.CommandContext(ctx, "/proc/self/exe", append([]string{"--client-of", address, "--index", strconv.Itoa(index)}, os.Args[1:]...)...)
	cmd.Stderr = os.Stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return process{}, err
	}
	return process{cmd, json.NewEncoder(in), json.NewDecoder(out)}, cmd.Start()
}

func (o options) drive(ctx context.Context, address string) (result Result, err error) {
	clients := make([]process, o.clients)
	each := func(what string, step func(i int, p process) error) {
		for i := 0; i < len(clients) && err == nil; i++ {
			if err = step(i, clients[i]); err != nil {
				err = fmt.Errorf("client %d did not %s: %w", i, what, err)
			}
		}
	}
	each("start", func(i int, _ process) (err error) { clients[i], err = o.start(ctx, address, i); return err })
	each("connect", func(_ int, p process) error { return p.reports.Decode(&result.Transport) })
	begin := time.Now()
	each("take its order", func(_ int, p process) error { return p.orders.Encode(begin) })
	var all tally
	each("finish", func(_ int, p process) error {
		var t tally
		err := p.reports.Decode(&t)
		all.add(t)
		return errors.Join(err, p.Wait())
	})
	if err != nil {
		return result, err
	}
	result.CallsPerSecond = float64(all.Calls) / all.CallsEnd.Seconds()
	result.Median, result.P99, result.Slowest = quantile(all.Samples, 0.5), quantile(all.Samples, 0.99), all.Slowest
	result.ShardsPerSecond, result.MedianShardPull = float64(len(all.Pulls))/max(all.PullsEnd, o.time).Seconds(), quantile(all.Pulls, 0.5)
	return result, nil
}

func quantile(times []time.Duration, share float64) time.Duration {
	slices.Sort(times)
	return times[int(share*float64(len(times)))]
}
