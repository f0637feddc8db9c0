package memwatch

import (
	"bufio"
	"io"
	"os"
	"strconv"
	"strings"
)

// isPrivateRange reports whether the range is mapped throughout, to memory that only
// this process can take pages from. Another can truncate a file, or punch a
// hole in shared memory; a truncation takes a private mapping's copies too.
func isPrivateRange(start, end uint64) bool {
	maps, err := os.Open("/proc/self/maps")
	if err != nil {
		return false
	}
	defer func() { _ = maps.Close() }()
	return isPrivateRangeIn(maps, start, end)
}

func isPrivateRangeIn(maps io.Reader, start, end uint64) bool {
	for lines := bufio.NewScanner(maps); start < end && lines.Scan(); {
		addresses, rest, _ := strings.Cut(lines.Text(), " ")
		first, last, _ := strings.Cut(addresses, "-")
		low, lowErr := strconv.ParseUint(first, 16, 64)
		high, highErr := strconv.ParseUint(last, 16, 64)
		switch {
		case lowErr != nil || highErr != nil:
			return false
		case high <= start:
			continue
		case low > start || !isPrivateAnonymous(strings.Fields(rest)):
			return false
		case high >= end:
			return true
		}
		start = high
	}
	return false
}

// isPrivateAnonymous takes a mapping's permissions, offset, device, inode and name.
func isPrivateAnonymous(fields []string) bool {
	if len(fields) < 4 || !strings.HasSuffix(fields[0], "p") {
		return false
	}
	return fields[2] == "00:00" && fields[3] == "0" || strings.Join(fields[4:], " ") == "/anon_hugepage (deleted)"
}
