package rma

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucs/status"
)

// A Registry is the regions of a context that peers can name by their tokens. It is safe for concurrent use, and its zero value is empty.
type Registry struct {
	mu      sync.RWMutex
	byToken map[uint64]*datatype.RegionView
	closed  bool
}

// ErrContextClosed is the error of a call on a closed context.
var ErrContextClosed = fmt.Errorf("context %w", status.ErrClosed)

// Add closes the region and fails if the registry is closed.
func (r *Registry) Add(view *datatype.RegionView) error {
	r.mu.Lock()
	closed := r.closed
	if !closed {
		if r.byToken == nil {
			r.byToken = map[uint64]*datatype.RegionView{}
		}
		r.byToken[view.Region.Token()] = view
	}
	r.mu.Unlock()
	if closed {
		return errors.Join(ErrContextClosed, view.Region.Close())
	}
	return nil
}

// Remove undoes Add. Repeating it does nothing.
func (r *Registry) Remove(view *datatype.RegionView) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.byToken, view.Region.Token())
}

func (r *Registry) find(token uint64) *datatype.RegionView {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.byToken[token]
}

// Close refuses further regions, and returns those that are open.
func (r *Registry) Close() []*datatype.RegionView {
	r.mu.Lock()
	defer r.mu.Unlock()
	open := slices.Collect(maps.Values(r.byToken))
	r.byToken, r.closed = nil, true
	return open
}
