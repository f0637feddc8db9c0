package perftest

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/config"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
)

const (
	maxSize       = 16 << 30
	maxWindow     = 1 << 16 // of all threads together
	maxIterations = 1 << 50
	maxThreads    = 256
	maxParts      = 4096 // so that a test fits in one control message

	defaultWarmup = 10_000
	// The default warm-up, and the default window's buffers under -V, stay within these many bytes.
	warmupBytes = 1 << 30
	windowBytes = 256 << 20

	// uctHeaderSize is the header of a transport's message, which counts towards its size.
	uctHeaderSize = 8
)

// The ways to send on a transport.
const (
	layoutShort    = "short"
	layoutBuffered = "bcopy"
	layoutZeroCopy = "zcopy"
)

var transportLayouts = []string{layoutShort, layoutBuffered, layoutZeroCopy}

// params is one run of a test, as the client sends it to the server.
type params struct {
	Test       string `json:"test"`
	Size       int    `json:"size"`
	Parts      []int  `json:"parts,omitempty"` // of Size, if there are several
	Stride     int    `json:"stride,omitempty"`
	Iterations int    `json:"iterations"`
	Warmup     int    `json:"warmup"`
	Window     int    `json:"window"`
	Threads    int    `json:"threads"`
	Header     int    `json:"header,omitempty"`
	Verify     bool   `json:"verify"`

	Multi      bool `json:"multi,omitempty"`
	Sleep      bool `json:"sleep,omitempty"`
	SendVector bool `json:"send_iov,omitempty"`
	RecvVector bool `json:"recv_iov,omitempty"`
	Registered bool `json:"registered,omitempty"`
	Wildcard   bool `json:"wildcard,omitempty"`
	Unexpected bool `json:"unexpected,omitempty"`
	CopyOut    bool `json:"copy,omitempty"`
	Partial    bool `json:"partial_reads,omitempty"`
	IdleTarget bool `json:"idle_target,omitempty"`

	SendMemory memory.Type `json:"send_memory,omitempty"`
	RecvMemory memory.Type `json:"recv_memory,omitempty"`

	Transport string `json:"transport,omitempty"`
	Device    string `json:"device,omitempty"`
	Layout    string `json:"layout,omitempty"`
	// Unannounced suppresses the server's description of each run of a sweep.
	Unannounced bool `json:"unannounced,omitempty"`
}

// withDefaults fills in a negative Warmup and a zero Window.
func (p params) withDefaults(t *test) params {
	p.Test = t.name
	size := max(p.Size, 1)
	if p.Warmup < 0 {
		p.Warmup = min(defaultWarmup, p.Iterations/10, max(warmupBytes/size, 1))
	}
	if p.Window == 0 {
		p.Window = t.window
		if p.Verify {
			p.Window = min(t.window, max(windowBytes/size, 1))
		}
	}
	return p
}

// check returns the test, if p is something that this machine can run. Nothing in p is trusted.
func (p *params) check() (*test, error) {
	t, err := findTest(p.Test)
	if err != nil {
		return nil, invalidf("test %q: %w", p.Test, err)
	}
	for _, check := range []func(*test) error{p.checkRanges, p.checkParts, p.checkLayer, p.checkSize, p.checkMemoryTypes, p.checkMemory} {
		if err := check(t); err != nil {
			return nil, err
		}
	}
	return t, nil
}

func (p *params) checkRanges(t *test) error {
	for _, limit := range []struct {
		name                    string
		value, minimum, maximum int
	}{
		{"message size (-s)", p.Size, 0, maxSize},
		{"number of parts (-s)", len(p.Parts), 0, maxParts},
		{"stride (-i)", p.Stride, 0, maxSize},
		{"iteration count (-n)", p.Iterations, 1, maxIterations},
		{"warm-up count (-w)", p.Warmup, 0, maxIterations},
		{"thread count (-T)", p.Threads, 1, maxThreads},
		{"window (-O)", p.Window, 1, maxWindow / max(p.Threads, 1)},
		{"header size (-H)", p.Header, 0, ucp.MaxHeader},
	} {
		if limit.value < limit.minimum || limit.value > limit.maximum {
			return invalidf("the %s is %d, and must be from %d to %d", limit.name, limit.value, limit.minimum, limit.maximum)
		}
	}
	if t.mode == pingPong && p.Window != 1 {
		return invalidf("-O %d: %s has one message in flight", p.Window, t.name)
	}
	return nil
}

func (p *params) checkParts(*test) error {
	left := p.Size
	for _, part := range p.Parts {
		if part < 0 || part > left {
			return invalidf("the parts (-s) exceed the size, %d", p.Size)
		}
		left -= part
		if p.Stride != 0 && part > p.Stride {
			return invalidf("-i %d: a part of %d bytes would overlap the next", p.Stride, part)
		}
	}
	if len(p.Parts) > 0 && left != 0 {
		return invalidf("the parts (-s) fall short of the size, %d", p.Size)
	}
	if p.getExtent() > maxSize {
		return invalidf("-i %d: the parts would span %d bytes, and the limit is %d", p.Stride, p.getExtent(), maxSize)
	}
	return nil
}

// getExtent is the memory that a message's parts span.
func (p *params) getExtent() int { return max(p.Size, p.Stride*len(p.Parts)) }

func (p *params) checkLayer(t *test) error {
	vector := p.SendVector || p.RecvVector
	if t.layer == protocolLayer {
		switch {
		case vector && t.op.atomic():
			return unsupportedf("-D iov: an atomic works on one word")
		case p.RecvVector && t.op.oneSided():
			return unsupportedf("-D: the target of %s is a region, which is contiguous", t.name)
		case p.RecvVector && p.Partial:
			return unsupportedf("-D: -r recv_data reads into a contiguous buffer")
		case vector && p.Registered:
			return unsupportedf("-z with -D iov: a slice of a region is contiguous")
		}
		return nil
	}
	switch {
	case p.Threads > 1:
		return invalidf("-T is not for %s", t.name)
	case !slices.Contains(transportLayouts, p.Layout):
		return invalidf("-D %q: %s takes short, bcopy or zcopy", p.Layout, t.name)
	case vector || len(p.Parts) > 0:
		return unsupportedf("a list of sizes for %s: a transport takes contiguous memory", t.name)
	case t.op.atomic() && p.Layout != layoutShort:
		return unsupportedf("-D %s: an atomic works on one word", p.Layout)
	case t.op == opMessage && p.Header != uctHeaderSize:
		return unsupportedf("-H %d: a transport's header is always %d bytes", p.Header, uctHeaderSize)
	}
	return nil
}

func (p *params) checkSize(t *test) error {
	switch {
	case t.op.atomic() && p.Size != 4 && p.Size != 8:
		return unsupportedf("-s %d: %s works on 4 or 8 bytes", p.Size, t.name)
	case t.layer == transportLayer && t.op == opMessage && p.Size < uctHeaderSize:
		return unsupportedf("-s %d: the size of %s includes its header of %d bytes", p.Size, t.name, uctHeaderSize)
	case p.Size == 0 && (t.op == opBytes || t.op == opPut && t.mode == pingPong):
		return unsupportedf("-s 0: nothing would arrive in %s", t.name)
	}
	return nil
}

// checkMemory reserves half of the memory for a peer on the same host.
func (p *params) checkMemory(*test) error {
	const partOverhead = 64 // the slices that describe one
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return fmt.Errorf("reading the size of memory: %w", err)
	}
	buffers := 2 * p.Threads
	if p.Verify {
		buffers *= p.Window + 1
	}
	if limit := int(info.Totalram) * int(info.Unit) / 2; buffers*(p.getExtent()+partOverhead*len(p.Parts)) > limit {
		return fmt.Errorf("%w: %d buffers of %s (-s) exceed half of this host's memory, %d MiB",
			status.ErrLimit, buffers, config.FormatSize(p.getExtent()), limit>>20)
	}
	return nil
}
