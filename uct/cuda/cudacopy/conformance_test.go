//go:build cuda

package cudacopy_test

import (
	"testing"

	"github.com/gocx-project/gocx/uct/cuda/cudacopy"
	"github.com/gocx-project/gocx/uct/cuda/cudatest"
	"github.com/gocx-project/gocx/uct/ucttest"
)

func TestConformance(t *testing.T) {
	cudatest.Watch(t)
	ucttest.RunOnDevice(t, cudacopy.Component{}, cudacopy.Component{})
}
