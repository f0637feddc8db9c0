package cma

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ucttest"
)

func TestConformance(t *testing.T) {
	open(t)
	ucttest.Run(t, Component{}, ucttest.IPv4, ucttest.IPv6, ucttest.Unix)
}

// open skips the test where the calls are missing or forbidden, as under an emulator.
func open(t testing.TB) uct.Domain {
	t.Helper()
	domains, err := Component{}.Open(uct.Config{})
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) {
		t.Skip(err)
	}
	must(t, err)
	return domains[0]
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
