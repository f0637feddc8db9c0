package verbs

import (
	"math"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Device is struct ibv_device.
type Device struct {
	_         [2]uintptr
	_         int32
	Transport int32
	name      [64]byte
}

// TransportIB is the Transport of InfiniBand and RoCE devices.
const TransportIB = 0

// Name returns the kernel's name, such as "mlx5_0".
func (d *Device) Name() string { return unix.ByteSliceToString(d.name[:]) }

// EachDevice visits the devices. One stays valid afterwards only if it was opened.
func EachDevice(visit func(*Device)) error {
	var count int32
	list, err := Object[*Device](lib.getDeviceList, uintptr(unsafe.Pointer(&count)))
	if err != nil {
		return err
	}
	defer lib.freeDeviceList.Call(uintptr(unsafe.Pointer(list))) //nolint:errcheck // returns nothing
	for _, device := range unsafe.Slice(list, count) {
		visit(device)
	}
	return nil
}

// Open returns a new context.
func (d *Device) Open() (*Context, error) {
	return Object[Context](lib.openDevice, uintptr(unsafe.Pointer(d)))
}

// A Context is struct ibv_context.
type Context struct {
	Device      *Device
	_           [11]Func
	pollCQ      Func
	reqNotifyCQ Func
	_           [7]Func
	postSRQRecv Func
	_           [4]Func
	postSend    Func
	_           [6]Func
	_           int32
	AsyncFD     int32
}

// Close frees the context.
func (c *Context) Close() error { return Status(lib.closeDevice, uintptr(unsafe.Pointer(c))) }

// DeviceAttr is struct ibv_device_attr.
type DeviceAttr struct {
	firmware          [64]byte
	_                 [2]uint64
	MaxMRSize         uint64
	_                 uint64
	VendorID, PartID  uint32
	_                 uint32
	MaxQP, MaxQPWR    int32
	_                 [4]int32
	MaxCQE, MaxMR     int32
	_                 int32
	MaxResponderReads int32
	_                 [2]int32
	MaxInitiatorReads int32
	_                 int32
	AtomicCap         int32
	_                 [11]int32
	MaxSRQ, MaxSRQWR  int32
	_                 int32
	_                 uint16
	_                 uint8
	Ports             uint8
}

// The values of AtomicCap.
const (
	AtomicNone = iota
	AtomicHCA
	AtomicGlobal
)

// Firmware returns the firmware's version.
func (a *DeviceAttr) Firmware() string { return unix.ByteSliceToString(a.firmware[:]) }

// Query describes the device.
func (c *Context) Query() (attr DeviceAttr, err error) {
	err = Status(lib.queryDevice, uintptr(unsafe.Pointer(c)), uintptr(unsafe.Pointer(&attr)))
	return attr, err
}

// PortAttr is struct ibv_port_attr, with padding for what later versions append.
type PortAttr struct {
	State        PortState
	_            MTU
	MTU          MTU
	GIDTableLen  int32
	_            uint32
	MaxMessage   uint32
	_            [2]uint32
	_            uint16
	LID          uint16
	_            uint16
	_            [5]uint8
	Width, Speed uint8
	_            uint8
	LinkLayer    uint8
	Flags        uint8
	_            [4]uint32
}

// A PortState is enum ibv_port_state.
type PortState uint32

// The states in which a port waits for a subnet manager, and in which it works.
const (
	PortInit   PortState = 2
	PortActive PortState = 4
)

// String returns the state's name.
func (s PortState) String() string {
	return [...]string{"unknown", "down", "initializing", "armed", "active", "deferred", "unknown"}[min(s, 6)]
}

// An MTU is enum ibv_mtu.
type MTU uint32

// The least and the greatest MTU.
const (
	MTU256  MTU = 1
	MTU4096 MTU = 5
)

// Bytes returns the size of a packet's payload.
func (m MTU) Bytes() int { return 128 << m }

const (
	// LinkEthernet is the LinkLayer of RoCE.
	LinkEthernet = 2
	// GRHRequired is a port's flag: a LID alone does not address it.
	GRHRequired = 1
)

// QueryPort describes a port. They count from 1.
func (c *Context) QueryPort(port uint8) (attr PortAttr, err error) {
	err = Status(lib.queryPort, uintptr(unsafe.Pointer(c)), uintptr(port), uintptr(unsafe.Pointer(&attr)))
	return attr, err
}

// A GIDEntry is struct ibv_gid_entry.
type GIDEntry struct {
	_           [0]uint64
	GID         [16]byte
	Index, Port uint32
	Type        GIDType
	NetDevice   uint32 // its index, or 0
}

// A GIDType is enum ibv_gid_type.
type GIDType uint32

// The types of GID.
const (
	GIDInfiniBand GIDType = iota
	GIDRoCEv1
	GIDRoCEv2
)

// String returns the type's name.
func (t GIDType) String() string {
	return [...]string{"InfiniBand", "RoCE v1", "RoCE v2", "unknown"}[min(t, 3)]
}

// GIDs returns a port's valid GIDs. The tables of all ports have at most limit entries together.
func (c *Context) GIDs(port uint8, limit int) ([]GIDEntry, error) {
	// The command has 16 bits for the table's bytes. Only valid entries take space.
	const longest = math.MaxUint16 / int(unsafe.Sizeof(GIDEntry{}))
	table := make([]GIDEntry, min(max(limit, 1), longest))
	result, _ := lib.queryGIDTable.Call(uintptr(unsafe.Pointer(c)), uintptr(unsafe.Pointer(&table[0])), uintptr(len(table)), 0, unsafe.Sizeof(table[0]))
	if int(result) < 0 {
		return nil, errnoOf(int32(result))
	}
	return slices.Clone(slices.DeleteFunc(table[:result], func(e GIDEntry) bool { return e.Port != uint32(port) })), nil
}

// An Event is struct ibv_async_event.
type Event struct {
	// Element is the address of a queue, or a port's number in its low 32 bits.
	Element uintptr
	Type    EventType
}

// An EventType is enum ibv_event_type.
type EventType uint32

// The events that gocx acts on. A broken CQ or SRQ also breaks its queue pairs.
const (
	EventQPFatal       EventType = 1
	EventQPBadRequest  EventType = 2
	EventQPAccessError EventType = 3
	EventDeviceFatal   EventType = 8
)

// NextEvent reads and acknowledges an asynchronous event from AsyncFD.
func (c *Context) NextEvent() (event Event, err error) {
	if err = Status(lib.getAsyncEvent, uintptr(unsafe.Pointer(c)), uintptr(unsafe.Pointer(&event))); err == nil {
		_, _ = lib.ackAsyncEvent.Call(uintptr(unsafe.Pointer(&event))) // returns nothing
	}
	return event, err
}
