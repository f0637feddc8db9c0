package monitor

import (
	"strconv"

	"github.com/gocx-project/gocx/ucs/debug/internal/bare"
)

const (
	ownModule = "github.com/gocx-project/gocx/"
	// It only carries calls into C, as the runtime does.
	puregoModule = "github.com/ebitengine/purego"
)

// A faultInfo is the cause of a crash, parsed from the runtime's output up to the end of the first goroutine's stack.
type faultInfo struct {
	modules string // see ModulesVariable

	signal      string
	code        int32 // si_code
	pc, address uint64
	hasAddress  bool
	inC         bool
	running     bool   // the goroutine was running; in a deadlock none is
	function    string // of a frame whose position comes next
	// The innermost frames that are not the standard library's, and not gocx's either.
	frame, caller frame
}

type frame struct{ function, position string }

func (f frame) String() string { return f.function + " at " + f.position }

func (f frame) inGocx() bool { return bare.HasPrefix(f.function, ownModule) }

// Values of si_code. Those above zero are the kernel's.
const (
	byKill   = 0
	byTgkill = -6
	noDetail = 0x80
)

// readCause takes a line before the stack. A signal has one of these forms:
//
//	[signal SIGSEGV: segmentation violation code=0x1 addr=0x0 pc=0x4a5b6c]
//
//	SIGSEGV: segmentation violation
//	PC=0x7f01a2b3c4d5 m=0 sigcode=1 addr=0x0
func (c *faultInfo) readCause(line string) {
	switch {
	case bare.HasPrefix(line, "[signal "):
		c.signal, _, _ = bare.Cut(line[len("[signal "):], " code=")
		c.readNumbers(line, " pc=", " code=")
	case bare.HasPrefix(line, "SIG"):
		c.signal = line
	case bare.HasPrefix(line, "PC="):
		c.readNumbers(line, "PC=", " sigcode=")
	case line == "signal arrived during cgo execution":
		c.inC = true
	}
}

func (c *faultInfo) readNumbers(line, pcLabel, codeLabel string) {
	code, _ := numberAfter(line, codeLabel)
	c.code = int32(code)
	c.pc, _ = numberAfter(line, pcLabel)
	c.address, c.hasAddress = numberAfter(line, " addr=")
}

func numberAfter(line, label string) (uint64, bool) {
	_, text, _ := bare.Cut(line, label)
	text, _, _ = bare.Cut(text, " ")
	text, _, _ = bare.Cut(text, "]")
	n, err := strconv.ParseUint(text, 0, 64)
	return n, err == nil
}

func (c *faultInfo) readHeader(line string) {
	_, state, _ := bare.Cut(line, " [")
	c.running = bare.HasPrefix(state, "running") || c.inC
}

// readFrame takes a function with its arguments, or the position that follows it.
func (c *faultInfo) readFrame(line string) {
	if !bare.HasPrefix(line, "\t") {
		c.function = ""
		for i := range len(line) {
			if line[i] == '(' && !bare.HasPrefix(line, "created by ") {
				c.function = line[:i]
			}
		}
		return
	}
	position, _, _ := bare.Cut(line[1:], " +0x")
	position, _, _ = bare.Cut(position, " fp=")
	f := frame{c.function, position}
	if f.function == "" || c.isRuntimeFrame(f.function) {
		return
	}
	if c.frame.function == "" {
		c.frame = f
	}
	if c.caller.function == "" && !f.inGocx() {
		c.caller = f
	}
}

// isRuntimeFrame reports whether function belongs to the standard library or purego, or is a cgo stub.
func (c *faultInfo) isRuntimeFrame(function string) bool {
	if _, _, stub := bare.Cut(function, "._Cfunc_"); stub || bare.HasPrefix(function, puregoModule) {
		return true
	}
	for module, rest := "main", c.modules; module != ""; module, rest, _ = bare.Cut(rest, " ") {
		if bare.HasPrefix(function, module+".") || bare.HasPrefix(function, module+"/") {
			return false
		}
	}
	host, _, inDirectory := bare.Cut(function, "/")
	_, _, dotted := bare.Cut(host, ".")
	return !inDirectory || !dotted
}

func (c *faultInfo) isFromKill() bool {
	return c.signal != "" && c.code <= byKill && c.code != byTgkill
}

func (c *faultInfo) hasFaultAddress() bool { return c.hasAddress && c.code > 0 && c.code != noDetail }

func (c *faultInfo) describeOrigin() string {
	switch {
	case c.isFromKill():
		return ", sent by kill and not by a fault"
	case c.code == byTgkill:
		return ", sent to one thread by tgkill, as abort does"
	case c.code == noDetail:
		return ", with no address given, as for a pointer outside the address space"
	}
	return ""
}

// describeFrames returns the lines that name the owner of the faulting frame, and
// its callers in gocx and the application.
func (c *faultInfo) describeFrames(maps, executable string) (lines []string) {
	label := "faulting frame: "
	if c.isFromKill() {
		return []string{label + "none; the signal came from outside"}
	}
	if m, found := findMapping(maps, c.pc); found && bare.HasPrefix(m.path, "/") && (c.inC || m.path != executable) {
		owner := "the foreign library " + m.path + ": "
		if m.path == executable {
			owner = "C code linked into the application: "
		}
		lines = append(lines, label+owner+symbolAt(m, c.pc))
		label = "called from: "
	} else if c.inC {
		lines = append(lines, label+"foreign code at "+formatHex(c.pc)+", in no file")
		label = "called from: "
	} else if !c.running || c.frame.function == "" {
		return []string{label + "Go's runtime or standard library, with none of the application's or gocx's above it"}
	}
	if c.frame.inGocx() {
		lines = append(lines, label+"gocx: "+c.frame.String())
		label = "called from: "
	}
	if c.caller.function != "" {
		lines = append(lines, label+"the application: "+c.caller.String())
	}
	return lines
}
