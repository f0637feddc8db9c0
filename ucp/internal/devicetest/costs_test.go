//go:build !cuda

package devicetest

import (
	"testing"

	"github.com/gocx-project/gocx/uct"
)

// A calibratedPlatform has sim_rma report measured costs, once the test has set them.
type calibratedPlatform struct {
	platform
	costs *uct.DeviceCosts
}

func (p *calibratedPlatform) components() []uct.Component {
	components := p.platform.components()
	for i, component := range components {
		if component.Name() == "sim_rma" {
			components[i] = calibratedComponent{component, p}
		}
	}
	return components
}

type calibratedComponent struct {
	uct.Component
	platform *calibratedPlatform
}

func (c calibratedComponent) Open(config uct.Config) ([]uct.Domain, error) {
	domains, err := c.Component.Open(config)
	for i, domain := range domains {
		domains[i] = calibratedDomain{domain, c.platform}
	}
	return domains, err
}

type calibratedDomain struct {
	uct.Domain
	platform *calibratedPlatform
}

func (d calibratedDomain) Attr() uct.Attr {
	attr := d.Domain.Attr()
	attr.Caps |= uct.CapCalibrates
	return attr
}

func (d calibratedDomain) MeasuredCosts() *uct.DeviceCosts { return d.platform.costs }

func TestMeasuredCostsReplaceAnEndpointsTables(t *testing.T) {
	m, p := configs[3], new(calibratedPlatform)
	m.platform = func(t *testing.T) platform {
		p.platform = configs[3].platform(t)
		return p
	}
	f := newFixture(t, m, true)
	expectDirectReads := func(size, expected int) {
		t.Helper()
		before := readCounter(f.b, "direct_reads")
		f.exchange(onDevice, onDevice, size)
		if reads := readCounter(f.b, "direct_reads") - before; min(reads, 1) != expected {
			t.Errorf("messages of %d bytes took %d direct reads\n%s", size, reads, f.ab.Explain())
		}
	}
	expectDirectReads(70_000, 1)
	// A get now pays only for messages of megabytes.
	p.costs = &uct.DeviceCosts{Transfer: uct.Cost{Latency: 100_000}}
	expectDirectReads(70_000, 0)
	expectDirectReads(8<<20, 1)
}
