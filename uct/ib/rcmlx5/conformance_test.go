//go:build mlx5 || rdma

package rcmlx5

import (
	"testing"

	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ib/rcverbs"
	"github.com/gocx-project/gocx/uct/ucttest"
)

// mixed opens its two components in turn, so that the two ends of each pair differ.
type mixed struct {
	components [2]uct.Component
	opened     int
}

func (*mixed) Name() string { return "mixed" }

func (m *mixed) Open(config uct.Config) ([]uct.Domain, error) {
	m.opened++
	return m.components[m.opened%2].Open(config)
}

func TestConformance(t *testing.T) {
	direct, plain := Component{}, rcverbs.Component{}
	t.Run("rc_mlx5", func(t *testing.T) { ucttest.Run(t, direct) })
	t.Run("rc_verbs", func(t *testing.T) { ucttest.Run(t, plain) })
	t.Run("Mixed", func(t *testing.T) { ucttest.Run(t, &mixed{components: [2]uct.Component{direct, plain}}) })
	t.Run("MixedOtherWay", func(t *testing.T) { ucttest.Run(t, &mixed{components: [2]uct.Component{plain, direct}}) })
}
