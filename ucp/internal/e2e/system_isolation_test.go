//go:build system

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func asUser(id uint32) option {
	return func(p *peer) { p.cmd.SysProcAttr.Credential = &syscall.Credential{Uid: id, Gid: id} }
}

// rootOfOwnUsers makes the peer root in a user namespace, and that user outside it.
func rootOfOwnUsers(outside int) option {
	return func(p *peer) {
		attr, mapping := p.cmd.SysProcAttr, []syscall.SysProcIDMap{{HostID: outside, Size: 1}}
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings, attr.GidMappings, attr.GidMappingsEnableSetgroups = mapping, mapping, true
		attr.Credential = &syscall.Credential{}
	}
}

// privateMounts also keeps the peer's mounts from propagating.
func privateMounts(p *peer) { p.cmd.SysProcAttr.Unshareflags |= unix.CLONE_NEWNS }

// preferCMA keeps the choice of lanes free, and has every rendezvous use cma if that was chosen.
var preferCMA = withEnv("GOCX_NET_DEVICES=lo", "GOCX_RNDV_SCHEME=get_zcopy")

func TestSystemIsolatedPeersGetTheBestLanes(t *testing.T) {
	plain := withEnv()
	for _, c := range []struct {
		name     string
		a, b     option
		expected lane
		reason   string // why not cma
	}{
		{"one user", asUser(61001), asUser(61001), cma, ""},
		{"mount namespaces", privateMounts, privateMounts, cma, ""},
		{"ipc namespaces", unshared(unix.CLONE_NEWIPC), unshared(unix.CLONE_NEWIPC), cma, ""},
		{"host names", unshared(unix.CLONE_NEWUTS), plain, cma, ""},
		{"both are pid 1", unshared(unix.CLONE_NEWPID), unshared(unix.CLONE_NEWPID), shm, "pid namespace"},
		{"a nested pid namespace", unshared(unix.CLONE_NEWPID), plain, shm, "pid namespace"},
		{"two users", asUser(61001), asUser(61002), shm, "another user"},
		{"root and a user", plain, asUser(61001), shm, "another user"},
		{"two users who are each root inside", rootOfOwnUsers(61001), rootOfOwnUsers(61002), shm, "another user"},
		{"root, and a user who is root inside", plain, rootOfOwnUsers(61001), shm, "another user"},
		{"one user in two user namespaces", rootOfOwnUsers(61001), rootOfOwnUsers(61001), shm, "process_vm_readv"},
	} {
		t.Run(c.name, func(t *testing.T) {
			a, b := start(t, defaultWorker, preferCMA, c.a), start(t, singleOwner, preferCMA, c.b)
			for _, join := range []func() (connectionEnd, connectionEnd){
				func() (connectionEnd, connectionEnd) { return joinAt(loopback, a, b) },
				func() (connectionEnd, connectionEnd) { return joinAt(loopback, b, a) },
				func() (connectionEnd, connectionEnd) { return joinByAddress(a, b) },
			} {
				x, y := join()
				c.expected.requireOn(x, y)
				exchangeMessages(x, y)
				for _, e := range []connectionEnd{x, y} {
					requireContains(t, explain.run(e.peer, e.id), c.reason)
					requireEqual(t, "read its peer's memory", c.expected == cma, getCounter.run(e.peer, "direct_reads") > 0)
				}
			}
		})
	}
}

func TestSystemContainersThatShareADirectoryGetShm(t *testing.T) {
	container := unshared(unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS)
	eachKind(t, func(t *testing.T, kind workerKind) {
		path := filepath.Join(t.TempDir(), "socket")
		a, b := joinAt(path, start(t, kind, container, privateMounts), start(t, kind, container, privateMounts))
		shm.requireOn(a, b)
		exchangeMessages(a, b)
	})
}

var fillDevShm = defineVoidCommand(func(*node, none) error {
	if err := unix.Mount("tiny", "/dev/shm", "tmpfs", 0, "nr_blocks=1"); err != nil {
		return err
	}
	return os.WriteFile("/dev/shm/filler", []byte(strings.Repeat("x", os.Getpagesize())), 0o600)
})

func TestSystemFullDevShmDoesNotMatter(t *testing.T) {
	a, b := spawn(t, shm.settings(), privateMounts), spawn(t, shm.settings(), privateMounts)
	for _, p := range []*peer{a, b} {
		fillDevShm.run(p, none{})
		open.run(p, defaultWorker)
	}
	x, y := shm.join(a, b)
	transmit(x, y, 4, 16<<20)
	exchangeMessages(x, y)
}
