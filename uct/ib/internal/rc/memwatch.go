package rc

import (
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/memwatch"
)

// WatchMemory lets a registration cache keep memory outside Go's heap.
func (*domain) WatchMemory() (memory.Watch, error) { return memwatch.Watcher{}.WatchMemory() }
