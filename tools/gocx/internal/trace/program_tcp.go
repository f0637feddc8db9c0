package trace

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"structs"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
)

// A socketRecord is what the programs know of one socket. Family is 0 until its first event.
type socketRecord struct {
	_                                                 structs.HostLayout
	Segments, Retransmits, ResetsReceived, ResetsSent uint64
	RTT, MaxRTT                                       uint64 // smoothed, in eighths of a microsecond
	Family                                            uint16
	LocalPort, PeerPort                               [2]byte
	_                                                 [2]byte
	Local4, Peer4                                     [4]byte
	Local6, Peer6                                     [16]byte
}

func (r *socketRecord) getAddresses() addressPair {
	local, peer := netip.AddrFrom4(r.Local4), netip.AddrFrom4(r.Peer4)
	if r.Family == unix.AF_INET6 {
		local = netip.AddrFrom16(r.Local6).Unmap()
		peer = netip.AddrFrom16(r.Peer6).Unmap()
	}
	return addressPair{netip.AddrPortFrom(local, binary.BigEndian.Uint16(r.LocalPort[:])), netip.AddrPortFrom(peer, binary.BigEndian.Uint16(r.PeerPort[:]))}
}

// tcpHooks count on the sockets that are in the map. TCP's events run on whatever thread
// a packet interrupts, so a socket gets there earlier: when the process dials or reads it.
func (g *generator) tcpHooks() []hook {
	var r socketRecord
	dialing := slices.Concat(
		loadArgument(asm.R0, 2), code{asm.JNE.Imm32(asm.R0, unix.BPF_TCP_SYN_SENT, "done")},
		loadArgument(asm.R0, 0), readField(asm.R0, g.getFieldOffset("sock", "sk_protocol"), asm.Half), code{asm.JNE.Imm(asm.R0, unix.IPPROTO_TCP, "done")})
	return []hook{
		{"inet_sock_set_state", buildProgram(dialing, g.trackSocket())},
		{"tcp_rcv_space_adjust", buildProgram(g.trackSocket())},
		{"tcp_probe", g.countEvent(unsafe.Offsetof(r.Segments))},
		{"tcp_retransmit_skb", g.countEvent(unsafe.Offsetof(r.Retransmits))},
		{"tcp_receive_reset", g.countEvent(unsafe.Offsetof(r.ResetsReceived))},
		{"tcp_send_reset", g.countEvent(unsafe.Offsetof(r.ResetsSent))},
	}
}

// keyBySocket makes the socket's inode the key, or ends the program if no process holds the socket.
func (g *generator) keyBySocket() code {
	inode := g.getFieldOffset("socket_alloc", "vfs_inode") - g.getFieldOffset("socket_alloc", "socket") + g.getFieldOffset("inode", "i_ino")
	return slices.Concat(
		loadArgument(regSubject, 0),
		// Sockets in these states are stubs, without the fields below.
		readField(regSubject, g.getFieldOffset("sock_common", "skc_state"), asm.Byte),
		code{asm.JEq.Imm(asm.R0, unix.BPF_TCP_TIME_WAIT, "done"), asm.JEq.Imm(asm.R0, unix.BPF_TCP_NEW_SYN_RECV, "done")},
		readField(regSubject, g.getFieldOffset("sock", "sk_socket"), asm.DWord),
		code{asm.JEq.Imm(asm.R0, 0, "done")},
		readField(asm.R0, inode, asm.DWord), setKey(asm.R0))
}

// trackSocket adds the socket to the map, if the running thread is the process's.
func (g *generator) trackSocket() code {
	zero := code{asm.Mov.Imm(asm.R0, 0)}
	for offset := range int16(unsafe.Sizeof(socketRecord{}) / 8) {
		zero = append(zero, asm.StoreMem(asm.RFP, valueOffset+8*offset, asm.R0, asm.DWord))
	}
	return slices.Concat(
		code{asm.FnGetCurrentTask.Call()}, g.jumpUnlessTraced(asm.R0, "done"), g.keyBySocket(),
		callWithKey(asm.FnMapLookupElem, g.sockets), code{asm.JNE.Imm(asm.R0, 0, "done")},
		zero, store(g.sockets, ebpf.UpdateNoExist), lookUp(g.sockets), g.copySocketInfo())
}

func (g *generator) countEvent(field uintptr) code {
	return buildProgram(g.keyBySocket(), lookUp(g.sockets), increment(field), g.copySocketInfo())
}

// copySocketInfo copies the socket's addresses and round-trip time. It does so at every event, since a dialed socket has no port at first.
func (g *generator) copySocketInfo() (c code) {
	var r socketRecord
	copyField := func(to, size uintptr, structure, field string) {
		c = append(c, copyIn(regRecord, int32(to), regSubject, g.getFieldOffset(structure, field), int32(size))...)
	}
	copyField(unsafe.Offsetof(r.Family), 2, "sock_common", "skc_family")
	copyField(unsafe.Offsetof(r.LocalPort), 2, "inet_sock", "inet_sport")
	copyField(unsafe.Offsetof(r.PeerPort), 2, "sock_common", "skc_dport")
	copyField(unsafe.Offsetof(r.Local4), 4, "sock_common", "skc_rcv_saddr")
	copyField(unsafe.Offsetof(r.Peer4), 4, "sock_common", "skc_daddr")
	if g.hasField("sock_common", "skc_v6_daddr") {
		copyField(unsafe.Offsetof(r.Local6), 16, "sock_common", "skc_v6_rcv_saddr")
		copyField(unsafe.Offsetof(r.Peer6), 16, "sock_common", "skc_v6_daddr")
	}
	return slices.Concat(c,
		readField(regSubject, g.getFieldOffset("tcp_sock", "srtt_us"), asm.Word),
		code{asm.StoreMem(regRecord, int16(unsafe.Offsetof(r.RTT)), asm.R0, asm.DWord)},
		updateMax(unsafe.Offsetof(r.MaxRTT), asm.R0))
}
