package rc

import (
	"context"
	cryptorand "crypto/rand"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
)

// An iface creates its resources at the first connection, so that a worker that needs no RDMA pins nothing.
type iface struct {
	domain    *domain
	loop      *uct.Loop
	mu        sync.Mutex
	resources *resources
}

func (i *iface) getResources() (h *resources, err error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.resources == nil {
		i.resources, err = newResources(i.domain, i.loop)
	}
	return i.resources, err
}

func (i *iface) Close() error {
	i.mu.Lock()
	defer i.mu.Unlock()
	h := i.resources
	i.resources = nil
	if h == nil {
		return nil
	}
	return h.close()
}

// The bounds of [verbs.Connection.Timeout]. All tries together take 0.5 s and 30 s. A self-test has the least.
const minTimeout, maxTimeout = 14, 20

// timeoutFor fits all tries into one keepalive time. Some adapters wait up to four times as long as they are told.
func timeoutFor(keepalive time.Duration) uint8 {
	timeout := uint8(minTimeout)
	for timeout < maxTimeout && verbs.Tries*4096*time.Nanosecond<<(timeout+1) <= keepalive {
		timeout++
	}
	return timeout
}

// maxReads bounds the reads and atomics in flight; more only take the adapter's memory.
const maxReads = 16

// Connect makes four exchanges: ports, queue pairs, and one before and one after the self-test.
func (i *iface) Connect(ctx context.Context, channel *uct.Channel) (_ uct.Endpoint, err error) {
	socket, isSocket := channel.Conn().(syscall.Conn)
	if !isSocket {
		return nil, fmt.Errorf("%w: the channel is not a plain socket", status.ErrUnsupported)
	}
	localInfo, peerInfo, err := i.domain.exchangePortInfo(channel)
	if err != nil {
		return nil, err
	}
	path, err := findRoute(localInfo, peerInfo, i.domain.origin, channel.Initiator())
	if err != nil {
		return nil, err
	}
	h, err := i.getResources()
	if err != nil {
		return nil, err
	}
	e, err := h.newEndpoint()
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = e.Close() // the other error says more
		}
	}()
	if e.socket, err = sys.Dup(socket); err != nil {
		e.socket = -1
		return nil, err
	}
	e.peer = peerInfo.portAttrs
	e.connectionID.peer = path.peer
	connection := verbs.Connection{
		Address: path.address, MTU: path.mtu, Access: i.domain.accessFlags(uct.RemoteRead | uct.RemoteWrite | uct.RemoteAtomic),
		InitiatorReads: min(localInfo.InitiatorReads, peerInfo.ResponderReads), ResponderReads: min(localInfo.ResponderReads, peerInfo.InitiatorReads),
	}
	if err := e.connectQueuePairs(ctx, channel, connection, localInfo.Direct && peerInfo.Direct); err != nil {
		return nil, err
	}
	return e, nil
}

// exchangePortInfo asks the port again, since its state and addresses may have changed.
func (d *domain) exchangePortInfo(channel *uct.Channel) (localInfo, peerInfo *portInfo, err error) {
	now, err := d.query()
	if err != nil {
		return nil, nil, explainResourceError("querying "+d.name, err)
	}
	if why := now.checkUsable(d.gidIndex); why != nil {
		return nil, nil, fmt.Errorf("%w: %s: %w", status.ErrUnreachable, d.name, why)
	}
	var source netip.Addr
	if tcp, isTCP := channel.Conn().LocalAddr().(*net.TCPAddr); isTCP {
		source = tcp.AddrPort().Addr()
	}
	localInfo = &portInfo{portAttrs{
		Domain: d.id, LID: now.attr.LID, MTU: uint8(now.attr.MTU), RoCE: now.isRoCE(),
		InitiatorReads: uint8(min(d.device.MaxInitiatorReads, maxReads)), ResponderReads: uint8(min(d.device.MaxResponderReads, maxReads)),
		NeedsGID: now.attr.Flags&verbs.GRHRequired != 0 || d.gidIndex != nil,
		Direct:   d.domainAttr.Caps.Has(uct.CapGet), Atomics: d.domainAttr.Caps.Has(uct.CapAtomic64),
	}, describeGIDs(now.eligibleGIDs(d.gidIndex), source)}
	body, err := channel.Exchange(localInfo.encode())
	if err == nil {
		peerInfo, err = decodePortInfo(body)
	}
	return localInfo, peerInfo, err
}

// connectQueuePairs connects the queue pair, and runs the self-test.
func (e *endpoint) connectQueuePairs(ctx context.Context, channel *uct.Channel, c verbs.Connection, direct bool) (err error) {
	p, err := newSelfTest(e.resources.domain, direct)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.close()) }()
	localInfo := queueInfo{QP: e.connectionID.qp, SelfTestQP: p.sender.QP().Number, PSN: rand.Uint32() >> 8, Window: uint16(e.resources.window), SelfTest: p.target()}
	_, _ = cryptorand.Read(localInfo.Seed[:]) // never fails
	p.fill(localInfo.Seed)
	body, err := channel.Exchange(pack(nil, localInfo))
	if err != nil {
		return err
	}
	peerInfo, err := decodeQueueInfo(body)
	if err != nil {
		return err
	}
	e.credits = int(peerInfo.Window)
	e.connectionID.peerQP = peerInfo.QP
	c.SendPSN = localInfo.PSN
	c.ReceivePSN = peerInfo.PSN
	c.Peer = peerInfo.QP
	c.Timeout = timeoutFor(e.resources.domain.keepalive)
	if err = e.sender.QP().Connect(&c); err == nil {
		c.Peer = peerInfo.SelfTestQP
		c.Timeout = minTimeout
		err = p.sender.QP().Connect(&c)
	}
	if err != nil {
		return fmt.Errorf("%w: connecting %s: %w; check the route between the two ports", status.ErrUnreachable, &e.connectionID, err)
	}
	p.connectionID = connectionID{e.connectionID.port, e.connectionID.peer, localInfo.SelfTestQP, peerInfo.SelfTestQP}
	return p.run(ctx, channel, &peerInfo)
}
