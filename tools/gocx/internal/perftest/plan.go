package perftest

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/gocx-project/gocx/ucs/config"
	"github.com/gocx-project/gocx/ucs/status"
)

// A plan is a test that the client will run.
type plan struct {
	params
	test *test // nil for a sweep
	rank float64

	names  []string // in a batch, one from each file
	origin string   // the lines that they are on
}

// A testFlag is one flag that describes a test, from the command line or a batch file.
type testFlag struct{ letter, value string }

// unsupportedFlags are the flags of ucx_perftest that gocx does not support.
var unsupportedFlags = []struct {
	letter, feature string
	bare            bool // takes no value
}{
	{letter: "a", feature: "accelerator devices"},
	{letter: "L", feature: "device cooperation levels"},
	{letter: "F", feature: "device flow control"},
	{letter: "Y", feature: "device channels"},
	{letter: "B", feature: "non-blocking registration", bare: true},
	{letter: "K", feature: "set-up by InfiniBand MADs"},
	{letter: "q", feature: "hiding errors; redirect standard error", bare: true},
	{letter: "W", feature: "a window for a transport's flow control, which is its own"},
	{letter: "A", feature: "asynchronous progress modes"},
	{letter: "g", feature: "offload daemons"},
	{letter: "G", feature: "offload daemons"},
}

// thousands matches a list of sizes that may well be meant as one number.
var thousands = regexp.MustCompile(`^\d{1,3}(,\d{3})+$`)

// neutralValues are flag values that match the behaviour of every test.
var neutralValues = map[string]string{"E": "poll", "M": "single", "T": "1", "i": "0", "O": "1"}

// newPlan returns the defaults, and the flags that change them.
func newPlan() (*plan, *pflag.FlagSet) {
	p := &plan{Size: 8, Iterations: 1_000_000, Warmup: -1, Threads: 1, rank: 50}
	flags := newFlagSet()
	flags.FuncP("test", "t", "the `test` to run; without one, a table of latency and bandwidth by size", func(name string) (err error) {
		p.test, err = findTest(name)
		return err
	})
	flags.FuncP("size", "s", "message `size`, such as 64k, or its parts, such as 16,48 or 1k:8 (default 8)", p.setSize)
	defineCountFlag(flags, &p.Iterations, "iterations", "n", 1, maxIterations, "`count` of iterations (default 1000000)")
	defineCountFlag(flags, &p.Warmup, "warmup", "w", 0, maxIterations, "`count` of warm-up iterations (default 10000, or fewer for a short test)")
	defineCountFlag(flags, &p.Window, "window", "O", 0, maxWindow, "`count` of outstanding operations (default as listed above)")
	defineCountFlag(flags, &p.Header, "header", "H", 0, maxSize, "active message header `size`: ucp adds it (default 0), uct includes it (8)")
	flags.BoolVarP(&p.Verify, "verify", "V", false, "check every byte received")
	flags.FuncP("percentile", "R", "percentile `rank` to report (default 50)", p.setRank)
	flags.FuncP("layout", "D", "`layout`: for ucp SEND[,RECV] of contig (default) or iov; for uct short (default), bcopy or zcopy", p.setLayout)
	flags.BoolVarP(&p.IdleTarget, "idle-target", "o", false, "make no progress at the target of a one-sided test")
	flags.FuncP("memory", "m", "ucp: memory `types` SEND[,RECV] of host (default), pinned, cuda or cuda-managed", p.setMemory)

	flags.FuncP("threads", "T", "ucp: `count` of threads, each with a worker of its own (default 1)", p.setThreads)
	defineModeFlag(flags, &p.Multi, "thread-mode", "M", "ucp: `mode` single (default) or serialized for a single-owner worker, or multi", "multi", "single", "serialized")
	defineModeFlag(flags, &p.Sleep, "wait", "E", "ucp: `mode` poll (default), or sleep on the worker's descriptor", "sleep", "poll")
	flags.FuncP("stride", "i", "ucp: `distance` between the starts of an iov's parts (default 0: no gaps)", func(text string) (err error) {
		p.Stride, err = config.ParseSize(text)
		return err
	})
	flags.BoolVarP(&p.Registered, "registered", "z", false, "ucp: use slices of an allocated region as buffers")
	flags.BoolVarP(&p.Wildcard, "wildcard", "C", false, "ucp: receive with a wildcard tag")
	flags.BoolVarP(&p.Unexpected, "unexpected", "U", false, "ucp: receive a tagged message only once a probe has found it")
	flags.BoolVarP(&p.CopyOut, "copy", "y", false, "ucp: copy an active message's data out in its handler")
	defineModeFlag(flags, &p.Partial, "read", "r", "ucp: stream `mode` recv (default) to read whole messages, or recv_data as bytes come", "recv_data", "recv")
	flags.BoolP("wakeup", "I", false, "accepted: wake-up is always on")
	flags.BoolP("errors", "e", false, "accepted: failure detection is always on")

	flags.FuncP("transport", "x", "uct: the transport's `name` (default shm; self with -l, tcp for messages to HOST)", func(name string) error {
		component, err := findComponent(name)
		if err == nil {
			p.Transport = component.Name()
		}
		return err
	})
	flags.StringVarP(&p.Device, "device", "d", "", "uct: the device's `name`; a server's own overrides the client's")

	for _, entry := range unsupportedFlags {
		name := "ucx-" + entry.letter
		flags.FuncP(name, entry.letter, "", func(string) error { return unsupportedf("-%s (%s)", entry.letter, entry.feature) })
		flags.Lookup(name).Hidden = true
		if entry.bare {
			flags.Lookup(name).NoOptDefVal = "y"
		}
	}
	return p, flags
}

// defineModeFlag defines a flag that takes one of some words, of which the first turns it on.
func defineModeFlag(flags *pflag.FlagSet, on *bool, name, letter, usage string, words ...string) {
	flags.FuncP(name, letter, usage, func(text string) error {
		word, err := config.ParseChoice(text, words...)
		*on = word == words[0]
		return err
	})
}

// setSize takes a list of sizes, in which SIZE:COUNT repeats one.
func (p *params) setSize(text string) error {
	p.Size = 0
	p.Parts = nil
	for item := range strings.SplitSeq(text, ",") {
		item, times, repeated := strings.Cut(item, ":")
		size, err := config.ParseSize(item)
		repeats := 1
		if repeated && err == nil {
			repeats, err = config.ParseCount(times, 1, maxParts)
		}
		switch {
		case err != nil:
			return err
		case size > maxSize:
			return fmt.Errorf("%d bytes, where the limit is %d", size, maxSize)
		case len(p.Parts)+repeats > maxParts:
			return fmt.Errorf("more than %d parts", maxParts)
		}
		p.Size = p.Size + size*repeats
		p.Parts = append(p.Parts, slices.Repeat([]int{size}, repeats)...)
	}
	if len(p.Parts) == 1 {
		p.Parts = nil
	}
	return nil
}

func (p *plan) setRank(text string) (err error) {
	if p.rank, err = strconv.ParseFloat(strings.TrimSpace(text), 64); err != nil || !(p.rank >= 0 && p.rank <= 100) {
		return errors.New("a percentile rank is a number from 0 to 100")
	}
	return nil
}

func (p *params) setThreads(text string) (err error) {
	if strings.Contains(text, ":") {
		return unsupportedf("-T %s (blocks of threads on an accelerator)", status.Printable(text))
	}
	p.Threads, err = config.ParseCount(text, 1, maxThreads)
	return err
}

func (p *params) setLayout(text string) error {
	switch layout := normalizeList(text); layout {
	case layoutShort, layoutBuffered, layoutZeroCopy:
		p.Layout = layout
	case "shortiov":
		return unsupportedf("-D shortiov: a transport takes contiguous memory")
	case "contig", "iov", "contig,contig", "contig,iov", "iov,contig", "iov,iov":
		p.SendVector = strings.HasPrefix(layout, "iov")
		p.RecvVector = strings.HasSuffix(layout, ",iov")
	default:
		return errors.New("uct takes short, bcopy or zcopy, and ucp one or two of contig and iov")
	}
	return nil
}

// applyTestFlags reports an invalid value in preference to an unsupported one.
func applyTestFlags(testFlags []testFlag) (*plan, error) {
	p, flags := newPlan()
	var unsupportedErr error
	for _, c := range testFlags {
		flag := flags.ShorthandLookup(c.letter)
		switch err := flag.Value.Set(c.value); {
		case errors.Is(err, status.ErrUnsupported):
			unsupportedErr = cmp.Or(unsupportedErr, err)
		case errors.Is(err, status.ErrInvalid):
			return nil, err
		case err != nil:
			return nil, invalidf("%q for -%s, --%s: %w", c.value, c.letter, flag.Name, err)
		}
	}
	return p, unsupportedErr
}

// checkApplies returns why the flag does not apply to t, or nil. A nil t is the sweep.
func (c testFlag) checkApplies(t *test) error {
	subject := "the table by size"
	if t == nil {
		t = sweepTests()[1]
	} else {
		subject = t.name
	}
	value := normalizeList(c.value)
	switch neutral, has := neutralValues[c.letter]; {
	case has && value == neutral:
	case c.letter == "O" && t.mode == pingPong && value != "0":
		return fmt.Errorf("-O is not for %s, which has one message in flight", subject)
	case c.letter == "D" && slices.Contains(transportLayouts, value) != (t.layer == transportLayer):
		return fmt.Errorf("-D %s is not for %s, a test of the %s", value, subject, t.layer)
	case strings.Contains(specialFlags, c.letter) && !strings.Contains(t.flags+layerFlags[t.layer], c.letter):
		hint := map[string]string{"x": ": set GOCX_TLS", "d": ": set GOCX_NET_DEVICES"}[c.letter]
		return fmt.Errorf("-%s is not for %s%s", c.letter, subject, hint)
	}
	return nil
}

func hasFlag(testFlags []testFlag, letter string) bool {
	return slices.ContainsFunc(testFlags, func(c testFlag) bool { return c.letter == letter })
}

// resolve returns the plan for testFlags, of which a later one overrides an earlier one.
func (o *options) resolve(testFlags []testFlag) (*plan, error) {
	p, err := applyTestFlags(testFlags)
	if err != nil {
		return nil, err
	}
	for _, c := range testFlags {
		if err := c.checkApplies(p.test); err != nil {
			return nil, invalidf("%w", err)
		}
		if c.letter == "s" && thousands.MatchString(c.value) && !p.SendVector && !p.RecvVector {
			return nil, invalidf("-s %s: a comma separates parts; leave it out of one size, or end a list in B", c.value)
		}
	}
	if p.test == nil {
		return p, o.checkGPU(p)
	}
	if p.test.layer == transportLayer {
		p.Transport = cmp.Or(p.Transport, o.defaultTransport(p.test))
		p.Layout = cmp.Or(p.Layout, layoutShort)
		if p.test.op == opMessage && !hasFlag(testFlags, "H") {
			p.Header = uctHeaderSize
		}
	}
	p.params = p.withDefaults(p.test)
	if _, err = p.check(); err != nil {
		return nil, err
	}
	return p, o.checkGPU(p)
}

func (o *options) defaultTransport(t *test) string {
	switch {
	case o.loopback:
		return "self"
	case o.pair || t.op.oneSided():
		return "shm"
	}
	return "tcp"
}
