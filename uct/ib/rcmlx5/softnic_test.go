//go:build mlx5

package rcmlx5

import (
	"strings"
	"testing"
	"unsafe"

	"github.com/gocx-project/gocx/uct/ib/internal/rc"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
	"github.com/gocx-project/gocx/uct/ib/rcmlx5/testdata/nic"
)

// The other tests mean something only if the NIC notices mistakes.

func TestNICReportsViolations(t *testing.T) {
	// corrupt changes one byte of an entry that the paused NIC has yet to read.
	corrupt := func(at int, value byte) func(*device, *port) {
		return func(d *device, l *port) {
			must(d.t, l.Write(rc.Work{}, d.local(0, 8), d.target(0)))
			l.sendRing()[at] = value
		}
	}
	writes := func(count func(*port) uint32, w rc.Work) func(*device, *port) {
		return func(d *device, l *port) {
			for range count(l) + 1 {
				must(d.t, l.Write(w, d.local(0, 8), d.target(0)))
			}
		}
	}
	for expected, mistake := range map[string]func(*device, *port){
		"wrong index":             corrupt(2, 1),
		"unknown opcode":          corrupt(3, 0x07),
		"wrong queue pair number": corrupt(4, 0),
		"too short":               corrupt(7, 1),
		"runs past":               corrupt(7, 5),
		"reserved bits":           corrupt(8, 1),
		"inline length":           func(d *device, l *port) { corrupt(32, 0x80)(d, l); l.sendRing()[35] = 13 },
		"length zero":             corrupt(35, 0),
		"while the record said":   func(d *device, l *port) { corrupt(0, 0)(d, l); l.qp.records[sendRecord] = 0 },
		"the send ring of":        writes(func(l *port) uint32 { return l.qp.blocks }, rc.Work{}),
		"completion queue":        writes(func(l *port) uint32 { return l.cq.count }, rc.Work{Signal: true}),
		"receive queue": func(d *device, l *port) {
			*l.srq.record = swap32(1000)
			must(d.t, l.Send(rc.Work{}, 0, rc.Buffer{}))
		},
	} {
		t.Run(expected, func(t *testing.T) {
			n, d := nic.Dial(t), openDevice(t)
			l := d.open(driver{}, depth)
			n.Pause()
			mistake(d, l)
			n.Step()
			must(t, l.QP().Break())
			if got := n.Violations(); !strings.Contains(got, expected) {
				t.Errorf("the NIC reported %q", got)
			}
		})
	}
}

func TestNICChecksKeysAndBounds(t *testing.T) {
	type request struct {
		local  rc.Buffer
		target rc.Target
	}
	for name, c := range map[string]struct {
		change   func(*device, *request)
		expected verbs.WCStatus
	}{
		"LastByte":        {func(d *device, r *request) { r.target = d.target(dataSize - 8) }, verbs.StatusOK},
		"PastTheEnd":      {func(d *device, r *request) { r.target = d.target(dataSize - 7) }, verbs.StatusRemoteAccess},
		"BeforeTheStart":  {func(d *device, r *request) { r.target.Address = d.address(-1) }, verbs.StatusRemoteAccess},
		"WrongRemoteKey":  {func(_ *device, r *request) { r.target.RKey ^= 1 }, verbs.StatusRemoteAccess},
		"NoRemoteRight":   {func(d *device, r *request) { r.target.RKey = d.register(d.pd, verbs.LocalWrite).RKey }, verbs.StatusRemoteAccess},
		"WrongLocalKey":   {func(_ *device, r *request) { r.local.LKey ^= 1 }, verbs.StatusLocalProtection},
		"LocalPastTheEnd": {func(d *device, r *request) { r.local = d.local(2*dataSize-7, 8) }, verbs.StatusLocalProtection},
		"NoLocalRight":    {func(d *device, r *request) { r.local.LKey = d.register(d.pd, 0).LKey }, verbs.StatusLocalProtection},
		"AnotherDomain": {func(d *device, r *request) {
			pd, err := d.context.AllocPD()
			must(d.t, err)
			closeLater(d.t, pd)
			r.target.RKey = d.register(pd, fullAccess).RKey
		}, verbs.StatusRemoteAccess},
	} {
		t.Run(name, func(t *testing.T) {
			n, d := nic.Dial(t), openDevice(t)
			l, r := d.open(driver{}, depth), request{d.local(0, 8), d.target(0)}
			c.change(d, &r)
			must(t, l.Read(rc.Work{ID: 1, Signal: true}, r.local, r.target))
			n.Run()
			equal(t, "completions", l.drain(), []rc.Completion{{ID: 1, Status: c.expected}})
		})
	}
}

func TestNICNeedsADoorbell(t *testing.T) {
	n, d := nic.Dial(t), openDevice(t)
	l := d.open(driver{}, depth)
	n.Pause()
	must(t, l.Write(rc.Work{Signal: true}, rc.Buffer{}, rc.Target{}))
	clear(l.register())
	n.Step()
	equal(t, "completions", l.drain(), nil)
}

func TestNICIgnoresAStaleRequestForAnEvent(t *testing.T) {
	n, d := nic.Dial(t), openDevice(t)
	l := d.open(driver{}, depth)
	for _, expected := range []bool{true, false} {
		must(t, l.Arm())
		must(t, l.Write(rc.Work{Signal: true}, rc.Buffer{}, rc.Target{}))
		n.Run()
		equal(t, "an event came", l.channel.TakeEvent(&eventScratch), expected) // and the driver is not told
	}
}

func TestNICScattersSomePayloads(t *testing.T) {
	n, d := nic.Dial(t), openDevice(t)
	l := d.open(driver{}, 4*depth)
	for range depth / 2 {
		must(t, l.Send(rc.Work{}, 0, d.local(0, 32)))
		must(t, l.Read(rc.Work{Signal: true}, d.local(0, 32), d.target(0)))
	}
	n.Run()
	seen := map[byte]bool{}
	for _, entry := range unsafe.Slice((*[64]byte)(l.cq.ring), depth) {
		seen[entry[63]] = true
	}
	equal(t, "kinds and flags", seen, map[byte]bool{0x00: true, 0x04: true, 0x30: true, 0x34: true})
}
