// Package all lists every transport, for tools and for programs that expected them all:
//
//	ucp.Open(ucp.Config{Components: all.Components()})
package all

import (
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/cma"
	"github.com/gocx-project/gocx/uct/cuda/cudacopy"
	"github.com/gocx-project/gocx/uct/cuda/cudaipc"
	"github.com/gocx-project/gocx/uct/cuda/gdrcopy"
	"github.com/gocx-project/gocx/uct/ib/rcmlx5"
	"github.com/gocx-project/gocx/uct/ib/rcverbs"
	"github.com/gocx-project/gocx/uct/self"
	"github.com/gocx-project/gocx/uct/shm"
	"github.com/gocx-project/gocx/uct/tcp"
)

// Components returns every component, in a new slice.
func Components() []uct.Component {
	return []uct.Component{
		self.Component{}, shm.Component{}, cma.Component{}, tcp.Component{},
		rcverbs.Component{Exporter: cudacopy.Exporter{}}, rcmlx5.Component{Exporter: cudacopy.Exporter{}},
		cudacopy.Component{}, cudaipc.Component{}, gdrcopy.Component{},
	}
}
