package wireup

import (
	"bytes"
	"errors"
	"net"
	"net/netip"
	"slices"

	"go.uber.org/zap"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// Address returns what a peer passes to [Node.Connect]. It holds the worker's
// secret. The first call that succeeds opens the worker's ports.
func (n *Node[E]) Address() ([]byte, error) {
	if err := n.beginCall(); err != nil {
		return nil, err
	}
	defer n.busy.Done()
	n.addressMu.Lock()
	defer n.addressMu.Unlock()
	if n.address != nil {
		return bytes.Clone(n.address), nil
	}
	if err := checkServerTLS(n.tls); err != nil {
		return nil, err
	}
	sockets, err := n.openPorts()
	if err != nil {
		return nil, preferContextCause(n.ctx, err)
	}
	address := workerAddress{id: n.self.id, secret: n.secret, loopback: loopbackID()}
	for _, socket := range sockets {
		if tcp, isTCP := socket.Addr().(*net.TCPAddr); isTCP {
			address.ports = append(address.ports, netip.AddrPortFrom(ipOf(tcp), uint16(tcp.Port)))
		} else {
			address.hasUnix = true
		}
		p := &port{n.nodeState, socket, credential{n.self.id, n.secret[:], n.tls}, n.acceptPair}
		n.busy.Go(func() { p.serve(n.ctx) })
	}
	n.address = address.encode()
	return bytes.Clone(n.address), nil
}

// openPorts binds each address separately and never the wildcard, so that devices that the settings
// exclude stay closed. It skips an address that cannot be bound, such as a tentative one, unless none
// can.
func (s *nodeState) openPorts() (sockets []net.Listener, err error) {
	var names []string
	ips := s.deviceAddresses()
	// A worker that no transport reaches still answers on its host, to give its reasons.
	if s.hasMessagesTo(uct.Host) || len(ips) == 0 {
		names = append(names, s.self.id.socketName())
	}
	for _, ip := range ips {
		names = append(names, netip.AddrPortFrom(ip, 0).String())
	}
	for _, name := range names {
		var socket net.Listener
		switch socket, err = listenSocket(s.ctx, name); {
		case err == nil:
			sockets = append(sockets, socket)
		case errors.Is(err, status.ErrLimit): // temporary, but the address would lack this port permanently
			for _, socket := range sockets {
				_ = socket.Close()
			}
			return nil, err
		default:
			s.log.Debug("left a port out of the worker's address", zap.String("address", name), zap.Error(err))
		}
	}
	if len(sockets) == 0 {
		return nil, err
	}
	return sockets, nil
}

func (s *nodeState) hasMessagesTo(reach uct.Reach) bool {
	return slices.ContainsFunc(s.advertised, func(t *Transport) bool { return carriesMessagesTo(t, reach) })
}

func carriesMessagesTo(t *Transport, reach uct.Reach) bool {
	return t.Attr.Reach == reach && t.Attr.Caps.Has(uct.CapMessages)
}

// networkDevices yields the devices of the transports that carry messages off this host.
func (s *nodeState) networkDevices(yield func(uct.Device) bool) {
	for _, device := range s.fallback {
		if !yield(device) {
			return
		}
	}
	for _, t := range s.advertised {
		for _, device := range t.Devices {
			if carriesMessagesTo(t, uct.Network) && !yield(device) {
				return
			}
		}
	}
}

// deviceAddresses returns where peers can reach our network transports, loopback last.
func (s *nodeState) deviceAddresses() []netip.Addr {
	var external, loopback []netip.Addr
	for device := range s.networkDevices {
		for _, ip := range device.Addresses {
			ip = ip.Unmap()
			switch {
			case device.Unusable != nil, slices.Contains(external, ip), slices.Contains(loopback, ip):
			case ip.Is6() && ip.IsLinkLocalUnicast(): // needs a zone, which means nothing to a peer
			case ip.IsLoopback():
				loopback = append(loopback, ip)
			default:
				external = append(external, ip)
			}
		}
	}
	all := slices.Concat(external, loopback)
	return all[:min(len(all), maxAddressIPs)]
}
