package trace

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
)

// A process is the one that is traced.
type process struct {
	pidfd int
	pid   int
	name  string
	// These two identify it to the kernel, in any pid namespace.
	innerPID  int32
	namespace uint32
}

func openProcess(pid int) (*process, error) {
	pidfd, err := unix.PidfdOpen(pid, 0)
	switch {
	case errors.Is(err, unix.ESRCH):
		return nil, fmt.Errorf("%w: there is no process %d", status.ErrInvalid, pid)
	case errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOENT):
		return nil, fmt.Errorf("%w: %d is a thread id, not a process id", status.ErrInvalid, pid)
	case err != nil:
		return nil, fmt.Errorf("%w: pidfd_open: %w", status.ErrUnsupported, err)
	}
	p := &process{pidfd: pidfd, pid: pid}
	if err := p.identify(); err != nil {
		_ = p.Close()
		return nil, p.wrapError(err)
	}
	return p, nil
}

func (p *process) path(name string) string { return fmt.Sprintf("/proc/%d/%s", p.pid, name) }

func (p *process) wrapError(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w: process %d belongs to another user, or is not dumpable: tracing it requires root, or CAP_SYS_PTRACE and "+
			"CAP_DAC_READ_SEARCH besides CAP_BPF and CAP_PERFMON", status.ErrUnsupported, p.pid)
	}
	return fmt.Errorf("%w: process %d has exited, or is hidden: %w", status.ErrInvalid, p.pid, err)
}

func (p *process) identify() error {
	var namespace unix.Stat_t
	if err := unix.Stat(p.path("ns/pid"), &namespace); err != nil {
		return err
	}
	text, err := os.ReadFile(p.path("status"))
	if err != nil {
		return err
	}
	p.namespace = uint32(namespace.Ino)
	for line := range strings.Lines(string(text)) {
		switch field, value, _ := strings.Cut(strings.TrimSpace(line), ":\t"); field {
		case "Name":
			p.name = value
		case "NStgid": // from the outermost namespace to the innermost
			_, err = fmt.Sscan(value[strings.LastIndexByte(value, '\t')+1:], &p.innerPID)
		}
	}
	return err
}

func (p *process) hasExited() bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(p.pidfd), Events: unix.POLLIN}}, 0)
	return n > 0
}

func (p *process) Close() error { return unix.Close(p.pidfd) }

// listSockets returns the inodes of the process's sockets.
func (p *process) listSockets() (inodes []uint64, err error) {
	entries, err := os.ReadDir(p.path("fd"))
	if err != nil {
		return nil, p.wrapError(err)
	}
	for _, entry := range entries {
		target, _ := os.Readlink(p.path("fd/" + entry.Name())) // it may be closed by now
		var inode uint64
		if _, err := fmt.Sscanf(target, "socket:[%d]", &inode); err == nil {
			inodes = append(inodes, inode)
		}
	}
	return inodes, nil
}

// An addressPair holds a connection's addresses. A listener's peer has port 0.
type addressPair struct{ local, peer netip.AddrPort }

// listConnections returns the TCP sockets of the process's network namespace, by
// inode, so that a connection with no events is still listed.
func (p *process) listConnections() map[uint64]addressPair {
	found := map[uint64]addressPair{}
	for _, table := range []string{"net/tcp", "net/tcp6"} {
		text, _ := os.ReadFile(p.path(table)) // the second is absent without IPv6
		for line := range strings.Lines(string(text)) {
			if f := strings.Fields(line); len(f) > 9 {
				inode, _ := strconv.ParseUint(f[9], 10, 64)
				found[inode] = addressPair{parseAddress(f[1]), parseAddress(f[2])}
			}
		}
	}
	return found
}

// parseAddress reads the kernel's hexadecimal, in which each 32-bit word of the address is in the host's order.
func parseAddress(text string) netip.AddrPort {
	words, portText, _ := strings.Cut(text, ":")
	raw, _ := hex.DecodeString(words)
	for word := raw; len(word) >= 4; word = word[4:] {
		binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
	}
	address, ok := netip.AddrFromSlice(raw)
	port, err := strconv.ParseUint(portText, 16, 16)
	if !ok || err != nil {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(address.Unmap(), uint16(port))
}
