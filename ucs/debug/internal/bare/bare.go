// Package bare reimplements the parts of strings and os that the crash monitor
// needs. It cannot import those: see package monitor.
package bare

import (
	"strconv"
	"syscall"
)

// HasPrefix is strings.HasPrefix. It is safe in a signal handler.
//
//go:nosplit
//go:norace
func HasPrefix(text, prefix string) bool {
	return len(text) >= len(prefix) && text[:len(prefix)] == prefix
}

// Cut is strings.Cut.
func Cut(text, separator string) (before, after string, found bool) {
	for i := range len(text) {
		if HasPrefix(text[i:], separator) {
			return text[:i], text[i+len(separator):], true
		}
	}
	return text, "", false
}

// Printable is status.Printable, except that it keeps tabs.
func Printable(text string) string {
	var out []byte
	for _, r := range text {
		if r == '\t' || strconv.IsPrint(r) {
			out = append(out, string(r)...)
		} else {
			quoted := strconv.QuoteRuneToASCII(r)
			out = append(out, quoted[1:len(quoted)-1]...)
		}
	}
	return string(out)
}

// ReadFile returns at most the first limit bytes of a file.
func ReadFile(path string, limit int) ([]byte, error) {
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = syscall.Close(fd) }()
	var data []byte
	for piece := make([]byte, 32<<10); len(data) < limit; {
		n, err := syscall.Read(fd, piece[:min(len(piece), limit-len(data))])
		if n <= 0 {
			return data, err
		}
		data = append(data, piece[:n]...)
	}
	return data, nil
}

// ReadLink returns a symbolic link's target, or "" if that cannot be read.
func ReadLink(path string) string {
	var target [syscall.PathMax]byte
	n, _ := syscall.Readlink(path, target[:])
	return string(target[:max(n, 0)])
}

// ReadDirNames lists a directory.
func ReadDirNames(path string) (names []string, err error) {
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = syscall.Close(fd) }()
	for entries := make([]byte, 8<<10); ; {
		n, err := syscall.ReadDirent(fd, entries)
		if n <= 0 {
			return names, err
		}
		_, _, names = syscall.ParseDirent(entries[:n], -1, names)
	}
}
