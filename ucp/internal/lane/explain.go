package lane

import (
	"fmt"
	"strings"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// ExplainLanes describes what each lane is used for, one use a line.
func (c *Conn) ExplainLanes(out *strings.Builder) {
	fmt.Fprintf(out, "  lanes:\n    %-10s messages\n", c.MessageLane().Name)
	for i := range c.Lanes {
		switch l := &c.Lanes[i]; {
		case l.rmaErr != nil:
			fmt.Fprintf(out, "    %-10s no direct access: %s\n", l.Name, status.Printable(l.rmaErr.Error()))
		case l == c.GetLane:
			fmt.Fprintf(out, "    %-10s direct reads\n", l.Name)
		case l == c.MapLane:
			fmt.Fprintf(out, "    %-10s mapping of allocated regions\n", l.Name)
		case l.Has(uct.CapGet) && l.Domain.RegistersDeviceMemory():
			fmt.Fprintf(out, "    %-10s direct reads of device memory\n", l.Name)
		}
	}
	for i := range c.Lanes {
		if err := c.Lanes[i].Domain.LimitErr(); err != nil {
			fmt.Fprintf(out, "    %-10s has had to copy: %s\n", c.Lanes[i].Name, status.Printable(err.Error()))
		}
	}
}
