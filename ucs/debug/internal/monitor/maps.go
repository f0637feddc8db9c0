package monitor

import (
	"cmp"
	"strconv"

	"github.com/gocx-project/gocx/ucs/debug/internal/bare"
)

// A mapping is a line of /proc/PID/maps.
type mapping struct {
	start, end, offset uint64
	permissions, path  string
}

func (m mapping) String() string {
	return formatHex(m.start) + "-" + formatHex(m.end) + " " + m.permissions + " " + cmp.Or(m.path, "anonymous memory")
}

func parseMapping(line string) mapping {
	field := func(end string) (text string) {
		text, line, _ = bare.Cut(line, end)
		return text
	}
	number := func(end string) uint64 {
		n, _ := strconv.ParseUint(field(end), 16, 64)
		return n
	}
	m := mapping{start: number("-"), end: number(" "), permissions: field(" "), offset: number(" ")}
	field(" ") // the device
	field(" ") // the inode
	for m.path = line; bare.HasPrefix(m.path, " "); {
		m.path = m.path[1:]
	}
	return m
}

// findAdjacentMappings returns the last mapping that starts at or below address, and the next. Either may be zero.
func findAdjacentMappings(maps string, address uint64) (below, above mapping) {
	for maps != "" {
		var line string
		line, maps, _ = bare.Cut(maps, "\n")
		m := parseMapping(line)
		if m.start > address {
			return below, m
		}
		below = m
	}
	return below, mapping{}
}

func findMapping(maps string, address uint64) (m mapping, found bool) {
	m, _ = findAdjacentMappings(maps, address)
	return m, address < m.end
}

// MappedFile returns the path of the file that this process has mapped at address, or "".
func MappedFile(address uintptr) string {
	maps, _ := bare.ReadFile("/proc/self/maps", 64<<20)
	if m, found := findMapping(string(maps), uint64(address)); found {
		return m.path
	}
	return ""
}

func describeAddress(maps string, address uint64) string {
	const near, stackGap = 64 << 10, 1 << 20 // the kernel maps nothing in that gap
	switch m, next := findAdjacentMappings(maps, address); {
	case address < m.end:
		return "at offset " + formatHex(address-m.start) + " in " + m.String()
	case address < near:
		return "not mapped: a nil pointer, or an offset from one"
	case next.path == "[stack]" && next.start-address < stackGap:
		return "not mapped: " + strconv.FormatUint(next.start-address, 10) + " bytes below the main thread's stack, which has overflowed (ulimit -s)"
	case address-m.end < near:
		return "not mapped: " + strconv.FormatUint(address-m.end, 10) + " bytes past the end of " + m.String()
	}
	return "not mapped"
}
