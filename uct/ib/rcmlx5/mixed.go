//go:build mlx5

package rcmlx5

import (
	"sync/atomic"

	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ib/internal/rc"
)

// Mixed exists only in tests with the tag mlx5. Its interfaces take rc_mlx5's
// data path and rc_verbs' in turn, so that two workers of one context have one each.
type Mixed struct{}

// Name returns "rc_mixed".
func (Mixed) Name() string { return "rc_mixed" }

// Open returns a domain for each active port of an mlx5 device.
func (Mixed) Open(config uct.Config) ([]uct.Domain, error) {
	return rc.Open(config, new(alternating), nil)
}

type alternating struct {
	driver
	interfaces atomic.Uint32
}

func (a *alternating) Open(setup *rc.Setup) (rc.Queues, error) {
	// A self-test's queues have no channel.
	if setup.Channel != nil && a.interfaces.Add(1)%2 == 0 {
		return rc.Verbs{}.Open(setup)
	}
	return a.driver.Open(setup)
}
