package settings

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/gocx-project/gocx/ucp/internal/proto"
	"github.com/gocx-project/gocx/ucs/config"
	"github.com/gocx-project/gocx/ucs/log"
	"github.com/gocx-project/gocx/uct"
)

const (
	defaultCacheBytes   = 1 << 30
	defaultCacheEntries = 4096
)

// listOptions defines every setting. A field of c goes through the same parser as
// its variable, so that the two have the same limits and errors.
func (p *parser) listOptions(c Config) []config.Option {
	gidIndex := ""
	if c.IBGIDIndex != nil {
		gidIndex = strconv.Itoa(*c.IBGIDIndex)
	}
	return []config.Option{{
		Name: "TLS", InUCX: true, Field: "Config.Transports", ProgramValue: c.Transports, Default: "all",
		Syntax: "all, a list of transports and aliases, or ^ and a list to leave out",
		Help: "The transports to use: self, shm, cma, tcp and any that the program links in.\n" +
			"sm and shm stand for shm and cma; mm, posix, sysv and \\shm for shm alone.\n" +
			"A transport of UCX that gocx lacks is skipped.",
		Parse: p.parseTransports,
	}, {
		Name: "NET_DEVICES", InUCX: true, Field: "Config.NetDevices", ProgramValue: c.NetDevices, Default: "all",
		Syntax: "all, a list of devices or ranges such as eth[0-3], or ^ and a list to leave out",
		Help:   "The network devices to use.",
		Parse:  p.parseNetDevices,
	}, {
		Name: "DIRECT", Field: "Config.NoDirect", ProgramValue: textIfSet(c.NoDirect, "n"), Default: "y",
		Syntax: "y or n",
		Help:   "Whether peers may read and write each other's memory, by cma or a mapped region.",
		Parse: func(value string) error {
			direct, err := config.ParseBool(value)
			p.Transport.NoDirect = !direct
			return err
		},
	}, {
		Name: "IB_GID_INDEX", InUCX: true, Field: "Config.IBGIDIndex", ProgramValue: gidIndex, Default: "auto",
		Syntax: "auto, or a number from 0 to 255",
		Help:   "The GID index for RDMA ports. auto chooses one for each peer, by type and route.",
		Parse: func(value string) error {
			_, err := config.ParseAutoInf(value, func(number string) (int, error) {
				index, err := config.ParseCount(number, 0, math.MaxUint8)
				p.Transport.GIDIndex = &index
				return index, err
			})
			return err
		},
	}, {
		Name: "IB_SL", InUCX: true, Field: "Config.IBServiceLevel", ProgramValue: textIfSet(c.IBServiceLevel, strconv.Itoa(c.IBServiceLevel)), Default: "0",
		Syntax: "a number from 0 to 15; auto means 0",
		Help:   "InfiniBand's service level, or RoCE's Ethernet priority, which goes up to 7.",
		Parse:  newByteParser(&p.Transport.ServiceLevel, 15),
	}, {
		Name: "IB_TRAFFIC_CLASS", InUCX: true, Field: "Config.IBTrafficClass", ProgramValue: textIfSet(c.IBTrafficClass, strconv.Itoa(c.IBTrafficClass)), Default: "0",
		Syntax: "a number from 0 to 255; auto means 0",
		Help:   "The traffic class of RDMA packets. On RoCE v2 its high six bits are the DSCP.",
		Parse:  newByteParser(&p.Transport.TrafficClass, math.MaxUint8),
	}, {
		Name: "RNDV_THRESH", InUCX: true, Field: "Config.RendezvousThreshold", ProgramValue: c.RendezvousThreshold, Default: "auto",
		Syntax: "auto, inf or a size such as 8k; or intra:VALUE,inter:VALUE",
		Help: "The size from which a message goes by rendezvous, within a host (intra) and\n" +
			"between hosts (inter). auto chooses by cost.",
		Parse: p.parseThresholds,
	}, {
		Name: "RNDV_SCHEME", InUCX: true, Field: "Config.RendezvousScheme", ProgramValue: c.RendezvousScheme, Default: "auto",
		Syntax: "auto, get_zcopy or am",
		Help: "How a rendezvous moves its data: the receiver reads it (get_zcopy; also get_ppln,\n" +
			"rkey_ptr), or the sender sends it in messages (am; also put_zcopy, put_ppln).",
		Parse: p.parseScheme,
	}, {
		Name: "MAX_RNDV_RAILS", InUCX: true, Field: "Config.MaxRendezvousRails",
		ProgramValue: textIfSet(c.MaxRendezvousRails, strconv.Itoa(c.MaxRendezvousRails)), Default: "4",
		Syntax: "a number, at least 1",
		Help:   "The most network devices that carry bulk data to one peer. The lower of the two\npeers' values wins, and more than 8 counts as 8.",
		Parse: func(value string) (err error) {
			p.MaxRails, err = config.ParseCount(value, 1, math.MaxInt32)
			return err
		},
	}, {
		Name: "RCACHE_MAX_SIZE", InUCX: true, Field: "Config.CacheMaxSize", ProgramValue: c.CacheMaxSize, Default: config.FormatSize(defaultCacheBytes),
		Syntax: "a size such as 256M, or inf; auto means the default",
		Help:   "The most bytes that the registration cache keeps registered.",
		Parse: func(value string) (err error) {
			p.CacheBytes, err = parseBound(value, defaultCacheBytes, config.ParseSize)
			return err
		},
	}, {
		Name: "RCACHE_MAX_REGIONS", InUCX: true, Field: "Config.CacheMaxRegions", ProgramValue: c.CacheMaxRegions, Default: strconv.Itoa(defaultCacheEntries),
		Syntax: "a number, or inf; auto means the default",
		Help:   "The most regions that the registration cache keeps registered.",
		Parse: func(value string) (err error) {
			p.CacheEntries, err = parseBound(value, defaultCacheEntries, func(number string) (int, error) { return config.ParseCount(number, 0, math.MaxInt) })
			return err
		},
	}, {
		Name: "MEM_EVENTS", InUCX: true, Field: "Config.NoMemoryEvents", ProgramValue: textIfSet(c.NoMemoryEvents, "n"), Default: "y",
		Syntax: "y or n",
		Help: "Whether the registration cache may watch for unmaps, to keep memory outside Go's\n" +
			"heap. That takes CAP_BPF and CAP_PERFMON, and slows every system call on the machine.",
		Parse: func(value string) (err error) {
			p.MemoryEvents, err = config.ParseBool(value)
			return err
		},
	}, {
		Name: "EAGER_CREDIT", Field: "Config.EagerCredit",
		ProgramValue: textIfSet(c.EagerCredit, config.FormatSize(c.EagerCredit)), Default: "4M",
		Syntax: "a size from 64K to 1G",
		Help:   "The bytes of messages not yet received that one peer may have here.\nPast that, it sends headers only.",
		Parse:  p.parseEagerCredit,
	}, {
		Name: "HEADER_BUDGET", Field: "Config.HeaderBudget",
		ProgramValue: textIfSet(c.HeaderBudget, strconv.Itoa(c.HeaderBudget)), Default: "1000000",
		Syntax: "a number, at least 1",
		Help:   "The headers of messages not yet received that a worker holds. Past that, senders wait.",
		Parse: func(value string) (err error) {
			p.HeaderBudget, err = config.ParseCount(value, 1, math.MaxInt32)
			return err
		},
	}, {
		Name: "KEEPALIVE_INTERVAL", InUCX: true, Field: "Config.KeepaliveInterval",
		ProgramValue: textIfSet(c.KeepaliveInterval, config.FormatDuration(c.KeepaliveInterval)), Default: config.FormatDuration(uct.DefaultKeepalive),
		Syntax: "a time from 1ms to 1h; auto and inf mean the default",
		Help:   "How often a silent peer's kernel is asked whether it is there. Four such times\nwithout an answer end the endpoint. This cannot be turned off.",
		Parse:  p.parseKeepalive,
	}, {
		Name: "CLOSE_TIMEOUT", Field: "Config.CloseTimeout",
		ProgramValue: textIfSet(c.CloseTimeout, config.FormatDuration(c.CloseTimeout)), Default: "5s",
		Syntax: "a time above zero",
		Help:   "How long a graceful Close waits for sends to leave, before it fails the rest.",
		Parse: func(value string) (err error) {
			if p.CloseTimeout, err = config.ParseDuration(value); err == nil && p.CloseTimeout == 0 {
				return errors.New("expected a time above zero")
			}
			return err
		},
	}, {
		Name: "LOG_LEVEL", InUCX: true, Field: "Config.LogLevel", ProgramValue: c.LogLevel, Default: "warn",
		Syntax: "fatal, error, warn, info or debug",
		Help:   "The least level to log. UCX's diag is info, and its levels from trace on are debug.",
		Parse: func(value string) error {
			p.logLevel = value
			_, err := log.ParseLevel(value)
			return err
		},
	}, {
		Name: "LOG_FILE", InUCX: true, Field: "Config.LogFile", ProgramValue: c.LogFile, Default: "stderr",
		Syntax: "stderr, stdout or a path",
		Help:   "Where the log goes. In a path, %p is the process id and %h the host name.",
		Parse: func(value string) error {
			p.logFile = value
			return nil
		},
	}, {
		Name: "PROTO_INFO", InUCX: true, Field: "Config.ProtoInfo", ProgramValue: textIfSet(c.ProtoInfo, "y"), Default: "auto",
		Syntax: "y, n or auto",
		Help:   "Whether to print each new endpoint's lanes and protocols. auto does so when the\nlog level is debug. UCX's \"used\" and glob patterns mean y.",
		Parse:  p.parseProtoInfo,
	}, {
		Name: "HANDLE_ERRORS", InUCX: true, Field: "Config.HandleErrors", ProgramValue: c.HandleErrors, Default: "none",
		Syntax: "none, or a list of bt and freeze",
		Help:   "bt prints a report when the process crashes. freeze then also stops it for a\ndebugger, and so does UCX's debug. The gocx command reports unless this is none.",
		Parse:  p.parseHandleErrors,
	}}
}

// textIfSet returns text unless field is zero.
func textIfSet[T comparable](field T, text string) string {
	var unset T
	if field == unset {
		return ""
	}
	return text
}

// newByteParser parses a field of a packet header into field.
func newByteParser(field *uint8, limit int) func(string) error {
	return func(value string) error {
		number, err := parseBound(value, 0, func(number string) (int, error) { return config.ParseCount(number, 0, limit) })
		if number > limit {
			return fmt.Errorf("expected a number from 0 to %d", limit)
		}
		*field = uint8(number)
		return err
	}
}

// parseBound parses a number, "inf" as math.MaxInt, or "auto" as defaultValue.
func parseBound(value string, defaultValue int, parse func(string) (int, error)) (int, error) {
	bound, err := config.ParseAutoInf(value, parse)
	if bound == config.Auto {
		return defaultValue, err
	}
	return bound, err
}

func (p *parser) parseThresholds(value string) error {
	sizes, err := config.ParseKeyed(value, "auto", "intra", "inter")
	if err != nil {
		return err
	}
	if p.IntraThreshold, err = config.ParseAutoInf(sizes[0], config.ParseSize); err != nil {
		return err
	}
	p.InterThreshold, err = config.ParseAutoInf(sizes[1], config.ParseSize)
	return err
}

func (p *parser) parseScheme(value string) error {
	name, err := config.ParseChoice(value, "auto", "get_zcopy", "am", "get_ppln", "rkey_ptr", "put_zcopy", "put_ppln")
	switch name {
	case "auto":
		p.Scheme = proto.Auto
	case "get_zcopy", "get_ppln", "rkey_ptr":
		p.Scheme = proto.Get
	default:
		// A put could not be recalled from a receive buffer; messages are the other way for the sender to drive.
		p.Scheme = proto.Copy
	}
	return err
}

func (p *parser) parseEagerCredit(value string) (err error) {
	const minimum, maximum = 64 << 10, 1 << 30
	if p.EagerCredit, err = config.ParseSize(value); err == nil && (p.EagerCredit < minimum || p.EagerCredit > maximum) {
		return fmt.Errorf("expected a size from %s to %s", config.FormatSize(minimum), config.FormatSize(maximum))
	}
	return err
}

func (p *parser) parseKeepalive(value string) error {
	interval, err := config.ParseAutoInf(value, config.ParseDuration)
	switch {
	case err != nil:
		return err
	case interval == config.Auto || interval == config.Inf:
		interval = uct.DefaultKeepalive
	case interval < time.Millisecond || interval > time.Hour:
		return errors.New("expected a time from 1ms to 1h")
	}
	p.Transport.Keepalive = interval
	return nil
}

func (p *parser) parseProtoInfo(value string) error {
	if strings.ContainsAny(value, "*?[") {
		value = "y"
	}
	word, err := config.ParseSwitch(value, "auto", "used")
	p.ProtoInfo, p.protoInfoIfDebug = word == "y" || word == "used", word == "auto"
	return err
}

func (p *parser) parseHandleErrors(value string) error {
	for _, item := range config.SplitList(value) {
		mode, err := config.ParseChoice(item, "none", "bt", "freeze", "debug")
		if err != nil {
			return err
		}
		p.ReportCrashes = p.ReportCrashes || mode != "none"
		p.Freeze = p.Freeze || mode == "freeze" || mode == "debug"
	}
	return nil
}
