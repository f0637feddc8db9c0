package cma

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

func expectError(t *testing.T, err, kind error, text string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, expected %v with %q", err, kind, text)
	}
}

func TestNoDirectMakesItUnusable(t *testing.T) {
	_, err := Component{}.Open(uct.Config{NoDirect: true})
	if unusable, ok := errors.AsType[*uct.UnusableError](err); !ok || !strings.Contains(unusable.Remedy, "GOCX_DIRECT") ||
		!strings.Contains(unusable.Remedy, "Config.NoDirect") {
		t.Errorf("got %v, expected a remedy that names the variable and the field", err)
	}
}

func TestDenialNamesItsCause(t *testing.T) {
	for _, c := range []struct {
		errno           unix.Errno
		allowedOnSelf   bool
		scope, expected string
	}{
		{unix.ENOSYS, false, "", "CONFIG_CROSS_MEMORY_ATTACH"},
		{unix.EPERM, false, "1", "seccomp"},
		{unix.EPERM, true, "1", "ptrace_scope=1"},
		{unix.EPERM, true, "0", "dumpable"},
		{unix.EPERM, true, "", "dumpable"},
	} {
		if cause, remedy := explainDenial(c.errno, c.allowedOnSelf, c.scope); !strings.Contains(cause+remedy, c.expected) {
			t.Errorf("%+v: got %q, %q", c, cause, remedy)
		}
	}
}

// Only one of the two ways is in use on any machine.
func TestReadInOneCallAndInTwo(t *testing.T) {
	open(t)
	for _, singleCall := range []bool{true, false} {
		region := register(memory.HostSpan([]byte("standing")), uct.RemoteRead)
		r, got := &remote{endpoint: &endpoint{pid: os.Getpid()}, key: region.key}, make([]byte, 3)
		_, err := r.read(got, 2, singleCall)
		must(t, err)
		if diff := cmp.Diff("and", string(got)); diff != "" {
			t.Error(diff)
		}
		must(t, region.Close())
		copied, err := r.read(got, 2, singleCall)
		expectError(t, err, status.ErrAccess, "closed")
		if copied != len(got) {
			t.Errorf("%d bytes would be cleared, expected %d", copied, len(got))
		}
	}
}

func TestVerifyPeerNeedsTheToken(t *testing.T) {
	open(t)
	token := bytes.Repeat([]byte{7}, tokenSize)
	region, e := register(memory.HostSpan(token), uct.RemoteRead), &endpoint{pid: os.Getpid()}
	hello := region.AppendKey(bytes.Clone(token))
	must(t, e.verifyPeer(hello))
	expectError(t, e.verifyPeer(hello[1:]), status.ErrProtocol, "hello")
	token[0]++
	expectError(t, e.verifyPeer(hello), status.ErrUnsupported, "is not the peer")
	must(t, region.Close())
	expectError(t, e.verifyPeer(hello), status.ErrUnsupported, "is not the peer")
}

// rendezvous returns a function that does both sides' work for one message, with or without the copy.
func rendezvous(t testing.TB, size int, withGet bool) func() {
	domain := open(t)
	var ep uct.Endpoint = &endpoint{pid: os.Getpid()}
	src, dst, key := make([]byte, size), make([]byte, size), make([]byte, 0, keySize)
	return func() {
		region, err := domain.Register(memory.HostSpan(src), uct.RemoteRead)
		if err != nil {
			t.Fatal(err)
		}
		remote, err := ep.Import(region.AppendKey(key))
		if err == nil && withGet {
			err = remote.Get(memory.HostSpan(dst), nil, 0, nil)
		}
		if err != nil || remote.Close() != nil || region.Close() != nil {
			t.Fatal(err)
		}
	}
}

func TestRendezvousDoesNotAllocate(t *testing.T) {
	if n := testing.AllocsPerRun(100, rendezvous(t, 4096, true)); n != 0 {
		t.Errorf("%v allocations a message", n)
	}
}

func BenchmarkKeys(b *testing.B) {
	for f := rendezvous(b, 4096, false); b.Loop(); {
		f()
	}
}

func BenchmarkRendezvous64KiB(b *testing.B) {
	b.SetBytes(64 << 10)
	for f := rendezvous(b, 64<<10, true); b.Loop(); {
		f()
	}
}

func FuzzParseKey(f *testing.F) {
	f.Add((&key{address: 1 << 40, length: 100, access: uct.RemoteRead, generationAddress: 8, nonce: 9}).append(nil))
	f.Add(bytes.Repeat([]byte{0xff}, keySize))
	f.Fuzz(func(t *testing.T, packed []byte) {
		var k key
		if err := k.parse(packed); err != nil {
			expectError(t, err, status.ErrAccess, "key")
		} else if k.length < 0 || k.generation() == 0 || !bytes.Equal(k.append(nil), packed) {
			t.Errorf("%x became %+v", packed, k)
		}
	})
}
