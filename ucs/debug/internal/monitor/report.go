package monitor

import (
	"strconv"
	"syscall"

	"github.com/gocx-project/gocx/ucs/debug/eventlog"
	"github.com/gocx-project/gocx/ucs/debug/internal/bare"
)

// A report forwards each of the runtime's lines at once, since any may be the
// last, and adds its summary after the first goroutine's stack.
type report struct {
	process string // its directory in /proc
	prefix  string
	write   func(line string)

	faultInfo
	inStack, summarized bool
}

// handleLine returns whether the process must now stop for a debugger.
func (r *report) handleLine(state byte, line string) (stop bool) {
	if n := len(line); n > 0 && line[n-1] == '\n' {
		line = line[:n-1]
	}
	switch {
	case r.summarized:
	case state == Alive:
	case line == "" && r.inStack:
		r.summarized = true
		stop = state == Freezing
		r.summarize(stop)
	case bare.HasPrefix(line, "goroutine ") && !bare.HasPrefix(line, "goroutine 0 "): // 0 is a thread's own stack
		r.inStack = true
		r.readHeader(line)
	case r.inStack:
		r.readFrame(line)
	default:
		r.readCause(line)
	}
	r.print(line)
	return stop
}

// print splits text into lines of at most MaxLine bytes.
func (r *report) print(text string) {
	line := append([]byte(r.prefix), ' ')
	for _, c := range bare.Printable(text) {
		if len(line)+len(string(c)) >= MaxLine {
			r.write(string(line) + "\n")
			line = line[:len(r.prefix)+1]
		}
		line = append(line, string(c)...)
	}
	r.write(string(line) + "\n")
}

func (r *report) summarize(freeze bool) {
	maps, err := bare.ReadFile(r.process+"/maps", 64<<20)
	r.print("")
	r.print("==== gocx crash report ====")
	if r.signal != "" {
		r.print("signal: " + r.signal + r.describeOrigin())
	}
	if r.hasFaultAddress() && err == nil {
		r.print("fault address: " + formatHex(r.address) + ", " + describeAddress(string(maps), r.address))
	} else if r.hasFaultAddress() {
		r.print("fault address: " + formatHex(r.address) + "; the mappings cannot be read: " + err.Error())
	}
	for _, line := range r.describeFrames(string(maps), bare.ReadLink(r.process+"/exe")) {
		r.print(line)
	}
	r.printEvents()
	if freeze {
		pid := strconv.Itoa(syscall.Getppid())
		r.print("frozen: attach with `gdb -p " + pid + "` or `dlv attach " + pid + "`; `kill -CONT " + pid + "` lets it exit")
	}
	r.print("==== other goroutines ====")
}

func (r *report) printEvents() {
	paths, err := eventlog.ListFiles(r.process)
	if err != nil {
		r.print("the workers' events cannot be read: " + err.Error())
	}
	now := eventlog.Now()
	for i, path := range paths {
		contents, err := eventlog.Read(path)
		if err != nil {
			continue
		}
		title := "last events of worker " + strconv.Itoa(i)
		if contents.Worker != "" {
			title += " (" + contents.Worker + ")"
		}
		r.print(title + ":")
		for _, e := range contents.Events {
			r.print("  " + strconv.FormatFloat(float64(now-e.Timestamp)/1e9, 'f', 3, 64) + "s ago: " + e.Text)
		}
	}
}

func formatHex(n uint64) string { return "0x" + strconv.FormatUint(n, 16) }
