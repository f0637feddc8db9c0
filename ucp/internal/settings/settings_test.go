package settings

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/gocx-project/gocx/ucp/internal/proto"
	"github.com/gocx-project/gocx/ucs/config"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// setEnvironment replaces the environment's settings with these NAME=value pairs.
func setEnvironment(t *testing.T, variables ...string) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "GOCX_") || strings.HasPrefix(name, "UCX_") {
			t.Setenv(name, "") // restores it afterwards
			_ = os.Unsetenv(name)
		}
	}
	for _, entry := range variables {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
}

// configOutcome is the part of settings that can be compared.
type configOutcome struct {
	Selected       []string
	Transport      uct.Config
	ProtoInfo      bool
	Host, Network  int
	Scheme         proto.Scheme
	Credit, Budget int
	CloseTimeout   time.Duration

	Rails, CacheBytes, CacheEntries int
}

func resolveOutcome(t *testing.T, c Config) configOutcome {
	t.Helper()
	s, err := Resolve(c)
	if err != nil {
		t.Fatal(err)
	}
	defer s.CloseLog()
	outcome := configOutcome{
		nil, s.Transport, s.ProtoInfo, s.IntraThreshold, s.InterThreshold, s.Scheme, s.EagerCredit, s.HeaderBudget, s.CloseTimeout,
		s.MaxRails, s.CacheBytes, s.CacheEntries,
	}
	for _, component := range s.Components {
		if s.IsSelected(component.Name()) {
			outcome.Selected = append(outcome.Selected, component.Name())
		}
	}
	return outcome
}

func TestValues(t *testing.T) {
	everything := func(o *configOutcome) {
		*o = configOutcome{
			[]string{"tcp"}, uct.Config{NetDevices: []string{"lo"}, Keepalive: 90 * time.Second, NoDirect: true, GIDIndex: new(0)},
			true, 0, math.MaxInt, proto.Get, 64 << 10, 1, 1500 * time.Microsecond, 1, math.MaxInt, 0,
		}
	}
	for name, test := range map[string]struct {
		config    Config
		variables []string
		change    func(*configOutcome)
	}{
		"defaults": {change: func(*configOutcome) {}},
		"fields beat variables": {
			Config{
				Transports: "tcp", NetDevices: "lo", NoDirect: true, IBGIDIndex: new(0), RendezvousThreshold: "intra:0,inter:inf",
				RendezvousScheme: "get_zcopy", MaxRendezvousRails: 1, EagerCredit: 64 << 10, HeaderBudget: 1,
				KeepaliveInterval: 90 * time.Second, CloseTimeout: 1500 * time.Microsecond, ProtoInfo: true,
				CacheMaxSize: "inf", CacheMaxRegions: "0",
			},
			[]string{"GOCX_TLS=shm", "GOCX_DIRECT=y", "GOCX_IB_GID_INDEX=bad", "UCX_RNDV_THRESH=1M", "GOCX_HEADER_BUDGET=9"},
			everything,
		},
		"variables as people type them": {
			variables: []string{
				"GOCX_TLS= TCP ,\r", "UCX_TLS=shm", "UCX_NET_DEVICES=LO", "GOCX_DIRECT=No", "UCX_IB_GID_INDEX=0", "UCX_RNDV_THRESH=INF, Intra: 0",
				"UCX_RNDV_SCHEME=RKEY_PTR", "UCX_MAX_RNDV_RAILS=1", "GOCX_EAGER_CREDIT=64 KB", "GOCX_HEADER_BUDGET= 1", "UCX_HANDLE_ERRORS=freeze, None",
				"UCX_KEEPALIVE_INTERVAL=1.5m", "GOCX_CLOSE_TIMEOUT=1.5ms", "UCX_PROTO_INFO=*tag*", "UCX_RCACHE_MAX_SIZE= Inf", "UCX_RCACHE_MAX_REGIONS=0 ",
			},
			change: everything,
		},
		"UCX lacks these": {variables: []string{"UCX_DIRECT=n", "UCX_EAGER_CREDIT=1", "UCX_CLOSE_TIMEOUT=1"}, change: func(*configOutcome) {}},
		"packet marks": {
			Config{IBServiceLevel: 3}, []string{"UCX_IB_SL=1", "UCX_IB_TRAFFIC_CLASS= 106"},
			func(o *configOutcome) { o.Transport.ServiceLevel, o.Transport.TrafficClass = 3, 106 },
		},
		"automatic marks": {variables: []string{"UCX_IB_SL=auto", "UCX_IB_TRAFFIC_CLASS=Auto"}, change: func(*configOutcome) {}},
		"keepalive stays": {variables: []string{"UCX_KEEPALIVE_INTERVAL=inf"}, change: func(*configOutcome) {}},
		"automatic cache": {variables: []string{"UCX_RCACHE_MAX_SIZE=auto", "UCX_RCACHE_MAX_REGIONS=AUTO"}, change: func(*configOutcome) {}},
		"cache by size": {
			variables: []string{"UCX_RCACHE_MAX_SIZE=256mb", "UCX_RCACHE_MAX_REGIONS=inf"},
			change:    func(o *configOutcome) { o.CacheBytes, o.CacheEntries = 256<<20, math.MaxInt },
		},
		"one threshold":   {variables: []string{"UCX_RNDV_THRESH=inter:8k"}, change: func(o *configOutcome) { o.Network = 8192 }},
		"put is a copy":   {variables: []string{"UCX_RNDV_SCHEME=put_zcopy"}, change: func(o *configOutcome) { o.Scheme = proto.Copy }},
		"debug explains":  {variables: []string{"UCX_LOG_LEVEL=TRACE"}, change: func(o *configOutcome) { o.ProtoInfo = true }},
		"unless told not": {variables: []string{"UCX_LOG_LEVEL=debug", "UCX_PROTO_INFO=n"}, change: func(*configOutcome) {}},
	} {
		t.Run(name, func(t *testing.T) {
			setEnvironment(t, test.variables...)
			expected := configOutcome{
				[]string{"self", "shm", "cma", "tcp"}, uct.Config{Keepalive: 5 * time.Second},
				false, -1, -1, proto.Auto, 4 << 20, 1_000_000, 5 * time.Second, 4, 1 << 30, 4096,
			}
			test.change(&expected)
			if diff := cmp.Diff(expected, resolveOutcome(t, test.config)); diff != "" {
				t.Errorf("(-expected +got):\n%s", diff)
			}
		})
	}
}

// nameOnlyComponent stands for an opt-in transport, which resolving never opens.
type nameOnlyComponent struct {
	uct.Component
	name string
}

func (c nameOnlyComponent) Name() string { return c.name }

func TestTransportLists(t *testing.T) {
	setEnvironment(t)
	var optIn []uct.Component
	for _, name := range []string{"rc_mlx5", "tcp", "cuda_ipc", "Mine", "rc_mlx5"} {
		optIn = append(optIn, nameOnlyComponent{name: name})
	}
	for list, expected := range map[string]string{
		"all":                "self shm cma tcp rc_mlx5 cuda_ipc Mine",
		"sm":                 "shm cma",
		"shm,self":           "self shm cma",
		`\shm`:               "shm",
		`\posix`:             "shm",
		"mm,sysv":            "shm",
		"^ SHM, mine":        "self tcp rc_mlx5 cuda_ipc",
		"^ib,cuda,cma":       "self shm tcp Mine",
		"rc,cuda":            "rc_mlx5 cuda_ipc",
		"rc_v,ud,xpmem,tcp":  "tcp",
		"rc_x,tcp:aux":       "rc_mlx5",
		"^ud:aux,tcp:AUX,dc": "self shm cma tcp rc_mlx5 cuda_ipc Mine",
	} {
		got := resolveOutcome(t, Config{Components: optIn, Transports: list}).Selected
		if diff := cmp.Diff(strings.Fields(expected), got); diff != "" {
			t.Errorf("%s (-expected +got):\n%s", list, diff)
		}
	}
}

func TestDeviceLists(t *testing.T) {
	present := []string{"lo", "enP1s0", "eth0", "eth1", "mlx5_0:1", "mlx5_0:2"}
	for text, expected := range map[string]struct{ use, message string }{
		"enp1s0, eth[0-1]":             {use: "enP1s0 eth0 eth1"},
		"mlx5_0":                       {use: "mlx5_0:1 mlx5_0:2"},
		"^lo,docker0,mlx5_0:2":         {use: "enP1s0 eth0 eth1 mlx5_0:1"},
		"eth0,eth7":                    {"eth0", `no network device "eth7"`},
		"mlx5_4:1":                     {"mlx5_4:1", `no network device "mlx5_4:1"`},
		"eht0":                         {"", `the nearest is "eth0"`},
		"^lo,enP1s0,eth[0-9],mlx5_0,x": {"", "no device is left"},
	} {
		list, err := config.ParseList(text)
		if err != nil {
			t.Fatal(err)
		}
		var p parser
		err = p.selectDevices(list, present)
		message := strings.Join(p.warnings, "")
		if err != nil {
			message = err.Error()
		}
		use := strings.Join(p.Transport.NetDevices, " ")
		if use != expected.use || (err != nil) != (use == "") || (message == "") != (expected.message == "") || !strings.Contains(message, expected.message) {
			t.Errorf("%s: use %q, warnings %q, error %v; expected %+v", text, use, p.warnings, err, expected)
		}
	}
}

func TestBadVariables(t *testing.T) {
	for variable, phrase := range map[string]string{
		"GOCX_TLS=shm,tpc":           `nearest valid value is "tcp"`,
		"UCX_TLS=tcp,^shm":           "at the start",
		"UCX_NET_DEVICES=loo":        `nearest is "lo"`,
		"GOCX_DIRECT=nope":           `"no"`,
		"UCX_IB_SL=16":               "0 to 15",
		"UCX_IB_TRAFFIC_CLASS=inf":   "0 to 255",
		"UCX_IB_GID_INDEX=256":       "0 to 255",
		"UCX_RNDV_THRESH=intro:8k":   `"intra"`,
		"UCX_RNDV_THRESH=inter:":     "a size such as",
		"UCX_RNDV_THRESH=-1":         "a size such as",
		"UCX_RNDV_SCHEME=get_copy":   `"get_zcopy"`,
		"UCX_MAX_RNDV_RAILS=0":       "from 1",
		"UCX_RCACHE_MAX_SIZE=-1":     "a size such as",
		"UCX_RCACHE_MAX_SIZE=ifn":    `"inf"`,
		"UCX_RCACHE_MAX_REGIONS=-1":  "from 0",
		"GOCX_EAGER_CREDIT=65535":    "from 64K to 1G",
		"GOCX_EAGER_CREDIT=2G":       "from 64K to 1G",
		"GOCX_HEADER_BUDGET=0":       "from 1",
		"UCX_KEEPALIVE_INTERVAL=0":   "from 1ms to 1h",
		"GOCX_CLOSE_TIMEOUT=inf":     "a time such as",
		"GOCX_CLOSE_TIMEOUT=0":       "above zero",
		"UCX_LOG_LEVEL=debgu":        `"debug"`,
		"UCX_PROTO_INFO=yess":        `"yes"`,
		"UCX_HANDLE_ERRORS=bt,freez": `"freeze"`,
	} {
		setEnvironment(t, variable)
		name, value, _ := strings.Cut(variable, "=")
		_, err := Resolve(Config{})
		if !errors.Is(err, status.ErrInvalid) || !strings.Contains(err.Error(), name+`="`+value+`"`) || !strings.Contains(err.Error(), phrase) {
			t.Errorf("%s: got %v, expected an error with %q", variable, err, phrase)
		}
	}
}

func TestBadFields(t *testing.T) {
	setEnvironment(t)
	for phrase, c := range map[string]Config{
		"Config.Components[0]":     {Components: []uct.Component{nil}},
		"Config.EagerCredit":       {EagerCredit: -4096},
		"Config.HeaderBudget":      {HeaderBudget: -1},
		"Config.KeepaliveInterval": {KeepaliveInterval: 5}, // nanoseconds
		"Config.CloseTimeout":      {CloseTimeout: -time.Second},
		"Config.IBGIDIndex":        {IBGIDIndex: new(-1)},
		"absent/log":               {LogFile: filepath.Join(t.TempDir(), "absent/log")},
	} {
		if _, err := Resolve(c); !errors.Is(err, status.ErrInvalid) || !strings.Contains(err.Error(), phrase) {
			t.Errorf("got %v, expected an error with %q", err, phrase)
		}
	}
}

func TestWarnsThroughTheEmbeddersLogger(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	setEnvironment(t, "GOCX_RNDV_TRESH=8k", "GOCX_TEST_ROLE=x", "UCX_ZCOPY_THRESH=1", "GOCX_LOG_FILE="+path)
	core, logged := observer.New(zap.InfoLevel)
	resolveOutcome(t, Config{Logger: zap.New(core)})
	if entries := logged.All(); len(entries) != 1 || !strings.HasSuffix(entries[0].Message, "the nearest is GOCX_RNDV_THRESH") {
		t.Errorf("logged %v", entries)
	}
	if _, err := os.Stat(path); err == nil {
		t.Error("the log file was created beside the embedder's logger")
	}
}

func TestFieldsVariablesAndManualAgree(t *testing.T) {
	setEnvironment(t)
	found, err := List(Config{})
	if err != nil {
		t.Fatal(err)
	}
	manual, err := os.ReadFile("../../../docs/settings.md")
	if err != nil {
		t.Fatal(err)
	}
	expected, got := []string{}, []string{"Config.Components", "Config.Logger"}
	for field := range reflect.TypeFor[Config]().Fields() {
		expected = append(expected, "Config."+field.Name)
	}
	for _, s := range found {
		got = append(got, s.Field)
		inUCX := map[bool]string{true: "yes", false: "no"}[s.UCXName != ""]
		row := "| `" + s.Name + "` | `" + strings.TrimPrefix(s.Field, "Config.") + "` | " + inUCX + " | `" + s.Default + "` |"
		if !strings.Contains(string(manual), row) {
			t.Errorf("docs/settings.md lacks the row %s", row)
		}
	}
	slices.Sort(expected)
	slices.Sort(got)
	if diff := cmp.Diff(expected, got); diff != "" {
		t.Errorf("(-fields +settings):\n%s", diff)
	}
}
