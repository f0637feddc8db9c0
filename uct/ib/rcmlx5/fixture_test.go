//go:build mlx5

package rcmlx5

import (
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct/ib/internal/rc"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
)

// Tests with this tag run under testdata/softnic: see make test-mlx5.

const (
	depth      = 64
	slotSize   = 256
	dataSize   = depth * slotSize
	fullAccess = verbs.LocalWrite | verbs.RemoteRead | verbs.RemoteWrite | verbs.RemoteAtomic
)

// A device is an open device with registered memory: receive slots, then local data, then a target.
type device struct {
	t       testing.TB
	context *verbs.Context
	pd      *verbs.PD
	mr      *verbs.MR
	lid     uint16
	memory  []byte
}

func closeLater(t testing.TB, c interface{ Close() error }) { t.Cleanup(func() { must(t, c.Close()) }) }

func openDevice(t testing.TB) *device {
	must(t, verbs.Load())
	d := &device{t: t}
	var err error
	must(t, verbs.EachDevice(func(found *verbs.Device) {
		if found.Name() == "mlx5_0" {
			d.context, err = found.Open()
		}
	}))
	if d.context == nil {
		t.Fatalf("mlx5_0 did not open: %v", err)
	}
	closeLater(t, d.context)
	must(t, driver{}.Supports(d.context))
	attr, err := d.context.QueryPort(1)
	must(t, err)
	d.lid = attr.LID
	d.pd, err = d.context.AllocPD()
	must(t, err)
	closeLater(t, d.pd)
	d.memory, err = unix.Mmap(-1, 0, depth*slotSize+2*dataSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	must(t, err)
	t.Cleanup(func() { must(t, unix.Munmap(d.memory)) })
	d.mr = d.register(d.pd, fullAccess)
	return d
}

func (d *device) register(pd *verbs.PD, access verbs.Access) *verbs.MR {
	mr, err := pd.Register(d.address(0), len(d.memory), d.address(0), access)
	must(d.t, err)
	closeLater(d.t, mr)
	return mr
}

func (d *device) address(offset int) uint64 {
	return memory.HostSpan(d.memory).Address() + uint64(offset)
}

func (d *device) local(offset, length int) rc.Buffer {
	return rc.Buffer{Address: d.address(depth*slotSize + offset), Length: uint32(length), LKey: d.mr.LKey}
}

func (d *device) target(offset int) rc.Target {
	return rc.Target{Address: d.address(depth*slotSize + dataSize + offset), RKey: d.mr.RKey}
}

// A port is a driver's queues, and one queue pair on them.
type port struct {
	rc.Queues
	rc.Sender
	t       testing.TB
	channel *verbs.Channel
	// Where libmlx5 says that the rings are.
	qp  directQP
	cq  directCQ
	srq directSRQ
}

// open returns a port that is its own peer.
func (d *device) open(driver rc.Driver, completions int) *port {
	l := d.create(driver, completions)
	d.connect(l, l)
	return l
}

func (d *device) connect(l, peer *port) {
	must(d.t, l.QP().Connect(&verbs.Connection{
		Address: verbs.Address{LID: d.lid, Port: 1}, MTU: verbs.MTU4096, Access: fullAccess, Peer: peer.QP().Number,
		InitiatorReads: 1, ResponderReads: 1, Timeout: 10,
	}))
}

// create posts every receive slot.
func (d *device) create(driver rc.Driver, completions int) *port {
	t := d.t
	l := &port{t: t}
	var err error
	l.channel, err = d.context.CreateChannel()
	must(t, err)
	closeLater(t, l.channel)
	must(t, unix.SetNonblock(int(l.channel.FD), true))
	l.Queues, err = driver.Open(&rc.Setup{
		Context: d.context, PD: d.pd, Channel: l.channel, Completions: completions, Depth: depth,
		Buffers: d.memory, Receives: depth, SlotSize: slotSize, LKey: d.mr.LKey,
	})
	must(t, err)
	closeLater(t, l.Queues)
	l.Sender, err = l.NewSender()
	must(t, err)
	closeLater(t, l.Sender)
	for slot := range uint16(depth) {
		must(t, l.Receive([]uint16{slot}))
	}

	links := (*struct {
		_   [4]uintptr
		cq  *verbs.CQ
		srq *verbs.SRQ
	})(unsafe.Pointer(l.QP())) // struct ibv_qp
	objects := directObjects{qp: l.QP(), qpOut: &l.qp, cq: links.cq, cqOut: &l.cq, srq: links.srq, srqOut: &l.srq}
	must(t, objects.describe(objectQP|objectCQ|objectSRQ))
	return l
}

// drain returns the completions that are there, without their queue pair's number.
func (l *port) drain() (all []rc.Completion) {
	for batch := make([]rc.Completion, 7); ; {
		n, err := l.Poll(batch)
		must(l.t, err)
		if n == 0 {
			return all
		}
		for _, c := range batch[:n] {
			if c.QP != l.QP().Number {
				l.t.Fatalf("a completion of queue pair %#x, not %#x", c.QP, l.QP().Number)
			}
			c.QP = 0
			if !c.IsReceive || c.Status != verbs.StatusOK {
				c.Imm, c.Length = 0, 0 // undefined
			}
			if c.Status == verbs.StatusOK {
				c.Vendor = 0
			}
			all = append(all, c)
		}
	}
}

func (l *port) takeEvent() bool {
	taken := l.channel.TakeEvent(&eventScratch)
	if taken {
		l.Notified()
	}
	return taken
}

var eventScratch [2]uintptr
