package ucp

import (
	"time"

	"go.uber.org/zap"

	"github.com/gocx-project/gocx/ucp/internal/settings"
	"github.com/gocx-project/gocx/ucs/config"
	"github.com/gocx-project/gocx/uct"
)

// Config holds a context's settings. The zero value works.
//
// A field left zero takes the variable named in its comment: GOCX_NAME, then
// UCX_NAME where UCX has the setting, then the default. A string field has its
// variable's syntax, in which letter case and spaces around items do not matter.
type Config struct {
	// Components are opt-in transports, added to self, shm, cma and tcp. One
	// whose name is already taken is left out.
	Components []uct.Component
	// Logger takes the log, in place of LogLevel and LogFile.
	Logger *zap.Logger

	// Transports (TLS) lists the transports to use, such as "shm,tcp", or after
	// "^" those not to use. The default is "all".
	Transports string
	// NetDevices (NET_DEVICES) lists the network devices to use, such as
	// "eth0,eth1", or after "^" those not to use. The default is "all".
	NetDevices string
	// NoDirect (DIRECT=n) turns off cma and mapped regions, so that no peer reads
	// or writes this process's memory, nor this process a peer's.
	NoDirect bool
	// IBGIDIndex (IB_GID_INDEX) is the GID index for RDMA ports, such as new(3).
	// By default one is chosen for each peer, by type and route.
	IBGIDIndex *int
	// IBServiceLevel (IB_SL) is InfiniBand's service level, 0 to 15, or RoCE's Ethernet priority, 0 to 7.
	IBServiceLevel int
	// IBTrafficClass (IB_TRAFFIC_CLASS) is RDMA's traffic class, 0 to 255. On RoCE v2 its high six bits are the DSCP.
	IBTrafficClass int

	// RendezvousThreshold (RNDV_THRESH) is the size from which a message goes by
	// rendezvous: such as "8k", "0" for always, "inf" for never, or
	// "intra:8k,inter:1M" for within and between hosts. The default, "auto", chooses by cost.
	RendezvousThreshold string
	// RendezvousScheme (RNDV_SCHEME) is how a rendezvous moves its data: "get_zcopy"
	// where the receiver can read the sender's memory, "am" in messages, or the default, "auto".
	RendezvousScheme string
	// MaxRendezvousRails (MAX_RNDV_RAILS) bounds the network devices that carry
	// bulk data to one peer. The default is 4, and more than 8 counts as 8.
	MaxRendezvousRails int

	// CacheMaxSize (RCACHE_MAX_SIZE) bounds the bytes in the registration cache:
	// such as "256M", "0" for no cache or "inf" for no bound. The default is 1 GiB.
	CacheMaxSize string
	// CacheMaxRegions (RCACHE_MAX_REGIONS) bounds the regions in the registration
	// cache: a number, "0" for no cache or "inf" for no bound. The default is 4096.
	CacheMaxRegions string
	// NoMemoryEvents (MEM_EVENTS=n) keeps the registration cache from watching for
	// unmaps, which slows every system call on the machine. Memory outside Go's
	// heap is then registered for each use.
	NoMemoryEvents bool

	// EagerCredit (EAGER_CREDIT) is how many bytes of messages not yet received
	// one peer may have here, from 64 KiB to 1 GiB. The default is 4 MiB.
	EagerCredit int
	// HeaderBudget (HEADER_BUDGET) is how many headers of messages not yet
	// received a worker holds before senders wait. The default is a million.
	HeaderBudget int

	// KeepaliveInterval (KEEPALIVE_INTERVAL) is how often a silent peer's kernel
	// is asked whether it is there, from 1 ms to 1 h. The default is 5 s.
	KeepaliveInterval time.Duration
	// CloseTimeout (CLOSE_TIMEOUT) bounds a graceful Close. The default is 5 s.
	CloseTimeout time.Duration

	// LogLevel (LOG_LEVEL) is "fatal", "error", "warn" (the default), "info", "debug" or another of UCX's levels.
	LogLevel string
	// LogFile (LOG_FILE) is "stderr" (the default), "stdout" or a path, in which
	// %p stands for the process id and %h for the host name.
	LogFile string
	// ProtoInfo (PROTO_INFO) prints each new endpoint's lanes and protocols.
	ProtoInfo bool
	// HandleErrors (HANDLE_ERRORS) is "bt" for a report when the process crashes, or "freeze"
	// to hold it for a debugger too: see package ucs/debug. The default, "none", changes nothing.
	HandleErrors string
}

// A Setting is one setting's value in force, with its source and its description.
type Setting = config.Setting

// Settings returns what [Open] would use, or the error of a bad value. It opens and changes nothing.
func (c Config) Settings() ([]Setting, error) { return settings.List(settings.Config(c)) }
