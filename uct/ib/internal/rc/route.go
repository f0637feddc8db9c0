package rc

import (
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
)

// A gid is one address of a port, as it is described to a peer.
type gid struct {
	Address [16]byte
	Index   uint8
	Type    uint8 // a verbs.GIDType
	Subnet  uint8 // the length of its prefix, of 128 bits
	Routed  bool  // the handshake's socket has this address, so routing chose it for this peer
}

func (g gid) ip() netip.Addr { return netip.AddrFrom16(g.Address) }

func (g gid) String() string {
	return fmt.Sprintf("%s (%s, GID %d)", g.ip().Unmap(), verbs.GIDType(g.Type), g.Index)
}

func (g gid) subnetHas(other gid) bool {
	return netip.PrefixFrom(g.ip(), int(g.Subnet)).Contains(other.ip())
}

// describeGIDs adds what the network devices know. The socket's address may be invalid.
func describeGIDs(entries []verbs.GIDEntry, socket netip.Addr) (gids []gid) {
	var local []net.Addr
	if len(entries) > 0 && entries[0].Type != verbs.GIDInfiniBand {
		local, _ = net.InterfaceAddrs() // without them, no subnet is known to be shared
	}
	for _, e := range entries[:min(len(entries), maxGIDs)] {
		g := gid{Address: e.GID, Index: uint8(e.Index), Type: uint8(e.Type), Subnet: 128, Routed: socket.IsValid() && socket.As16() == e.GID}
		for _, address := range local {
			if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr().As16() == e.GID {
				g.Subnet = uint8(128 - prefix.Addr().BitLen() + prefix.Bits())
			}
		}
		gids = append(gids, g)
	}
	return gids
}

// rankGIDPair ranks a pair of RoCE addresses, and is 0 if they cannot talk. It is symmetric.
func rankGIDPair(a, b gid) int {
	linkLocal := a.ip().IsLinkLocalUnicast()
	if a.Type != b.Type || a.ip().Is4In6() != b.ip().Is4In6() || linkLocal != b.ip().IsLinkLocalUnicast() {
		return 0
	}
	rank := 1
	for _, criterion := range []bool{ // the most important first
		verbs.GIDType(a.Type) == verbs.GIDRoCEv2,
		!linkLocal,
		a.subnetHas(b) && b.subnetHas(a),
		a.Routed && b.Routed,
		a.ip().Is4In6(),
	} {
		rank *= 2
		if criterion {
			rank++
		}
	}
	return rank
}

// chooseGIDs returns the best pair. Ties go by the initiator's order, so that both sides agree.
func chooseGIDs(localGIDs, peerGIDs []gid, initiator bool) (local, remote gid, found bool) {
	if !initiator {
		remote, local, found = chooseGIDs(peerGIDs, localGIDs, true)
		return local, remote, found
	}
	best := 0
	for _, a := range localGIDs {
		for _, b := range peerGIDs {
			if rank := rankGIDPair(a, b); rank > best {
				best, local, remote = rank, a, b
			}
		}
	}
	return local, remote, best > 0
}

// A route is the path from one port to another.
type route struct {
	address verbs.Address
	mtu     verbs.MTU
	peer    string // for errors
}

// findRoute completes from, which has the local port and the marks for packets.
func findRoute(localInfo, peerInfo *portInfo, from verbs.Address, initiator bool) (route, error) {
	r := route{address: from, mtu: verbs.MTU(min(localInfo.MTU, peerInfo.MTU))}
	var local, remote gid
	switch {
	case localInfo.RoCE != peerInfo.RoCE:
		return r, fmt.Errorf("%w: one port is InfiniBand and the other Ethernet", status.ErrUnreachable)
	case localInfo.RoCE:
		var found bool
		local, remote, found = chooseGIDs(localInfo.gids, peerInfo.gids, initiator)
		if !found {
			return r, fmt.Errorf("%w: no two GIDs have one type and address family; here: %s; on the peer: %s",
				status.ErrUnreachable, listGIDs(localInfo.gids), listGIDs(peerInfo.gids))
		}
		r.peer = fmt.Sprintf("%s from %s", remote, local)
	default:
		r.address.LID, r.peer = peerInfo.LID, fmt.Sprint("LID ", peerInfo.LID)
		if len(localInfo.gids) == 0 || len(peerInfo.gids) == 0 {
			return r, nil
		}
		local, remote = localInfo.gids[0], peerInfo.gids[0]
		if sameSubnet := [8]byte(local.Address[:]) == [8]byte(remote.Address[:]); sameSubnet && !localInfo.NeedsGID && !peerInfo.NeedsGID {
			return r, nil
		}
	}
	r.address.Global = 1
	r.address.GID = remote.Address
	r.address.SourceGID = local.Index
	r.address.HopLimit = 255
	return r, nil
}

func listGIDs(gids []gid) string {
	var names []string
	for _, g := range gids[:min(len(gids), 4)] {
		names = append(names, g.String())
	}
	return strings.Join(names, ", ")
}
