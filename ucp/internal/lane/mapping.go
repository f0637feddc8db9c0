package lane

import (
	"errors"
	"slices"

	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/region"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// A mapping is a peer's allocated region that stays mapped between messages.
type mapping struct {
	remote    uct.Remote
	refs      int
	pin       *region.Pin // set once a device has copied out of it
	pinFailed bool
	unpinned  chan error // delivers the result of releasing pin, which runs in the background
}

// MaxMappings is how many of a peer's regions a lane keeps mapped.
const MaxMappings = 64

// A RemoteKey is an imported key that one rendezvous get uses. The zero value is none.
type RemoteKey struct {
	Remote  uct.Remote
	mapping *mapping
}

// ImportKey opens a key from an RTS.
func (l *Lane) ImportKey(key []byte) (RemoteKey, error) {
	if m := l.mappings[string(key)]; m != nil {
		m.refs++
		return RemoteKey{m.remote, m}, nil
	}
	remote, err := l.Endpoint.Import(key)
	if errors.Is(err, status.ErrUnsupported) {
		l.DisableRMA(err)
	}
	if err != nil {
		return RemoteKey{}, err
	}
	if remote.Mapped() == nil {
		return RemoteKey{Remote: remote}, nil
	}
	l.closeMappings(func(*mapping) bool { return len(l.mappings) >= MaxMappings })
	if l.mappings == nil {
		l.mappings = map[string]*mapping{}
	}
	m := &mapping{remote: remote, refs: 1}
	l.mappings[string(key)] = m
	return RemoteKey{remote, m}, nil
}

// IsValid reports whether there is a key.
func (k *RemoteKey) IsValid() bool { return k.Remote != nil }

// IsMapped reports whether the peer's region is mapped into this process.
func (k *RemoteKey) IsMapped() bool { return k.mapping != nil }

// Close ends the use of the key, if there is one. No get on it may be pending.
func (k *RemoteKey) Close() {
	if k.mapping != nil {
		k.mapping.refs--
	} else if k.Remote != nil {
		_ = k.Remote.Close() // nothing is pending, so an error loses nothing
	}
	*k = RemoteKey{}
}

// Pinning makes all of the memory resident.
const maxPinnedMapping = 1 << 30

// PinMapping returns the mapped region of a key as the source of copies by a device. The first call starts
// to pin it in the background. Once that has finished the span is pinned, for as long as it is mapped.
func (l *Lane) PinMapping(key *RemoteKey, device *datatype.DeviceMemory) memory.Span {
	m, pages := key.mapping, key.Remote.Mapped()
	if m.pinFailed || len(pages) > maxPinnedMapping {
		return memory.HostSpan(pages)
	}
	if m.pin == nil {
		m.pin = region.StartPin(device.Accelerator.Accelerator, pages, device.Span.Device())
	}
	switch finished, err := m.pin.Poll(); {
	case err != nil:
		m.pinFailed = true
		l.RecordStagingFallback(err) // by the driver
	case finished:
		return memory.PinnedSpan(pages)
	}
	return memory.HostSpan(pages)
}

// closeMappings closes the unused mappings that shouldClose selects.
func (l *Lane) closeMappings(shouldClose func(*mapping) bool) {
	for key, m := range l.mappings {
		if m.refs == 0 && shouldClose(m) {
			delete(l.mappings, key)
			l.Conn.engine.closeMapping(m)
		}
	}
}

// closeMapping leaves a pinned mapping in place until it is unpinned, which may wait for the application's kernels.
func (e *Engine) closeMapping(m *mapping) {
	if m.pin == nil || m.pinFailed {
		_ = m.remote.Close() // nothing is pending, so an error loses nothing
		return
	}
	m.unpinned = make(chan error, 1)
	e.unpinning = append(e.unpinning, m)
	e.Regions.ReleaseInBackground(func() error {
		m.unpinned <- m.pin.Release()
		return nil
	})
}

func (m *mapping) closeAfterUnpin() error {
	if err := <-m.unpinned; err != nil { // a driver must not lose pages that it has pinned
		return err
	}
	return m.remote.Close()
}

// Trim closes the mappings that have been unpinned.
func (e *Engine) Trim() {
	e.unpinning = slices.DeleteFunc(e.unpinning, func(m *mapping) bool {
		if len(m.unpinned) == 0 {
			return false
		}
		if err := m.closeAfterUnpin(); err != nil {
			e.Stats.RecordError("unmapping a peer's region: ", err)
		}
		return true
	})
}

// Close follows the closing of the worker's transports. No loop owns the remaining mappings any more, so another goroutine may close them.
func (e *Engine) Close() {
	if remaining := e.unpinning; len(remaining) > 0 {
		e.Regions.ReleaseInBackground(func() (err error) {
			for _, m := range remaining {
				err = errors.Join(err, m.closeAfterUnpin())
			}
			return err
		})
	}
	e.unpinning = nil
}
