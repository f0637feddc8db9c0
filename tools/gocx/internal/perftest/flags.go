package perftest

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"

	"github.com/gocx-project/gocx/tools/gocx/internal/help"
	"github.com/gocx-project/gocx/ucs/config"
)

const defaultPort = 13337

// options is the command line.
type options struct {
	plan       // on a server or with a batch, only the flags as given, without defaults
	testFlags  []testFlag
	batchFiles []string
	given      func(letter string) bool

	host, bind                 string
	port                       int
	ipv6                       bool
	pair, pairServer, loopback bool
	cpus                       []int
	ignored                    string // flags that a server ignores

	finalOnly, csv, json, commas, extra bool
}

func newFlagSet() *pflag.FlagSet {
	flags := pflag.NewFlagSet("perftest", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.SetOutput(io.Discard)
	return flags
}

// defineFlags returns the flags that hold for a whole session.
func (o *options) defineFlags() *pflag.FlagSet {
	flags := newFlagSet()
	flags.BoolVar(&o.pair, "pair", false, "start the server too, on this host")
	flags.BoolVarP(&o.loopback, "loopback", "l", false, "send to this process itself")
	flags.StringArrayVarP(&o.batchFiles, "batch", "b", nil, "run each line of `file`: a name and a test's flags; several files combine")
	flags.FuncP("cpus", "c", "run on this `list` of CPUs, such as 0,2-3; --pair gives each process half (default a core a thread)", o.setCPUs)

	o.port = defaultPort
	defineCountFlag(flags, &o.port, "port", "p", 0, 65535, "the server's TCP `port`; 0 has it pick one (default 13337)")
	flags.StringVar(&o.bind, "bind", "", "the `address` that a server listens on (default all)")
	flags.BoolVarP(&o.ipv6, "ipv6", "6", false, "reach the server by IPv6 only")

	flags.BoolVarP(&o.finalOnly, "final", "f", false, "print only the final numbers")
	flags.BoolVarP(&o.csv, "csv", "v", false, "print CSV")
	flags.BoolVar(&o.json, "json", false, "print JSON")
	flags.BoolVarP(&o.commas, "separators", "N", false, "print thousands separators")
	flags.BoolVarP(&o.extra, "explain", "X", false, "print the lanes and protocols used")

	flags.BoolVar(&o.pairServer, pairServerFlag, false, "")
	flags.Lookup(pairServerFlag).Hidden = true
	return flags
}

// defineCountFlag defines a decimal flag. pflag's own would read 010 as eight.
func defineCountFlag(flags *pflag.FlagSet, into *int, name, letter string, minimum, maximum int, usage string) {
	flags.FuncP(name, letter, usage, func(text string) (err error) {
		*into, err = config.ParseCount(text, minimum, maximum)
		return err
	})
}

func (o *options) setCPUs(text string) (err error) {
	o.cpus, err = parseCPUs(text)
	return err
}

func formatUsage() string {
	text := `Usage: gocx perftest --pair [-t TEST] [flags]   both sides on this host
       gocx perftest [flags]                    a server, for one client
       gocx perftest HOST [-t TEST] [flags]     a client
`
	for i, t := range tests {
		if i == 0 || t.layer != tests[i-1].layer {
			text += fmt.Sprintf("\nTests of the %s, with the default of -O:\n", t.layer)
		}
		text += fmt.Sprintf("  %-13s%3d  %s\n", t.name, t.window, t.title)
	}
	_, testFlags := newPlan()
	return text + "\nFlags:\n" + help.Flags(new(options).defineFlags()) + "\nFlags of a test, also for a batch file:\n" + help.Flags(testFlags) +
		"\nThe ucp tests take their transports from GOCX_TLS and GOCX_NET_DEVICES.\n"
}

// splitArgs returns the flags that describe a test and the words that are no flags. It gives each of session's flags to set.
func splitArgs(args []string, session *pflag.FlagSet, set func(name, value string) error) (testFlags []testFlag, words []string, err error) {
	_, flags := newPlan()
	flags.AddFlagSet(session)
	err = flags.ParseAll(args, func(flag *pflag.Flag, value string) error {
		if session.Lookup(flag.Name) != nil {
			return set(flag.Name, value)
		}
		testFlags = append(testFlags, testFlag{flag.Shorthand, value})
		return nil
	})
	if err != nil && !errors.Is(err, pflag.ErrHelp) {
		err = invalidf("%s", strings.TrimPrefix(err.Error(), "invalid argument "))
	}
	return testFlags, flags.Args(), err
}

// parseFlags returns [pflag.ErrHelp] if it has printed the usage.
func parseFlags(args []string, stdout io.Writer) (*options, error) {
	o := &options{}
	flags := o.defineFlags()
	testFlags, words, err := splitArgs(args, flags, flags.Set)
	if errors.Is(err, pflag.ErrHelp) {
		if _, failed := io.WriteString(stdout, formatUsage()); failed != nil {
			return nil, failed
		}
	}
	if err != nil {
		return nil, err
	}
	o.testFlags = testFlags
	o.given = func(letter string) bool {
		flag := flags.ShorthandLookup(letter)
		return flag != nil && flag.Changed || hasFlag(testFlags, letter)
	}
	if err := o.resolveRole(words); err != nil {
		return nil, err
	}
	resolve := o.resolve
	if o.isServer() || o.given("b") {
		resolve = applyTestFlags
	}
	p, err := resolve(testFlags)
	if err != nil {
		return nil, err
	}
	o.plan = *p
	if o.isServer() {
		o.ignored = o.givenOf("btsnwOHVRDomTMEizCUyrxfvNX")
	}
	return o, nil
}

func normalizeList(text string) string {
	return strings.ToLower(strings.Join(config.SplitList(text), ","))
}

func (o *options) isServer() bool { return o.host == "" && !o.pair && !o.loopback }

// givenOf lists those of the flags that are on the command line.
func (o *options) givenOf(letters string) string {
	var list []string
	for letter := range strings.SplitSeq(letters, "") {
		if o.given(letter) {
			list = append(list, "-"+letter)
		}
	}
	return strings.Join(list, " ")
}

func (o *options) resolveRole(args []string) error {
	if len(args) > 0 {
		o.host = strings.Trim(args[0], " \t\r\n[]")
		if o.host == "" {
			return invalidf("the server's name is empty")
		}
	}
	switch {
	case len(args) > 1:
		return invalidf("%q follows the server's name, %q", args[1], args[0])
	case o.pair && o.loopback, o.host != "" && (o.pair || o.loopback):
		return invalidf("choose one of --pair, -l and a server's name")
	case (o.pair || o.loopback) && o.givenOf("p6") != "":
		return invalidf("%s: with --pair or -l there is no server to reach", o.givenOf("p6"))
	case o.bind != "" && !o.isServer():
		return invalidf("--bind is for a server")
	case o.host != "" && o.port == 0:
		return invalidf("-p 0: a client needs the port that its server printed")
	case o.csv && o.json:
		return invalidf("choose one of -v and --json")
	}
	return nil
}
