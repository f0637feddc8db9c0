// Kvcache moves a pool of blocks between two processes, as an inference server
// moves a KV cache from prefill to decode: one batch of gets or puts, and then a
// notice. It starts the second process itself, and checks every byte of every move.
//
//	go run ./examples/kvcache                    10,000 blocks of 45 KiB
//	go run ./examples/kvcache --blocks 100000    needs 9.2 GB of memory
//	go run ./examples/kvcache --memory cuda      both pools on the first GPU
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/exec"

	"github.com/spf13/pflag"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/cuda/cudacopy"
	"github.com/gocx-project/gocx/uct/cuda/cudaipc"
)

var (
	blocks     = pflag.Int("blocks", 10_000, "blocks in each process's pool")
	blockSize  = pflag.Int("block-size", 45<<10, "bytes in a block, a multiple of 8")
	rounds     = pflag.Int("rounds", 3, "how often to get the blocks and put them back")
	register   = pflag.Bool("register", false, "register the program's own memory, rather than have gocx allocate the pools")
	memoryName = pflag.String("memory", "host", "the pools' memory `type`: host, pinned, cuda or cuda-managed")
	owner      = pflag.String("owner-for", "", "be the second process, for the first at this address")
)

const (
	keyTag   ucp.Tag = iota // the owner's pool
	ackTag                  // the owner has handled a notice
	readyTag                // and has checked what was put
)

// moved is the notice that follows each batch.
const moved ucp.HandlerID = 1

func main() {
	pflag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	if pflag.NArg() > 0 || min(*blocks, *blockSize, *rounds) < 1 || *blockSize%8 != 0 {
		return errors.New("--blocks, --rounds and --block-size must be positive, the last a multiple of 8, and there are no other arguments")
	}
	if err := checkCapacity(); err != nil {
		return err
	}
	var config ucp.Config
	if selectMemoryType() != memory.Host {
		if *register {
			return errors.New("--register needs --memory host: a Go program has no device memory of its own")
		}
		// The GPU transports are opt-in.
		config.Components = []uct.Component{cudacopy.Component{}, cudaipc.Component{}}
	}
	c, err := ucp.Open(config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	w, err := c.NewWorker(ucp.WorkerConfig{})
	if err != nil {
		return err
	}
	if *owner != "" {
		return runOwner(ctx, c, w)
	}

	l, err := w.Listen("127.0.0.1:0")
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	second := exec.CommandContext(ctx, "/proc/self/exe", append([]string{"--owner-for", l.Addr().String()}, os.Args[1:]...)...)
	second.Stderr = os.Stderr
	exited := make(chan error, 1)
	go func() {
		err := second.Run()
		exited <- err
		if err != nil {
			stop()
		}
	}()
	ep, err := l.Accept(ctx)
	if err == nil {
		err = runInitiator(ctx, c, ep)
	}
	if err != nil {
		stop()
	}
	return errors.Join(err, <-exited)
}
