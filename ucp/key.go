package ucp

import (
	"github.com/gocx-project/gocx/ucp/internal/rma"
	"github.com/gocx-project/gocx/ucp/internal/wire"
)

// A Key is a remote key: it reaches a peer's [Region] through one endpoint. It is as safe for
// concurrent use as that endpoint's worker.
//
// Puts, gets and atomics go straight to the memory where a lane can do that, and
// otherwise by messages that the peer's worker serves: a default worker at any
// time, a single-owner worker inside its calls. They are not ordered against
// each other without [Endpoint.Fence] or a flush.
type Key struct {
	core     rma.Key // must be first; see toCorePieces
	endpoint *Endpoint
}

// Import opens a key that this endpoint's peer got from [Region.Key]. Close it when
// done. Closing the endpoint does that too, unless [Key.Bytes] has given out its memory.
// It does not keep packed.
func (ep *Endpoint) Import(packed []byte) (*Key, error) {
	parsed, err := wire.ParseRegionKey(packed)
	if err != nil {
		return nil, wrapError("import", ep, err)
	}
	ep.worker.sched.Lock()
	defer ep.worker.sched.Unlock()
	k := &Key{endpoint: ep}
	if err := ep.rma.Import(&k.core, parsed); err != nil {
		return nil, wrapError("import", ep, err)
	}
	return k, nil
}

// Len returns the region's length.
func (k *Key) Len() int { return k.core.Len() }

// Endpoint returns the endpoint that imported the key.
func (k *Key) Endpoint() *Endpoint { return k.endpoint }

// Bytes returns the peer's memory itself, for plain loads and stores, if the
// region is mapped into this process and allows both reading and writing; else nil.
// The slice is safe to touch until the key is closed, whatever happens to the
// peer; once the region is closed, it no longer means anything.
func (k *Key) Bytes() []byte {
	w := k.endpoint.worker
	w.sched.Lock()
	defer w.sched.Unlock()
	return k.core.ExportMapping()
}

// Close frees the key once its operations have completed; later ones fail with [ErrClosed]. Repeating it does nothing.
func (k *Key) Close() error {
	w := k.endpoint.worker
	w.sched.Lock()
	defer w.sched.Unlock()
	k.core.Close()
	return nil
}
