package self_test

import (
	"testing"

	"github.com/gocx-project/gocx/uct/self"
	"github.com/gocx-project/gocx/uct/ucttest"
)

func TestConformance(t *testing.T) {
	ucttest.Run(t, self.Component{})
}
