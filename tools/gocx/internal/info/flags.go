package info

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"

	"github.com/spf13/pflag"

	"github.com/gocx-project/gocx/tools/gocx/internal/help"
	"github.com/gocx-project/gocx/tools/gocx/internal/memtype"
	"github.com/gocx-project/gocx/ucs/config"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct/all"
)

type options struct {
	version, build, system, devices, topology, settings bool
	context, worker, endpoint, check                    bool

	allocation *allocation // the size and type for -m

	transport                 string // empty for all
	decorate, commentDefaults bool
	filter                    string
	deviceType, placement     string
	address                   netip.Addr // to listen on and dial, if valid

	json, help bool
}

func (o *options) opensContext() bool {
	return o.context || o.worker || o.endpoint || o.allocation != nil
}

// unsupportedFlags are the flags of ucx_info that gocx does not support.
var unsupportedFlags = []struct{ short, long, reason string }{
	{"y", "types", "gocx has no C structures to list"},
	{"M", "memcpy", "there is no table of copy speeds; -s shows the one that gocx measures"},
	{"n", "endpoints", "gocx sizes nothing by an estimate of endpoints"},
	{"N", "endpoints-per-node", "gocx sizes nothing by an estimate of endpoints"},
}

// The letters of -u. The features that gocx has are always on.
const supportedFeatures = "artsmwe"

var unsupportedFeatures = map[rune]string{'x': "exported memory handles", 'd': "device-based operations"}

func parseFlags(args []string) (*options, *pflag.FlagSet, error) {
	o := &options{}
	flags := pflag.NewFlagSet("info", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.SetOutput(io.Discard)
	flags.BoolVarP(&o.version, "version", "v", false, "show the version")
	flags.BoolVarP(&o.build, "build", "b", false, "show how this binary was built")
	flags.BoolVarP(&o.system, "system", "s", false, "show the processor, kernel and limits")
	flags.BoolVarP(&o.devices, "devices", "d", false, "show transports and devices, and why any is unusable")
	flags.StringVarP(&o.transport, "transport", "t", "", "-d for the transport `name` alone")
	flags.BoolVarP(&o.topology, "topology", "T", false, "show NUMA nodes and the distances between devices")
	flags.BoolVarP(&o.settings, "config", "c", false, "show the effective settings")
	flags.BoolVarP(&o.decorate, "full", "f", false, "-c with each setting's help, syntax, default and source")
	flags.BoolVarP(&o.commentDefaults, "comment-defaults", "C", false, "-c with the unset settings commented out")
	flags.StringVarP(&o.filter, "filter", "F", "", "-c for the settings whose name contains `text`")
	flags.BoolP("all", "a", false, "the same as -c, since no setting is hidden")
	flags.BoolVarP(&o.context, "context", "p", false, "show a context: the transports that the settings enable")
	flags.BoolVarP(&o.worker, "worker", "w", false, "show a worker")
	flags.BoolVarP(&o.endpoint, "endpoint", "e", false, "show an endpoint: its lanes, and its protocols by size")
	allocation := flags.StringP("allocate", "m", "", "show a region of this `size[,type]`, and whether the peer of -e maps it")
	flags.StringVarP(&o.placement, "peer", "P", "self", "-e to a peer at `location`: self, intra or inter")
	address := flags.StringP("address", "A", "", "-e by listening on this host's `IP` and dialing it")
	ipv6 := flags.BoolP("ipv6", "6", false, "check that the address of -A is IPv6")
	flags.StringVarP(&o.deviceType, "device-type", "D", "all", "-p, -w and -e with one `type`: shm, net or self")
	features := flags.StringP("features", "u", "", "check that ucp has these `letters`: a atomics, r remote memory access,\nt tags, s streams, m active messages, w wake-up, e error handling")
	flags.BoolVar(&o.check, "check", false, "check this machine for common misconfigurations, and print a remedy for each")
	flags.BoolVar(&o.json, "json", false, "print one JSON object")
	flags.BoolVarP(&o.help, "help", "h", false, "show this help")
	var unsupportedErr error
	for _, unsupported := range unsupportedFlags {
		flags.BoolFuncP(unsupported.long, unsupported.short, "", func(string) error {
			unsupportedErr = fmt.Errorf("%w: -%s: %s", status.ErrUnsupported, unsupported.short, unsupported.reason)
			return unsupportedErr
		})
		flags.Lookup(unsupported.long).Hidden = true
	}

	err := flags.Parse(args)
	switch {
	case unsupportedErr != nil:
		return nil, nil, unsupportedErr
	case err == nil && o.help:
		return o, flags, nil
	case err == nil && flags.Changed("allocate"):
		err = o.setAllocation(*allocation)
	}
	if err == nil {
		err = o.validate(flags, *address, *ipv6)
	}
	if errors.Is(err, status.ErrUnsupported) {
		return nil, nil, err
	} else if err != nil {
		return nil, nil, fmt.Errorf("%w: %w (see gocx info -h)", status.ErrInvalid, err)
	}
	return o, flags, checkFeatures(*features)
}

// setAllocation takes SIZE[,TYPE].
func (o *options) setAllocation(text string) error {
	text, kind, typed := strings.Cut(text, ",")
	size, err := config.ParseSize(text)
	if err != nil {
		return fmt.Errorf("-m %q: %w", text, err)
	}
	if !typed {
		kind = "host"
	}
	name, err := config.ParseChoice(kind, memtype.Names...)
	if err != nil {
		return fmt.Errorf("%w: -m: ucp allocates %s memory, not %q", status.ErrUnsupported, strings.Join(memtype.Names, ", "), kind)
	}
	o.allocation = &allocation{Size: size, Memory: name}
	return nil
}

// validate checks the values, and turns on the section that each modifier belongs to.
func (o *options) validate(flags *pflag.FlagSet, address string, ipv6 bool) (err error) {
	if flags.NArg() > 0 {
		return fmt.Errorf("%q is not a flag", flags.Arg(0))
	}
	if flags.Changed("transport") {
		var names []string
		for _, component := range all.Components() {
			names = append(names, component.Name())
		}
		if o.transport, err = config.ParseChoice(o.transport, names...); err != nil {
			return fmt.Errorf("-t takes one of %s: %w", strings.Join(names, ", "), err)
		}
	}
	if o.deviceType, err = config.ParseChoice(o.deviceType, "all", "shm", "net", "self"); err != nil {
		return fmt.Errorf("-D: %w", err)
	}
	if o.placement, err = config.ParseChoice(o.placement, "self", "intra", "inter"); err != nil {
		return fmt.Errorf("-P: %w", err)
	}
	if !flags.Changed("peer") && (o.deviceType == "shm" || o.deviceType == "net") {
		o.placement = "intra" // a worker would reach itself by neither
	}
	if flags.Changed("address") {
		if o.address, err = netip.ParseAddr(strings.TrimSpace(address)); err != nil {
			return fmt.Errorf("-A: %q is not an IP address", address)
		}
		if flags.Changed("peer") && o.placement == "self" {
			return errors.New("-A dials a second worker, so -P cannot be self")
		}
	}
	if ipv6 && !o.address.Is6() {
		return errors.New("-6 needs -A with an IPv6 address")
	}
	o.devices = o.devices || o.transport != ""
	o.settings = o.settings || o.decorate || o.commentDefaults || flags.Changed("filter") || flags.Changed("all")
	o.endpoint = o.endpoint || flags.Changed("peer") || o.address.IsValid()
	if !o.version && !o.build && !o.system && !o.devices && !o.topology && !o.settings && !o.check && !o.opensContext() {
		return errors.New("choose what to show, such as -d for devices, -c for settings or -e for an endpoint")
	}
	return nil
}

func checkFeatures(letters string) error {
	for _, letter := range strings.ToLower(letters) {
		if name, absent := unsupportedFeatures[letter]; absent {
			return fmt.Errorf("%w: -u %c: ucp has no %s", status.ErrUnsupported, letter, name)
		}
		if !strings.ContainsRune(supportedFeatures+", ", letter) {
			return fmt.Errorf("%w: -u: %q is not a feature; ucp has a, r, t, s, m, w and e", status.ErrInvalid, letter)
		}
	}
	return nil
}

func formatUsage(flags *pflag.FlagSet) string {
	return "Usage: gocx info FLAGS\n\nShows what gocx can do on this machine. The short flags are ucx_info's.\n\n" + help.Flags(flags) + `
Examples:
  gocx info --check           what is wrong with this machine's limits, ports and drivers
  gocx info -d                the transports that work here, and why the others do not
  gocx info -f                every setting, explained
  gocx info -e -P intra       what a message to another process on this host goes through
`
}
