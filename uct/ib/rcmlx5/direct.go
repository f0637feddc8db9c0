package rcmlx5

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
)

// This file binds libmlx5's "direct verbs", which tell where a queue's memory is.
// Its structs have the layout of those in <infiniband/mlx5dv.h>.

var lib struct{ isSupported, initObject verbs.Func }

var load = sync.OnceValue(func() error {
	return verbs.Bind("libmlx5.so.1", map[string]*verbs.Func{
		"mlx5dv_is_supported": &lib.isSupported,
		"mlx5dv_init_obj":     &lib.initObject,
	})
})

// directQP is struct mlx5dv_qp.
type directQP struct {
	records      *[2]uint32
	ring         *block
	blocks, _    uint32
	_            [2]uint64
	register     unsafe.Pointer
	registerSize uint32 // of each of its two buffers, or 0 without BlueFlame
	_            [5]uint64
}

// directCQ is struct mlx5dv_cq.
type directCQ struct {
	ring        unsafe.Pointer
	records     *[2]uint32
	count, size uint32
	page        unsafe.Pointer
	number      uint32
	_           uint64
}

// directSRQ is struct mlx5dv_srq.
type directSRQ struct {
	ring               unsafe.Pointer
	record             *uint32
	stride, head, tail uint32
	_                  [2]uint64
}

// directObjects is struct mlx5dv_obj.
type directObjects struct {
	qp     *verbs.QP
	qpOut  *directQP
	cq     *verbs.CQ
	cqOut  *directCQ
	srq    *verbs.SRQ
	srqOut *directSRQ
	_      [8]uintptr
}

// The values of enum mlx5dv_obj_type.
const (
	objectQP = 1 << iota
	objectCQ
	objectSRQ
)

func (o *directObjects) describe(which uintptr) error {
	if err := verbs.Status(lib.initObject, uintptr(unsafe.Pointer(o)), which); err != nil {
		return fmt.Errorf("%w: libmlx5 does not give out a queue's memory: %w", status.ErrUnsupported, err)
	}
	return nil
}

func isMLX5(device *verbs.Device) bool {
	result, _ := lib.isSupported.Call(uintptr(unsafe.Pointer(device)))
	return uint8(result) != 0 // a C bool sets one byte
}
