package uct

import (
	"net/netip"

	"github.com/gocx-project/gocx/ucs/memory"
)

// Attr says what a transport can do and what that costs.
type Attr struct {
	Caps  Caps
	Reach Reach
	// Family is set by transports that connect to each other and take each
	// other's keys, whatever their names. Their domains have one device each.
	Family string

	// The longest payload of Send, of Reserve and of SendZeroCopy. A transport
	// with CapMessages takes at least MinPayload bytes by each.
	MaxShort, MaxBuffered, MaxZeroCopy int
	// MaxTransfer is the longest single Put, Get or Copy.
	MaxTransfer int
	// MaxUnregistered is the longest Put or Get of host memory that needs no
	// region despite CapLocalRegion, because the transport then copies it.
	MaxUnregistered int
	// MaxKey is the longest packed key.
	MaxKey int

	// The memory types that Domain.Register and Domain.Allocate take.
	Registers, Allocates []memory.Type
	// Copies lists the memory types that a [Copier] moves to and from the host.
	Copies []memory.Type

	// The cost of an active message, of a put or get, and of registering memory.
	Message, Transfer, Registration Cost
	// The cost of a Copier's copy, in each direction.
	ToDevice, FromDevice Cost
}

// MinPayload is the least that a message transport's limits may be.
const MinPayload = 2048

// Caps is a set of capabilities.
type Caps uint32

// The capabilities.
const (
	// CapMessages is active messages, in order and reliable.
	CapMessages Caps = 1 << iota
	// CapPut is Remote.Put.
	CapPut
	// CapGet is Remote.Get.
	CapGet
	// CapAtomic32 is every AtomicOp on 4 bytes.
	CapAtomic32
	// CapAtomic64 is every AtomicOp on 8 bytes.
	CapAtomic64
	// CapHolds says that sends are coalesced: an accepted message may wait
	// in this process for a later poll, to be sent with others. Endpoint.Push tells when it has left.
	CapHolds
	// CapLocalRegion says that the local buffer of SendZeroCopy, Put and Get
	// must lie in a Region of this domain.
	CapLocalRegion
	// CapRecall says that zero-copy sends can be detached from their buffers: Endpoint.Recall always succeeds.
	CapRecall
	// CapLatePut says that a Put that races with the region's Close may land
	// afterwards, in memory that its owner has reused.
	CapLatePut
	// CapDeviceAtomics says that atomics are atomic only against those through
	// the same transport, and not against the CPU's.
	CapDeviceAtomics
	// CapCopy says that the domain's interfaces are each a [Copier], and connect to nobody.
	CapCopy
	// CapAccelerator says that the domain is an [Accelerator].
	CapAccelerator
	// CapSettle says that the domain can synchronize with its device: it is a [Settler].
	CapSettle
	// CapEncrypts says that over a channel on a [TLSConn], all that the transport sends goes through that session.
	CapEncrypts
	// CapFatalAccess says that an access which the target refuses, as with a
	// revoked key, also ends the endpoint.
	CapFatalAccess
	// CapCopiesSends says that SendZeroCopy copies, so it needs no region even with CapLocalRegion.
	CapCopiesSends
	// CapSyncTransfer says that the calling CPU performs each Put and Get before it returns.
	CapSyncTransfer
	// CapMappable says that a peer which imports a region from Domain.Allocate maps it: see Remote.Mapped.
	CapMappable
	// CapSharedRing says that Reserve returns memory which the peer's CPU reads in place.
	CapSharedRing
	// CapVectorGet says that each Remote is a [VectorRemote].
	CapVectorGet
	// CapCalibrates says that the domain is a [Calibrator].
	CapCalibrates
)

// Has reports whether c includes all of required.
func (c Caps) Has(required Caps) bool { return c&required == required }

// Reach is how far away a transport's peer can be.
type Reach uint8

// The reaches.
const (
	Process Reach = iota // the endpoint receives what it sends
	Host
	Network
)

// String returns the reach's name.
func (r Reach) String() string { return [...]string{"process", "host", "network"}[r] }

// Cost models one operation, in nanoseconds.
type Cost struct {
	Latency  float64 // on the way, occupying neither side
	Overhead float64 // of the CPU, for each operation
	PerByte  float64
}

// A Device is something that a domain's traffic goes through.
type Device struct {
	Name string
	// Addresses are where a peer can open a socket to this device, if anywhere.
	Addresses []netip.Addr
	// Unusable is nil for a device that works.
	Unusable *UnusableError
	// Details describe the hardware to a person.
	Details []Detail
}

// A Detail is one fact about a device, such as its rate.
type Detail struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}
