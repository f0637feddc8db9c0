package region

import (
	"go.uber.org/zap"

	"github.com/gocx-project/gocx/ucp/internal/rcache"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
)

// A Handle is a memory handle: the registration that one operation uses. The zero value is none.
type Handle struct {
	Registration uct.Region

	entry     *rcache.Entry
	exclusive bool
}

// Acquire registers span for one operation, through the cache if the domain has one.
func (d *Domain) Acquire(span memory.Span, access uct.Access, log *zap.Logger) (handle Handle, err error) {
	if d.cache == nil {
		handle.Registration, err = d.Transport.Register(span, access)
		handle.exclusive = true
	} else if handle.entry, err = d.cache.Acquire(span, access); err == nil {
		handle.Registration = handle.entry.Region()
	}
	if err != nil {
		d.warnOfLimit(log, err)
		return Handle{}, err
	}
	return handle, nil
}

// IsValid reports whether the handle has a registration.
func (h *Handle) IsValid() bool { return h.Registration != nil }

// IsExclusive reports whether the registration was made for this operation alone, so that Release revokes its key.
func (h *Handle) IsExclusive() bool { return h.exclusive }

// Release ends the operation's use of the registration, if there is one.
func (h *Handle) Release() {
	switch {
	case h.Registration == nil:
		return
	case h.entry != nil:
		h.entry.Release()
	case h.exclusive:
		_ = h.Registration.Close() // the key is revoked even if the transport reports an error
	}
	*h = Handle{}
}
