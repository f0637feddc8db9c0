package shm_test

import (
	"testing"

	"github.com/gocx-project/gocx/uct/shm"
	"github.com/gocx-project/gocx/uct/ucttest"
)

func TestConformance(t *testing.T) {
	ucttest.Run(t, shm.Component{}, ucttest.IPv4, ucttest.IPv6, ucttest.Unix)
}
