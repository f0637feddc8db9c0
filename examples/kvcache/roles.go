package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/gocx-project/gocx/ucp"
)

// runOwner sends the key of its pool, and then acts only on notices.
func runOwner(ctx context.Context, c *ucp.Context, w *ucp.Worker) error {
	var notices atomic.Int64
	w.SetHandler(moved, func(*ucp.Message) { notices.Add(1) })
	ep, err := w.Dial(ctx, *owner)
	if err != nil {
		return err
	}
	p, err := newPool(ctx, c, w)
	if err != nil {
		return err
	}
	if err := ep.Send(ctx, keyTag, p.Key()); err != nil {
		return err
	}
	for step := range 2 * *rounds {
		if err := w.WaitUntil(ctx, func() bool { return notices.Load() > int64(step) || ep.Err() != nil }); err != nil {
			return err
		}
		if err := ep.Send(ctx, ackTag, nil); err != nil {
			return err
		}
		if wasPut := step%2 == 1; wasPut {
			if err := p.checkAndAdvance(ctx, step, inOrder); err != nil {
				return err
			}
			if err := ep.Send(ctx, readyTag, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

// runInitiator gets all of the owner's blocks and puts them back, in each round.
func runInitiator(ctx context.Context, c *ucp.Context, ep *ucp.Endpoint) error {
	p, err := newPool(ctx, c, ep.Worker())
	if err != nil {
		return err
	}
	packed, _, err := ep.Worker().RecvNew(ctx, ep, ucp.Match{Tag: keyTag}, 4096)
	if err != nil {
		return err
	}
	key, err := ep.Import(packed)
	if err != nil {
		return err
	}
	// As in a paged cache, adjacent local blocks are scattered in the owner's pool.
	table := rand.Perm(*blocks)
	pieces := make([]ucp.Piece, *blocks)
	for slot, block := range table {
		pieces[slot] = ucp.Piece{Local: p.Slice(slot**blockSize, *blockSize), Key: key, Offset: block * *blockSize}
	}
	timeBatch := func(name string, batch func(context.Context, []ucp.Piece, *ucp.Notice) error) error {
		start := time.Now()
		if err := batch(ctx, pieces, &ucp.Notice{ID: moved}); err != nil {
			return err
		}
		if _, err := ep.Recv(ctx, ucp.Match{Tag: ackTag}, nil); err != nil {
			return err
		}
		_, err := fmt.Printf("%s %.2f GB/s\n", name, float64(p.Len())/float64(time.Since(start)))
		return err
	}
	for round := range *rounds {
		if err := timeBatch("get", ep.GetBatch); err != nil {
			return err
		}
		if err := p.checkAndAdvance(ctx, 2*round, func(slot int) int { return table[slot] }); err != nil {
			return err
		}
		if err := timeBatch("put", ep.PutBatch); err != nil {
			return err
		}
		if _, err := ep.Recv(ctx, ucp.Match{Tag: readyTag}, nil); err != nil {
			return err
		}
	}
	_, err = fmt.Printf("checked %d moves of %d blocks over %s\n", 2**rounds, *blocks, ep.Transports()[0])
	return err
}
