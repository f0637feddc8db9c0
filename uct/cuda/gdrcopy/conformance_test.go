//go:build cuda

package gdrcopy_test

import (
	"testing"

	"github.com/gocx-project/gocx/uct/cuda/cudacopy"
	"github.com/gocx-project/gocx/uct/cuda/cudatest"
	"github.com/gocx-project/gocx/uct/cuda/gdrcopy"
	"github.com/gocx-project/gocx/uct/ucttest"
)

func TestFakeDriverConformance(t *testing.T) {
	cudatest.Watch(t)
	ucttest.RunOnDevice(t, gdrcopy.Component{}, cudacopy.Component{})
}
