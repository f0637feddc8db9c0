package region

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"go.uber.org/zap"

	"github.com/gocx-project/gocx/ucp/internal/rcache"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// A Domain is an opened transport. It is safe for concurrent use.
type Domain struct {
	Transport uct.Domain
	Name      string
	Index     int // among the context's domains
	Attr      uct.Attr
	// Accelerator is set with uct.CapAccelerator.
	Accelerator uct.Accelerator

	cache      *rcache.Cache // set with uct.CapLocalRegion
	settler    uct.Settler
	calibrator uct.Calibrator
	estimates  uct.DeviceCosts
	limitErr   atomic.Pointer[error] // the last kernel limit that kept memory from being registered

	fallbackCauses fallbackCauses
}

// newDomain checks the capability bits against the interfaces that they promise, so that no later code has to.
func newDomain(transport uct.Domain, name string, index int) (*Domain, error) {
	attr := transport.Attr()
	d := &Domain{Transport: transport, Name: name, Index: index, Attr: attr}
	d.estimates = uct.DeviceCosts{Transfer: attr.Transfer, Registration: attr.Registration, ToDevice: attr.ToDevice, FromDevice: attr.FromDevice}
	return d, errors.Join(
		bindCapability(d, uct.CapAccelerator, "Accelerator", &d.Accelerator),
		bindCapability(d, uct.CapSettle, "Settler", &d.settler),
		bindCapability(d, uct.CapCalibrates, "Calibrator", &d.calibrator),
	)
}

func bindCapability[T any](d *Domain, capability uct.Caps, interfaceName string, target *T) error {
	if !d.Attr.Caps.Has(capability) {
		return nil
	}
	var implemented bool
	if *target, implemented = d.Transport.(T); !implemented {
		return fmt.Errorf("%w: the domain's capabilities promise a uct.%s, which it does not implement", status.ErrInvalid, interfaceName)
	}
	return nil
}

// Costs returns the measured costs, or the transport's estimates until there are any.
func (d *Domain) Costs() *uct.DeviceCosts {
	if d.calibrator != nil {
		if measured := d.calibrator.MeasuredCosts(); measured != nil {
			return measured
		}
	}
	return &d.estimates
}

// GetMaxCopy returns the longest copy that the domain's copiers take.
func (d *Domain) GetMaxCopy() int {
	if d.Accelerator != nil {
		return math.MaxInt
	}
	return d.Attr.MaxTransfer
}

// CachesRegistrations reports whether registering is slow enough that registrations are cached and reused.
func (d *Domain) CachesRegistrations() bool { return d.Attr.Caps.Has(uct.CapLocalRegion) }

// Registers reports whether the domain registers that type of memory.
func (d *Domain) Registers(memoryType memory.Type) bool {
	return slices.Contains(d.Attr.Registers, memoryType)
}

// Copies reports whether the domain's copiers move that type of memory.
func (d *Domain) Copies(memoryType memory.Type) bool {
	return slices.Contains(d.Attr.Copies, memoryType)
}

// RegistersDeviceMemory reports whether the domain registers any type of memory that is not the host's.
func (d *Domain) RegistersDeviceMemory() bool {
	return slices.ContainsFunc(d.Attr.Registers, func(memoryType memory.Type) bool { return !memoryType.OnHost() })
}

// HasPortableKeys reports whether the domain's keys are short enough to travel in an RTS or a region's key.
func (d *Domain) HasPortableKeys() bool { return d.Attr.MaxKey <= wire.MaxTransportKey }

// Synchronize blocks until a device has finished the operations that were started in the domain.
func (d *Domain) Synchronize() {
	if d.settler != nil {
		d.settler.Settle()
	}
}

// LimitErr returns the last kernel limit that kept memory from being registered, or nil.
func (d *Domain) LimitErr() error {
	if err := d.limitErr.Load(); err != nil {
		return *err
	}
	return nil
}

// getKeyName returns the domain's name in a region's key.
func (d *Domain) getKeyName() string {
	if d.Attr.Family == "" {
		return d.Name
	}
	return d.Attr.Family + "/" + d.Transport.Devices()[0].Name
}

// GetKeyFamily returns the family of the transports that may be able to import a key with that name.
func GetKeyFamily(keyName string) string {
	family, _, _ := strings.Cut(keyName, "/")
	return family
}

// registerRegion makes a registration that lasts as long as its region. It returns nil if the domain cannot take the memory.
func (d *Domain) registerRegion(span memory.Span, access uct.Access, log *zap.Logger) uct.Region {
	registration, err := d.Transport.Register(span, access)
	if errors.Is(err, status.ErrLimit) && d.cache != nil {
		d.cache.EvictIdle()
		registration, err = d.Transport.Register(span, access)
	}
	switch {
	case err == nil:
		return registration
	case span.Type().OnHost():
		d.warnOfLimit(log, err)
	default:
		d.LogStagingFallback(log, err)
	}
	return nil
}

// warnOfLimit warns, once, that a limit of the kernel's makes transfers slower.
func (d *Domain) warnOfLimit(log *zap.Logger, err error) {
	_, fromKernel := errors.AsType[syscall.Errno](err)
	if fromKernel && errors.Is(err, status.ErrLimit) && d.CachesRegistrations() && d.limitErr.Swap(&err) == nil {
		log.Warn("memory could not be registered, so its data is copied instead", zap.String("transport", d.Name), zap.Error(err))
	}
}
