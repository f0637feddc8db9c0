package perftest

import (
	"cmp"
	"slices"
	"strings"

	"github.com/gocx-project/gocx/tools/gocx/internal/memtype"
	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/config"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/cuda/cudacopy"
)

// unsupportedMemory lists the memory types of ucx_perftest that gocx does not support.
var unsupportedMemory = strings.Fields("rocm rocm-managed rdma ze-host ze-device ze-managed gaudi")

// setMemory takes SEND[,RECV]. One type is for both.
func (p *params) setMemory(text string) error {
	var types []memory.Type
	var unsupportedErr error
	for item := range strings.SplitSeq(text, ",") {
		name, err := config.ParseChoice(item, slices.Concat(memtype.Names, unsupportedMemory)...)
		if err != nil {
			return err
		}
		types = append(types, memtype.Type(name))
		if slices.Contains(unsupportedMemory, name) {
			unsupportedErr = unsupportedf("-m %s (gocx has %s)", name, strings.Join(memtype.Names, ", "))
		}
	}
	if len(types) > 2 {
		return invalidf("-m takes one type, or the sender's and the receiver's, and not %d", len(types))
	}
	p.SendMemory = types[0]
	p.RecvMemory = types[len(types)-1]
	return unsupportedErr
}

func (p *params) checkMemoryTypes(t *test) error {
	for _, kind := range []memory.Type{p.SendMemory, p.RecvMemory} {
		if !slices.Contains(memtype.Names, kind.String()) {
			return invalidf("-m %q is not a memory type", kind.String())
		}
	}
	switch other := cmp.Or(p.SendMemory, p.RecvMemory); {
	case other == memory.Host:
	case t.layer == transportLayer:
		return unsupportedf("-m %s: %s uses host memory; the ucp tests take any", other, t.name)
	case t.op.atomic() && !p.RecvMemory.OnHost():
		return unsupportedf("-m %s: the target of an atomic is host memory", p.RecvMemory)
	case p.SendVector && !p.SendMemory.OnHost(), p.RecvVector && !p.RecvMemory.OnHost():
		return unsupportedf("-D iov with -m: device memory is contiguous")
	case p.CopyOut && !p.RecvMemory.OnHost():
		return unsupportedf("-y with -m %s: a handler cannot wait for a copy to the device", p.RecvMemory)
	}
	return nil
}

// checkGPU refuses, before any test has run, one that needs a GPU on this host if there is none.
func (o *options) checkGPU(p *plan) error {
	kind := p.SendMemory
	if o.host == "" || p.test == nil || p.test.mode == pingPong {
		kind = cmp.Or(kind, p.RecvMemory)
	}
	if kind == memory.Host {
		return nil
	}
	_, err := countGPUs(kind)
	return err
}

func countGPUs(kind memory.Type) (int, error) {
	domains, err := cudacopy.Component{}.Open(uct.Config{})
	if err != nil {
		return 0, unsupportedf("-m %s: %s", kind, strings.ReplaceAll(err.Error(), "not supported: ", ""))
	}
	return len(domains[0].Devices()), domains[0].Close()
}

// allocate makes a region that the trial's context frees. As with ucx_perftest,
// a server uses the first GPU, and a client the second if there is one.
func (t *trial) allocate(size int, kind memory.Type, access ucp.Access) (*ucp.Region, error) {
	config := ucp.RegionConfig{Memory: kind, Access: access}
	if kind != memory.Host {
		gpus, err := countGPUs(kind)
		if err != nil {
			return nil, err
		}
		if !t.server {
			config.Device = 1 % gpus
		}
	}
	return t.ucpContext.Allocate(size, config)
}

// A mirror is device memory, and the host bytes through which the test writes and reads it.
// Its methods do nothing on nil, which stands for host memory. A failed copy ends the trial.
type mirror struct {
	conn   *ucpConn
	device ucp.Buffer
	host   []byte
}

func (l *ucpConn) newMirror(device ucp.Buffer) *mirror {
	return &mirror{l, device, make([]byte, device.Len())}
}

// getSuffix returns the mirror of the last bytes, as many as there are.
func (m *mirror) getSuffix(count int) *mirror {
	if m == nil {
		return nil
	}
	start := max(len(m.host)-count, 0)
	return &mirror{m.conn, m.device.Slice(start, len(m.host)-start), m.host[start:]}
}

func (m *mirror) upload() {
	if m != nil {
		m.copy(m.device, ucp.Bytes(m.host))
	}
}

func (m *mirror) download() {
	if m != nil {
		m.copy(ucp.Bytes(m.host), m.device)
	}
}

func (m *mirror) copy(dst, src ucp.Buffer) {
	if err := m.conn.worker.Copy(m.conn.ctx, dst, src); err != nil {
		m.conn.fail(err)
	}
}

func (l *ucpConn) deviceBuffer(device ucp.Buffer) *buffer {
	m := l.newMirror(device)
	return &buffer{parts: [][]byte{m.host}, ucpBuffer: device, mirror: m, lastMirror: m.getSuffix(1)}
}
