package verbs

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

// extendedContext is the end of struct verbs_context, whose last field is the Context.
type extendedContext struct {
	allocParentDomain, deallocTD, allocTD Func
	_                                     [23]uintptr
}

func (c *Context) extended() *extendedContext {
	return (*extendedContext)(unsafe.Add(unsafe.Pointer(c), -int(unsafe.Sizeof(extendedContext{}))))
}

// threadDomain is struct ibv_td.
type threadDomain struct{ _ uintptr }

type parentDomainAttr struct {
	pd *PD
	td *threadDomain
	_  [4]uintptr
}

// A ThreadDomain is a view of a protection domain whose queues have one user at
// a time. On mlx5 they share a BlueFlame register that no other queue has.
type ThreadDomain struct {
	PD *PD
	td *threadDomain
}

// AllocThreadDomain returns a new thread domain, in which pd's keys are valid.
func (pd *PD) AllocThreadDomain() (*ThreadDomain, error) {
	context, ops := pd.Context, pd.Context.extended()
	if ops.allocTD == 0 || ops.allocParentDomain == 0 {
		return nil, unix.EOPNOTSUPP
	}
	var options uint32
	td, err := Object[threadDomain](ops.allocTD, uintptr(unsafe.Pointer(context)), uintptr(unsafe.Pointer(&options)))
	if err != nil {
		return nil, err
	}
	attr := parentDomainAttr{pd: pd, td: td}
	view, err := Object[PD](ops.allocParentDomain, uintptr(unsafe.Pointer(context)), uintptr(unsafe.Pointer(&attr)))
	if err != nil {
		return nil, errors.Join(err, Status(ops.deallocTD, uintptr(unsafe.Pointer(td))))
	}
	return &ThreadDomain{PD: view, td: td}, nil
}

// Close frees the domain, after its queues.
func (d *ThreadDomain) Close() error {
	deallocTD := d.PD.Context.extended().deallocTD
	return errors.Join(d.PD.Close(), Status(deallocTD, uintptr(unsafe.Pointer(d.td))))
}
