package ucp

import (
	"unsafe"

	"github.com/gocx-project/gocx/ucp/internal/am"
	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/rma"
)

// Public types are declared in this package so that their documentation shows their fields.
// Those that cross into an internal package on a fast path have a layout-compatible
// type there, and the functions below convert between the two without a copy. TestConvertedTypesHaveOneLayout checks each pair.

// toEndpoint returns the endpoint whose first field is conn, or nil for nil.
func toEndpoint(conn *lane.Conn) *Endpoint { return (*Endpoint)(unsafe.Pointer(conn)) }

// toConn undoes toEndpoint.
func toConn(ep *Endpoint) *lane.Conn { return (*lane.Conn)(unsafe.Pointer(ep)) }

func toInfo(info request.Info) Info { return Info{Tag(info.Tag), info.Length, toEndpoint(info.Conn)} }

func toMessage(m *am.Message) *Message { return (*Message)(unsafe.Pointer(m)) }

func (m *Message) toCore() *am.Message { return (*am.Message)(unsafe.Pointer(m)) }

func toCorePieces(pieces []Piece) []rma.Piece {
	return unsafe.Slice((*rma.Piece)(unsafe.Pointer(unsafe.SliceData(pieces))), len(pieces))
}
