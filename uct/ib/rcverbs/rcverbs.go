// Package rcverbs is the RDMA transport for any InfiniBand or RoCE adapter. It
// works through libibverbs, which it loads at run time, so a program that
// imports it is linked dynamically.
package rcverbs

import (
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ib"
	"github.com/gocx-project/gocx/uct/ib/internal/rc"
)

// Component is the transport "rc_verbs".
type Component struct {
	// Exporter, if set, lets the transport register device memory.
	Exporter ib.Exporter
}

// Name returns "rc_verbs".
func (Component) Name() string { return "rc_verbs" }

// Open returns a domain for each active port.
func (c Component) Open(config uct.Config) ([]uct.Domain, error) {
	return rc.Open(config, rc.Verbs{}, c.Exporter)
}
