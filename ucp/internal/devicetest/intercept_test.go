//go:build cuda

package devicetest

import (
	"context"
	"slices"
	"testing"

	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/shm"
)

// An interceptor is the shm transport, whose records a test can read and change before they are sent. Its workers have a single owner.
type interceptor struct {
	shm.Component
	onRecord func(record *record)
}

type record struct {
	kind    uint8
	label   uint64
	payload []byte
}

// parseHeader returns the message header of an RTS or of the first fragment of a message, and nil for another record.
func (r *record) parseHeader() *wire.MessageHeader {
	header := new(wire.MessageHeader)
	if r.kind != wire.RTS && r.kind != wire.EagerFirst || header.Parse(r.payload) != nil {
		return nil
	}
	return header
}

type interceptedPlatform struct {
	platform
	interceptor *interceptor
}

func (p interceptedPlatform) components() []uct.Component {
	return append(p.platform.components(), p.interceptor)
}

// newInterceptedFixture connects two workers by an interceptor and the transports in deviceList.
func newInterceptedFixture(t *testing.T, deviceList string) (*fixture, *interceptor) {
	i := &interceptor{onRecord: func(*record) {}}
	m := transportConfig{list: i.Name() + "," + deviceList, platform: func(t *testing.T) platform {
		return interceptedPlatform{configs[1].platform(t), i}
	}}
	return newFixture(t, m, true), i
}

func (*interceptor) Name() string { return "intercepted" }

func (i *interceptor) Open(config uct.Config) ([]uct.Domain, error) {
	domains, err := i.Component.Open(config)
	for index, domain := range domains {
		domains[index] = interceptedDomain{domain, i}
	}
	return domains, err
}

type interceptedDomain struct {
	uct.Domain
	interceptor *interceptor
}

func (d interceptedDomain) Open(loop *uct.Loop) (uct.Interface, error) {
	iface, err := d.Domain.Open(loop)
	return &interceptedInterface{iface, d.interceptor}, err
}

type interceptedInterface struct {
	uct.Interface
	interceptor *interceptor
}

func (i *interceptedInterface) Connect(ctx context.Context, channel *uct.Channel) (uct.Endpoint, error) {
	endpoint, err := i.Interface.Connect(ctx, channel)
	if err != nil {
		return nil, err
	}
	return &interceptedEndpoint{Endpoint: endpoint, interceptor: i.interceptor}, nil
}

type interceptedEndpoint struct {
	uct.Endpoint
	interceptor *interceptor
	reserved    []byte
}

func (e *interceptedEndpoint) Send(kind uint8, label uint64, payload []byte) error {
	r := record{kind, label, slices.Clone(payload)}
	e.interceptor.onRecord(&r)
	return e.Endpoint.Send(r.kind, r.label, r.payload)
}

func (e *interceptedEndpoint) Reserve(size int) (_ []byte, err error) {
	e.reserved, err = e.Endpoint.Reserve(size)
	return e.reserved, err
}

// Commit lets onRecord change the payload in place.
func (e *interceptedEndpoint) Commit(kind uint8, label uint64) {
	r := record{kind, label, e.reserved}
	e.interceptor.onRecord(&r)
	e.Endpoint.Commit(r.kind, r.label)
}
