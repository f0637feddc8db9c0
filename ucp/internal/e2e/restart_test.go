package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/gocx-project/gocx/ucp"
)

// stopLoad ends the goroutines of startUsers, and returns what went wrong in them.
var stopLoad func() error

var (
	// startLoad has a goroutine repeat each kind of operation on the node's present key, whatever the outcome.
	startLoad = defineVoidCommand(func(n *node, _ none) error {
		key, ep, ctx := n.key, n.key.Endpoint(), context.Background()
		data := fill(make([]byte, 40<<10), 1)
		uses := []func() error{
			func() error { return errors.Join(key.Put(ctx, 8, data), ep.Flush(ctx)) },
			func() error { return key.Get(ctx, 8, make([]byte, len(data))) },
			func() error { return ep.Send(ctx, 0, data[:8]) },
			func() error {
				_, err := key.Fetch(ctx, 0, ucp.Atomic{Op: ucp.Add, Width: 8, Operand: 1})
				return err
			},
		}
		running, stop := context.WithCancel(ctx)
		var users sync.WaitGroup
		outcomes := make([]error, len(uses))
		for i, use := range uses {
			users.Go(func() {
				for ; running.Err() == nil; time.Sleep(time.Millisecond) {
					_ = use() // only the last must fail
				}
				if err := use(); !errors.Is(err, ucp.ErrPeerLost) {
					outcomes[i] = errors.Join(fmt.Errorf("operation %d did not find its peer lost", i), err)
				}
			})
		}
		stopLoad = func() error {
			stop()
			users.Wait()
			return errors.Join(outcomes...)
		}
		return nil
	})
	endLoad     = defineVoidCommand(func(*node, none) error { return stopLoad() })
	isUntouched = defineCommand(func(n *node, _ none) (bool, error) {
		return bytes.Count(n.region.Bytes(), []byte{0}) == n.region.Len(), nil
	})
)

func TestOldEndpointsAndKeysCannotAccessARestartedPeer(t *testing.T) {
	eachLaneAndOrigin(t, func(t *testing.T, l lane, o memoryOrigin) {
		user, old, restarted := l.start(t, defaultWorker), l.start(t, defaultWorker), l.start(t, defaultWorker)
		address := listenAtALowPort(old)
		before, _ := l.join(user, old)
		oldKey := exportRegion.run(old, o)
		importKey.run(user, keyArgs{before.id, oldKey})
		startLoad.run(user, none{})
		exportRegion.run(restarted, o)
		old.kill()
		after, back := joinAt(address, user, restarted)
		if err := importKey.tryRun(user, keyArgs{after.id, oldKey}); err != nil {
			requireErrorIs(t, "importing the old key", err, ucp.ErrAccess)
		} else {
			requireErrorIs(t, "a put with the old key", putAndFlush.tryRun(user, rmaArgs{Size: regionData}), ucp.ErrAccess)
			requireErrorIs(t, "a get with the old key", getAndVerify.tryRun(user, rmaArgs{Size: regionData}), ucp.ErrAccess)
		}
		exchangeMessages(after, back)
		requireErrorIs(t, "a receive", before.startReceive(unsentTag, 8).wait(), ucp.ErrPeerLost)
		endLoad.run(user, none{})
		requireEqual(t, "the new peer's memory is untouched", true, isUntouched.run(restarted, none{}))
	})
}

// listenAtALowPort takes a port that the kernel gives to nobody by itself, so that it is still free after a restart.
func listenAtALowPort(p *peer) (address string) {
	waitUntil(p.t, func() (err error) {
		address, err = listen.start(p, fmt.Sprint("127.0.0.1:", 10_000+rand.IntN(20_000))).wait()
		return err
	})
	return address
}
