// Package rcmlx5 is the RDMA transport for adapters that the mlx5 driver serves:
// ConnectX-4 and later, and BlueField. It sets queues up through libibverbs and
// libmlx5, which it loads at run time, so a program that imports it is linked
// dynamically. After that it writes work entries, rings doorbells and reads
// completions itself, with no foreign call.
//
// All else is as in package rcverbs, and the two talk to each other.
package rcmlx5

import (
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ib"
	"github.com/gocx-project/gocx/uct/ib/internal/rc"
)

// Component is the transport "rc_mlx5".
type Component struct {
	// Exporter, if set, lets the transport register device memory.
	Exporter ib.Exporter
}

// Name returns "rc_mlx5".
func (Component) Name() string { return "rc_mlx5" }

// Open returns a domain for each active port of an mlx5 device.
func (c Component) Open(config uct.Config) ([]uct.Domain, error) {
	return rc.Open(config, driver{}, c.Exporter)
}
