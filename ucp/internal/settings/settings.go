// Package settings turns a context's Config and the environment into values. It holds
// the option table, UCX's aliases and the built-in components, and is the only
// package of ucp that names a transport.
package settings

import (
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/gocx-project/gocx/ucp/internal/proto"
	"github.com/gocx-project/gocx/ucs/config"
	"github.com/gocx-project/gocx/ucs/log"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/cma"
	"github.com/gocx-project/gocx/uct/self"
	"github.com/gocx-project/gocx/uct/shm"
	"github.com/gocx-project/gocx/uct/tcp"
)

// Config has the fields of ucp.Config, which documents them and converts to this type.
type Config struct {
	Components []uct.Component
	Logger     *zap.Logger

	Transports     string
	NetDevices     string
	NoDirect       bool
	IBGIDIndex     *int
	IBServiceLevel int
	IBTrafficClass int

	RendezvousThreshold string
	RendezvousScheme    string
	MaxRendezvousRails  int

	CacheMaxSize    string
	CacheMaxRegions string
	NoMemoryEvents  bool

	EagerCredit  int
	HeaderBudget int

	KeepaliveInterval time.Duration
	CloseTimeout      time.Duration

	LogLevel     string
	LogFile      string
	ProtoInfo    bool
	HandleErrors string
}

// Settings is a Config with its defaults filled in and parsed. It never changes.
type Settings struct {
	Log      *zap.Logger
	CloseLog func()

	Components []uct.Component // built-in, then opt-in, including those that are not selected
	IsSelected func(name string) bool
	Transport  uct.Config

	ProtoInfo bool
	// Rendezvous starts at these sizes: -1 is by cost, math.MaxInt is never.
	IntraThreshold, InterThreshold int
	Scheme                         proto.Scheme
	MaxRails                       int

	// The registration cache's bounds: 0 is no cache, math.MaxInt is no bound.
	CacheBytes, CacheEntries int
	MemoryEvents             bool

	EagerCredit, HeaderBudget int
	CloseTimeout              time.Duration

	ReportCrashes, Freeze bool
}

// A parser fills Settings, and keeps the values that Resolve still has to act on.
type parser struct {
	Settings
	logLevel, logFile string
	protoInfoIfDebug  bool
	warnings          []string
}

func parse(c Config) (*parser, []config.Setting, error) {
	p := &parser{}
	p.Components = []uct.Component{self.Component{}, shm.Component{}, cma.Component{}, tcp.Component{}}
	for i, component := range c.Components {
		if component == nil {
			return nil, nil, fmt.Errorf("%w: Config.Components[%d] is nil", status.ErrInvalid, i)
		}
		if !p.hasComponent(component.Name()) {
			p.Components = append(p.Components, component)
		}
	}
	values, err := config.Load(p.listOptions(c))
	return p, values, err
}

func (s *Settings) hasComponent(name string) bool {
	return slices.ContainsFunc(s.Components, func(component uct.Component) bool { return component.Name() == name })
}

// List returns the value in force of every setting. It opens nothing.
func List(c Config) ([]config.Setting, error) {
	_, values, err := parse(c)
	return values, err
}

// Resolve reads the environment and opens the log.
func Resolve(c Config) (*Settings, error) {
	p, values, err := parse(c)
	if err != nil {
		return nil, err
	}
	p.Log, p.CloseLog = c.Logger, func() {}
	if p.Log == nil {
		if p.Log, p.CloseLog, err = log.New(p.logLevel, p.logFile); err != nil {
			return nil, err
		}
	}
	for _, warning := range append(p.warnings, config.CheckUnknownVariables(values)...) {
		p.Log.Warn(warning)
	}
	if p.protoInfoIfDebug {
		p.ProtoInfo = p.Log.Core().Enabled(zap.DebugLevel)
	}
	return &p.Settings, nil
}

// RendezvousThreshold returns the threshold for a message lane with that reach.
func (s *Settings) RendezvousThreshold(reach uct.Reach) int {
	if reach == uct.Network {
		return s.InterThreshold
	}
	return s.IntraThreshold
}
