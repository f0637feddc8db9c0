//go:build rdma

package rcverbs

import (
	"testing"
	"time"

	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ucttest"
)

// adjusted is the component with other settings than the suite's.
type adjusted struct {
	Component
	config uct.Config
}

func (a adjusted) Open(uct.Config) ([]uct.Domain, error) { return a.Component.Open(a.config) }

// A short keepalive time shortens the checks in which the adapter falls silent.
func TestConformance(t *testing.T) {
	ucttest.Run(t, adjusted{config: uct.Config{Keepalive: time.Second}})
}

func TestConformanceWithoutDirectAccess(t *testing.T) {
	ucttest.Run(t, adjusted{config: uct.Config{NoDirect: true}}, ucttest.Unix)
}
