//go:build system

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp"
)

const (
	jobRanks = 8
	// Each rank has a slot in every buffer. The second straddles 2^31, and the last lies past 2^32.
	firstSlot, slotStride = 1<<31 - slotStride - 1000, 400 << 20
	sparseLength          = firstSlot + jobRanks*slotStride
)

// getPairMessage is where and what one rank sends to another.
func getPairMessage(from, to int) (size int, tag ucp.Tag) {
	sizes := []int{0, 1, 3000, 0, 70<<10 + 1, 8, 300<<10 - 1, 1<<20 + 7, 40 << 10}
	return sizes[(from*4+to)%len(sizes)], ucp.Tag(from*jobRanks + to)
}

func getSlotOffset(rank int) int { return firstSlot + rank*slotStride }

// mapSparse maps gigabytes, of which only the pages that are touched take memory.
func mapSparse() ([]byte, error) {
	return unix.Mmap(-1, 0, sparseLength, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
}

// checkPairMessages verifies what a rank has from every other, and the bytes beside it.
func checkPairMessages(in []byte, rank int) (err error) {
	for from := range jobRanks {
		size, tag := getPairMessage(from, rank)
		expected := make([]byte, size+2)
		if fill(expected[1:][:size], tag); !bytes.Equal(in[getSlotOffset(from)-1:][:len(expected)], expected) {
			err = errors.Join(err, fmt.Errorf("rank %d has wrong bytes from rank %d", rank, from))
		}
	}
	return err
}

var (
	connectToAll = defineVoidCommand(func(n *node, addresses [][]byte) (err error) {
		for i := 0; i < len(addresses) && err == nil; i++ {
			_, err = n.addEndpoint(n.worker.Connect(n.ctx, addresses[i]))
		}
		return err
	})
	allToAll = defineVoidCommand(func(n *node, rank int) error {
		out, outErr := mapSparse()
		in, inErr := mapSparse()
		if err := errors.Join(outErr, inErr); err != nil {
			return err
		}
		var sends, receives [jobRanks]ucp.Request
		for other, ep := range n.endpoints {
			size, tag := getPairMessage(rank, other)
			fill(out[getSlotOffset(other):][:size], tag)
			ep.StartSend(&sends[other], tag, ucp.Bytes(out).Slice(getSlotOffset(other), size))
			size, tag = getPairMessage(other, rank)
			ep.StartRecv(&receives[other], ucp.Match{Tag: tag}, ucp.Bytes(in).Slice(getSlotOffset(other), size))
		}
		for other := range jobRanks {
			_, sendErr := sends[other].Wait(n.ctx)
			_, receiveErr := receives[other].Wait(n.ctx)
			if err := errors.Join(sendErr, receiveErr); err != nil {
				return err
			}
		}
		return checkPairMessages(in, rank)
	})
	// allToAllByPuts puts the offsets on the wire. A last message says that a put has completed remotely.
	allToAllByPuts = defineVoidCommand(func(n *node, rank int) error {
		in, err := mapSparse()
		if err != nil {
			return err
		}
		if n.region, err = n.context.Register(ucp.Bytes(in), ucp.RegionConfig{Access: ucp.RemoteAll}); err != nil {
			return err
		}
		for _, ep := range n.endpoints {
			err = errors.Join(err, ep.Send(n.ctx, 1, n.region.Key()))
		}
		for other, ep := range n.endpoints {
			err = errors.Join(err, putPairMessage(n, ep, rank, other))
		}
		for _, ep := range n.endpoints {
			_, recvErr := ep.Recv(n.ctx, ucp.Match{Tag: 2}, nil)
			err = errors.Join(err, recvErr)
		}
		return errors.Join(err, checkPairMessages(in, rank))
	})
)

func putPairMessage(n *node, ep *ucp.Endpoint, from, to int) error {
	packed, _, err := n.worker.RecvNew(n.ctx, ep, ucp.Match{Tag: 1}, 1024)
	if err != nil {
		return err
	}
	key, err := ep.Import(packed)
	if err != nil {
		return err
	}
	size, tag := getPairMessage(from, to)
	sent, back := fill(make([]byte, size), tag), make([]byte, size)
	err = errors.Join(key.Put(n.ctx, getSlotOffset(from), sent), ep.Flush(n.ctx), key.Get(n.ctx, getSlotOffset(from), back), ep.Send(n.ctx, 2, nil))
	if err == nil && !bytes.Equal(sent, back) {
		return fmt.Errorf("rank %d read back other bytes than it put to rank %d", from, to)
	}
	return err
}

func TestSystemAllToAllOverTwoHostsWithUnevenPartsPastTwoGiB(t *testing.T) {
	c := newVethLink(t, ipv4, defaultWorker)
	var ranks [jobRanks]*peer
	var addresses [][]byte
	for i := range ranks {
		ranks[i] = start(t, []workerKind{singleOwner, defaultWorker}[i%2], inNamespaceOf(c.hosts[i/4]))
		addresses = append(addresses, workerAddress.run(ranks[i], none{}))
	}
	together := func(start func(p *peer, rank int) future[none]) {
		var futures []future[none]
		for i, p := range ranks {
			futures = append(futures, start(p, i))
		}
		for _, a := range futures {
			a.get()
		}
	}
	together(func(p *peer, _ int) future[none] { return connectToAll.start(p, addresses) })
	for i, p := range ranks {
		for j := range ranks {
			expected := tcp
			if i == j {
				expected = "self"
			} else if i/4 == j/4 {
				expected = cma
			}
			expected.requireOn(connectionEnd{p, j})
		}
	}
	together(allToAll.start)
	together(allToAllByPuts.start)
}
