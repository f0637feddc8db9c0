package info

import (
	"fmt"

	"github.com/gocx-project/gocx/tools/gocx/internal/memtype"
	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/config"
)

// An allocation describes a region that ucp made.
type allocation struct {
	Size    int    `json:"size"`
	Memory  string `json:"memory"`
	KeySize int    `json:"key_size"`
	Mapped  *bool  `json:"mapped,omitzero"` // nil without an endpoint
}

func (a *allocation) allocateRegion(c *ucp.Context) (*ucp.Region, error) {
	return c.Allocate(a.Size, memtype.Region(a.Memory, 0))
}

func allocate(c *ucp.Context, a allocation) (*allocation, error) {
	region, err := a.allocateRegion(c)
	if err != nil {
		return nil, err
	}
	defer closeIgnoringError(region)
	a.KeySize = len(region.Key())
	return &a, nil
}

// tryMapping imports such a region of the peer through ep.
func (a *allocation) tryMapping(peer *ucp.Context, ep *ucp.Endpoint) error {
	region, err := a.allocateRegion(peer)
	if err != nil {
		return err
	}
	defer closeIgnoringError(region)
	key, err := ep.Import(region.Key())
	if err != nil {
		return err
	}
	a.Mapped = new(key.Bytes() != nil)
	return key.Close()
}

func (a *allocation) print(p *page) {
	p.addHeading("UCP memory allocation")
	p.addField("allocated", config.FormatSize(a.Size)+" of "+a.Memory+" memory")
	p.addField("remote key", fmt.Sprintf("%d bytes", a.KeySize))
	if a.Mapped != nil {
		p.addField("mapped by the peer", map[bool]string{true: "yes", false: "no"}[*a.Mapped])
	}
}
