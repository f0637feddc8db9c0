package ucp

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/self"
)

// A watchCounter is a transport with a registration cache, and counts the watches asked of it.
type watchCounter struct {
	uct.Domain
	asked int
}

type watchCounterComponent struct{ *watchCounter }

func (watchCounterComponent) Name() string { return "watch_counter" }

func (c watchCounterComponent) Open(config uct.Config) ([]uct.Domain, error) {
	domains, err := self.Component{}.Open(config)
	if err != nil {
		return nil, err
	}
	c.Domain = domains[0]
	return []uct.Domain{c.watchCounter}, nil
}

func (w *watchCounter) Attr() uct.Attr {
	attr := w.Domain.Attr()
	attr.Caps |= uct.CapLocalRegion
	return attr
}

func (w *watchCounter) WatchMemory() (memory.Watch, error) {
	w.asked++
	return nil, ErrUnsupported
}

func TestConfigTurnsTheUnmapWatchOff(t *testing.T) {
	page, err := unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Munmap(page) }()
	for name, test := range map[string]struct {
		field     bool
		gocx, ucx string
		asked     int
	}{
		"default":       {asked: 1},
		"field":         {field: true, gocx: "y"},
		"variable":      {gocx: " No "},
		"UCX's":         {ucx: "n"},
		"ours over UCX": {gocx: "y", ucx: "n", asked: 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("GOCX_MEM_EVENTS", test.gocx)
			t.Setenv("UCX_MEM_EVENTS", test.ucx)
			counter := new(watchCounter)
			c, err := Open(Config{Components: []uct.Component{watchCounterComponent{counter}}, NoMemoryEvents: test.field})
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = c.Close() }()
			if err := testRegisterThroughCache(c, page); err != nil {
				t.Fatal(err)
			}
			if counter.asked != test.asked {
				t.Errorf("the cache requested %d watches, expected %d", counter.asked, test.asked)
			}
		})
	}
}
