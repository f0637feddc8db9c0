package tcp

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A link is dead when the peer's kernel has been silent for silentIntervals keepalive times.
//
// The kernel's own keepalive covers only a socket with nothing to send, and
// TCP_USER_TIMEOUT would also end a live peer that has stopped reading. So the
// monitor counts arriving segments. While this side has buffer space to receive, a live
// peer always sends some: its data, its own keepalive probes, or answers to ours.
const silentIntervals = 4

func enableKeepalive(fd int, interval time.Duration) error {
	seconds := int(interval / time.Second)
	return errors.Join(
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, seconds),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, seconds),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPCNT, silentIntervals-1),
	)
}

// A monitor watches an interface's sockets from a goroutine of its own, which
// starts with the first. It tells an endpoint by shutting its socket down.
type monitor struct {
	mu      sync.Mutex
	watches map[*watch]struct{}
	quit    chan struct{}
	running sync.WaitGroup
}

type watch struct {
	fd       int
	limit    time.Duration
	segments uint32
	silence  time.Duration
	dead     atomic.Bool
}

const checkInterval = time.Second

func (m *monitor) add(fd int, keepalive time.Duration) *watch {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.watches == nil {
		m.watches = map[*watch]struct{}{}
		m.quit = make(chan struct{})
		m.running.Go(m.run)
	}
	w := &watch{fd: fd, limit: silentIntervals * keepalive}
	m.watches[w] = struct{}{}
	return w
}

// remove comes before the descriptor is closed.
func (m *monitor) remove(w *watch) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.watches, w)
}

func (m *monitor) stop() {
	m.mu.Lock()
	if m.watches != nil {
		m.watches = nil
		close(m.quit)
	}
	m.mu.Unlock()
	m.running.Wait()
}

func (m *monitor) run() {
	ticker := time.NewTicker(checkInterval)
	defer ticker.Stop()
	for {
		select {
		case <-m.quit:
			return
		case <-ticker.C:
		}
		m.mu.Lock()
		for w := range m.watches {
			w.check()
		}
		m.mu.Unlock()
	}
}

// check counts silence in ticks, so that time in which this process was stopped does not count.
func (w *watch) check() {
	info, err := unix.GetsockoptTCPInfo(w.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil || info.Segs_in == 0 { // a kernel that does not count leaves it to keepalive
		return
	}
	// With data unread our window may be shut, and the peer's probes of it grow
	// minutes apart. Silence then means nothing, and nobody here waits for the peer.
	unread, _ := unix.IoctlGetInt(w.fd, unix.SIOCINQ)
	if info.Segs_in != w.segments || unread > 0 {
		w.segments = info.Segs_in
		w.silence = 0
		return
	}
	w.silence += checkInterval
	if w.silence >= w.limit && !w.dead.Swap(true) {
		_ = unix.Shutdown(w.fd, unix.SHUT_RDWR)
	}
}
