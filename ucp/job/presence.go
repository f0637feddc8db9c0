package job

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/config"
)

// A presenceCheck finds the ranks on this host that have not joined. PMI's barrier does not report
// them, and no rank can read another's values before it. So each rank binds an abstract socket that
// the others on its host can probe.
type presenceCheck struct {
	store  string
	absent []int // on this host, and not yet seen
	unseen int   // on other hosts
}

const presenceCheckInterval = 250 * time.Millisecond

// awaitAll is PMI's barrier, with a [MissingError] if ctx ends.
func (c *pmiClient) awaitAll(ctx context.Context, p launchInfo) error {
	mapping, err := c.get(ctx, "PMI_process_mapping")
	if err != nil && !errors.Is(err, ucp.ErrUnsupported) {
		return err
	}
	r := presenceCheck{store: c.store, absent: localRanks(mapping, p.rank, p.size)}
	r.unseen = p.size - 1 - len(r.absent)
	// Only an error's wording depends on the socket.
	if presence, err := net.ListenPacket("unixgram", r.socketName(p.rank)); err == nil {
		defer func() { _ = presence.Close() }()
	}

	passed := make(chan error, 1)
	go func() { passed <- c.barrier(ctx) }()
	for {
		select {
		case <-time.After(presenceCheckInterval): // a rank that times out first closes its socket
			r.probe()
		case err := <-passed:
			if errors.Is(err, ucp.ErrCanceled) {
				r.probe()
				if len(r.absent)+r.unseen > 0 {
					err = &MissingError{Ranks: r.absent, Unseen: r.unseen, cause: canceledError(ctx)}
				}
			}
			return err
		}
	}
}

func (r *presenceCheck) socketName(rank int) string {
	return fmt.Sprintf("@gocx-job-%d-%.8x-%d", os.Getuid(), sha256.Sum256([]byte(r.store)), rank)
}

func (r *presenceCheck) probe() {
	r.absent = slices.DeleteFunc(r.absent, func(rank int) bool {
		conn, err := net.Dial("unixgram", r.socketName(rank))
		return err == nil && conn.Close() == nil
	})
}

// localRanks returns the other ranks on rank's host, or none if mapping is not understood.
// In "(vector,(0,2,4),(2,1,3))" each block is a first host, a number of hosts and
// the ranks on each. The blocks repeat until every rank has a host.
func localRanks(mapping string, rank, size int) (others []int) {
	fields := strings.FieldsFunc(mapping, func(r rune) bool { return strings.ContainsRune("(), ", r) })
	if len(fields) < 4 || len(fields)%3 != 1 || fields[0] != "vector" {
		return nil
	}
	var hosts []int // by rank, for one pass over the blocks
	for block := range slices.Chunk(fields[1:], 3) {
		first, err1 := config.ParseCount(block[0], 0, MaxSize)
		count, err2 := config.ParseCount(block[1], 1, MaxSize)
		each, err3 := config.ParseCount(block[2], 1, MaxSize)
		if errors.Join(err1, err2, err3) != nil {
			return nil
		}
		for i := 0; i < count*each && len(hosts) < size; i++ {
			hosts = append(hosts, first+i/each)
		}
	}
	for other := range size {
		if other != rank && hosts[other%len(hosts)] == hosts[rank%len(hosts)] {
			others = append(others, other)
		}
	}
	return others
}
