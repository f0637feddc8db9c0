package cma

import (
	"bytes"
	"errors"
	"strings"
	"testing"
	"unsafe"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/internal/testpeer"
)

func startPeer(t *testing.T) (*testpeer.Peer, uct.Remote) {
	open(t)
	peer, err := testpeer.Start(t, Component{})
	if err != nil && strings.Contains(err.Error(), "Yama") {
		t.Skip(err)
	}
	must(t, err)
	remote, err := peer.Endpoint.Import(peer.Key)
	must(t, err)
	t.Cleanup(func() { must(t, remote.Close()) })
	return peer, remote
}

func getWord(remote uct.Remote) error {
	return remote.Get(memory.HostSpan(make([]byte, 8)), nil, 0, nil)
}
func putWord(remote uct.Remote) error {
	return remote.Put(memory.HostSpan(make([]byte, 8)), nil, 0, nil)
}

func TestTwoProcesses(t *testing.T) {
	peer, remote := startPeer(t)
	expected, got := bytes.Repeat([]byte("gocx"), testpeer.RegionSize/4), make([]byte, testpeer.RegionSize)
	must(t, remote.Put(memory.HostSpan(expected), nil, 0, nil))
	must(t, remote.Get(memory.HostSpan(got), nil, 0, nil))
	if diff := cmp.Diff(expected, got) + cmp.Diff(expected, peer.Do(testpeer.ReadRegion)); diff != "" {
		t.Error(diff)
	}

	peer.Do(testpeer.Revoke)
	expectError(t, putWord(remote), status.ErrAccess, "closed")
	expectError(t, remote.Get(memory.HostSpan(got), nil, 0, nil), status.ErrAccess, "closed")
	if diff := cmp.Diff(make([]byte, len(got)), got) + cmp.Diff(expected, peer.Do(testpeer.ReadRegion)); diff != "" {
		t.Errorf("after the revocation: %s", diff)
	}
}

func TestKilledPeer(t *testing.T) {
	peer, remote := startPeer(t)
	peer.Kill()
	expectError(t, getWord(remote), status.ErrPeerLost, "has ended")
	expectError(t, putWord(remote), status.ErrPeerLost, "has ended")
}

func TestPeerBecomesUndumpable(t *testing.T) {
	peer, remote := startPeer(t)
	peer.Do(testpeer.Protect)
	testpeer.Unprivileged(t, func() { expectError(t, getWord(remote), status.ErrUnsupported, "process_vm_readv") })
}

// denySyscall has the calling thread's calls with that number fail with errno.
func denySyscall(number uintptr, errno unix.Errno) error {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: uint32(number), Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(errno)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}

func TestSeccompFromMidway(t *testing.T) {
	_, remote := startPeer(t)
	for _, errno := range []unix.Errno{unix.EPERM, unix.EACCES, unix.ENOSYS} {
		testpeer.Unprivileged(t, func() {
			if err := errors.Join(denySyscall(readCall.number, errno), denySyscall(writeCall.number, errno)); err != nil {
				t.Error(err)
			}
			expectError(t, getWord(remote), status.ErrUnsupported, "seccomp")
			expectError(t, putWord(remote), status.ErrUnsupported, "seccomp")
			_, err := Component{}.Open(uct.Config{})
			if unusable, ok := errors.AsType[*uct.UnusableError](err); !ok || !strings.Contains(unusable.Remedy, "seccomp") {
				t.Errorf("Open returned %v, expected a remedy for seccomp", err)
			}
		})
	}
	must(t, getWord(remote))
}
