package tcp_test

import (
	"testing"

	"github.com/gocx-project/gocx/uct/tcp"
	"github.com/gocx-project/gocx/uct/ucttest"
)

func TestConformance(t *testing.T) {
	ucttest.Run(t, tcp.Component{}, ucttest.IPv4, ucttest.IPv6, ucttest.Unix, ucttest.TLS)
}
