//go:build cuda

package cudaipc_test

import (
	"testing"

	"github.com/gocx-project/gocx/uct/cuda/cudacopy"
	"github.com/gocx-project/gocx/uct/cuda/cudaipc"
	"github.com/gocx-project/gocx/uct/cuda/cudatest"
	"github.com/gocx-project/gocx/uct/ucttest"
)

func TestConformance(t *testing.T) {
	cudatest.Watch(t)
	ucttest.RunOnDevice(t, cudaipc.Component{}, cudacopy.Component{}, ucttest.IPv4, ucttest.Unix)
}
