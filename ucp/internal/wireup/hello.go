package wireup

import (
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"

	"github.com/gocx-project/gocx/ucs/status"
)

// These keep a hello within one frame. Longer text is truncated.
const (
	maxName       = 64
	maxReason     = 512
	maxTransports = 64
)

// A hello is how each side describes itself after authentication.
type hello struct {
	id             workerID
	pid            uint32
	name, host     string
	limits         Limits
	railLimit      int             // up to maxRails
	transportInfos []transportInfo // the cheapest first
	unavailable    []Rejection

	unixSocket bool   // what the sender's end of this connection is
	attempt    uint64 // the number of the dialer's request in a Connect; see pairTable
}

func newHello(name string, limits Limits, advertised []*Transport, unavailable []Rejection) hello {
	host, _ := os.Hostname() // only for display
	h := hello{
		id:          workerID(1 + rand.Uint64N(math.MaxUint64)),
		pid:         uint32(os.Getpid()),
		name:        name,
		host:        host,
		limits:      limits,
		unavailable: unavailable[:min(len(unavailable), maxTransports)],
	}
	for _, t := range advertised {
		h.transportInfos = append(h.transportInfos, transportInfoOf(t))
	}
	return h
}

func (h *hello) encode() []byte {
	b := le.AppendUint64(nil, uint64(h.id))
	b = le.AppendUint64(b, h.attempt)
	b = le.AppendUint64(b, h.limits.EagerCredit)
	b = appendFlag(le.AppendUint32(b, h.pid), h.unixSocket)
	b = append(b, byte(h.railLimit))
	b = appendText(appendText(b, h.name, maxName), h.host, maxName)
	b = append(b, byte(len(h.transportInfos)))
	for _, o := range h.transportInfos {
		b = append(appendText(b, o.name, maxName), byte(o.traits))
		b = appendText(appendText(b, o.family, maxName), o.device, maxName)
	}
	b = append(b, byte(len(h.unavailable)))
	for _, r := range h.unavailable {
		b = appendText(appendText(b, r.Transport, maxName), r.Reason, maxReason)
	}
	return b
}

func decodeHello(b []byte) (*hello, error) {
	d := decoder{rest: b}
	h := &hello{id: workerID(d.uint64()), attempt: d.uint64(), limits: Limits{EagerCredit: d.uint64()}}
	h.pid = d.uint32()
	h.unixSocket = d.flag()
	h.railLimit = d.count(maxRails)
	h.name, h.host = d.text(maxName), d.text(maxName)
	for range d.count(maxTransports) {
		h.transportInfos = append(h.transportInfos, transportInfo{d.text(maxName), traits(d.uint8()), d.text(maxName), d.text(maxName)})
	}
	for range d.count(maxTransports) {
		h.unavailable = append(h.unavailable, Rejection{d.text(maxName), d.text(maxReason)})
	}
	if !d.finished() || h.id == 0 {
		return nil, malformedError("hello")
	}
	return h, nil
}

func readHello(r io.Reader) (*hello, error) {
	body, err := readFrame(r, frameHello)
	if err != nil {
		return nil, err
	}
	return decodeHello(body)
}

// describe names the sender, which is reached by way of via.
func (h *hello) describe(via string) string {
	text := fmt.Sprintf("pid %d on %s via %s", h.pid, h.host, via)
	if h.name != "" {
		text = h.name + ", " + text
	}
	return status.Printable(text)
}
