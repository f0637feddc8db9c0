package shm

import (
	"bytes"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/internal/testpeer"
)

// expectOutcome stops the test unless err is of that kind, or both are nil.
func expectOutcome(t testing.TB, err, kind error) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got %v, expected %v", err, kind)
	}
}

func newTestRegion(t testing.TB, size int) uct.Region {
	region, err := allocate(size, uct.RemoteRead)
	expectOutcome(t, err, nil)
	t.Cleanup(func() { expectOutcome(t, region.Close(), nil) })
	return region
}

func startRegionOwner(t *testing.T) *testpeer.Peer {
	peer, err := testpeer.Start(t, Component{})
	expectOutcome(t, err, nil)
	return peer
}

func TestRegionOfAnotherProcess(t *testing.T) {
	peer := startRegionOwner(t)
	remote, err := peer.Endpoint.Import(peer.Key)
	expectOutcome(t, err, nil)
	expected, got := bytes.Repeat([]byte("gocx"), testpeer.RegionSize/4), make([]byte, testpeer.RegionSize)
	expectOutcome(t, remote.Put(memory.HostSpan(expected), nil, 0, nil), nil)
	expectOutcome(t, remote.Atomic(uct.Atomic{Op: uct.And, Width: 8}, 8, nil, nil), nil)
	clear(expected[8:16])
	expectOutcome(t, remote.Get(memory.HostSpan(got), nil, 0, nil), nil)
	if diff := cmp.Diff(expected, got) + cmp.Diff(expected, peer.Do(testpeer.ReadRegion)); diff != "" {
		t.Error(diff)
	}

	peer.Do(testpeer.Revoke)
	expectOutcome(t, remote.Get(memory.HostSpan(got), nil, 0, nil), status.ErrAccess)
	_, err = peer.Endpoint.Import(peer.Key)
	expectOutcome(t, err, status.ErrAccess)
	expectOutcome(t, remote.Close(), nil)
	expectOutcome(t, remote.Get(memory.HostSpan(got), nil, 0, nil), status.ErrClosed)
}

func TestRegionOfAKilledProcess(t *testing.T) {
	peer := startRegionOwner(t)
	peer.Kill()
	_, err := peer.Endpoint.Import(peer.Key)
	expectOutcome(t, err, status.ErrPeerLost)
}

// A process loses its descriptors some time before it is seen to have ended.
func TestRegionOfADyingProcessIsNotTakenForRevoked(t *testing.T) {
	for range 3 {
		peer := startRegionOwner(t)
		var killer sync.WaitGroup
		killer.Go(peer.Kill)
		remote, err := peer.Endpoint.Import(peer.Key)
		for ; err == nil; remote, err = peer.Endpoint.Import(peer.Key) {
			expectOutcome(t, remote.Close(), nil)
		}
		killer.Wait()
		expectOutcome(t, err, status.ErrPeerLost)
	}
}

func TestRegionOfAnUndumpableProcess(t *testing.T) {
	peer := startRegionOwner(t)
	peer.Do(testpeer.Protect)
	var err error
	testpeer.Unprivileged(t, func() { _, err = peer.Endpoint.Import(peer.Key) })
	expectOutcome(t, err, status.ErrUnsupported)
}

func TestRegionDescriptorIsNowSomethingElse(t *testing.T) {
	const size = 4096
	key, dir := newTestRegion(t, size).AppendKey(nil), t.TempDir()
	keep := func(fd int, err error) int {
		expectOutcome(t, err, nil)
		t.Cleanup(func() { expectOutcome(t, unix.Close(fd), nil) })
		return fd
	}
	expectOutcome(t, unix.Mkfifo(filepath.Join(dir, "fifo"), 0o600), nil)
	others := []int{
		keep(unix.Open(filepath.Join(dir, "fifo"), unix.O_RDONLY|unix.O_NONBLOCK, 0)),
		keep(unix.Open(filepath.Join(dir, "file"), unix.O_RDWR|unix.O_CREAT, 0o600)),
		keep(unix.Open(dir, unix.O_RDONLY, 0)),
		keep(unix.Eventfd(0, 0)),
		keep(unix.MemfdCreate(regionFileName, 0)), // unsealed
		keep(sys.NewSharedFile("other", os.Getpagesize()+size)),
		newTestRegion(t, size).(*ownedRegion).fd,
		newTestRegion(t, 2*size).(*ownedRegion).fd,
	}
	opens := keep(unix.InotifyInit1(unix.IN_NONBLOCK))
	_, err := unix.InotifyAddWatch(opens, dir, unix.IN_CLOSE_WRITE)
	expectOutcome(t, err, nil)

	for _, fd := range others {
		binary.LittleEndian.PutUint32(key, uint32(fd))
		_, err := importRegion(os.Getpid(), key)
		expectOutcome(t, err, status.ErrAccess)
	}
	if n, _ := unix.Read(opens, make([]byte, 1024)); n > 0 {
		t.Error("an import opened a file that is not a region")
	}
}

func TestRegionCloseFreesPagesThatAPeerStillMaps(t *testing.T) {
	region := newTestRegion(t, 1<<20)
	clear(region.Span().Bytes())
	holder, err := unix.Dup(region.(*ownedRegion).fd)
	expectOutcome(t, err, nil)
	var before, after unix.Stat_t
	expectOutcome(t, errors.Join(unix.Fstat(holder, &before), region.Close(), unix.Fstat(holder, &after), unix.Close(holder)), nil)
	if after.Blocks > before.Blocks/8 {
		t.Errorf("the file had %d blocks, and has %d", before.Blocks, after.Blocks)
	}
}

// The get's destination is the header itself, so the copy revokes the key while it runs.
func TestRegionRevokedDuringTheCopy(t *testing.T) {
	region := newTestRegion(t, 64).(*ownedRegion)
	copy(region.data, bytes.Repeat([]byte{0xaa}, 64))
	remote, err := importRegion(os.Getpid(), region.AppendKey(nil))
	expectOutcome(t, err, nil)
	local := region.pages[:64]
	expectOutcome(t, remote.Get(memory.HostSpan(local), nil, 0, nil), status.ErrAccess)
	if diff := cmp.Diff(make([]byte, 64), local); diff != "" {
		t.Error(diff)
	}
	expectOutcome(t, remote.Close(), nil)
}

func TestRegionWithoutDescriptors(t *testing.T) {
	key := newTestRegion(t, 8).AppendKey(nil)
	var limit unix.Rlimit
	expectOutcome(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit), nil)
	expectOutcome(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}), nil)
	_, allocating := allocate(8, 0)
	_, importing := importRegion(os.Getpid(), key)
	expectOutcome(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit), nil)
	expectOutcome(t, allocating, status.ErrLimit)
	expectOutcome(t, importing, status.ErrLimit)
}

func FuzzImportRegion(f *testing.F) {
	key := newTestRegion(f, 100).AppendKey(nil)
	f.Add(make([]byte, maxKey))
	f.Add(bytes.Repeat([]byte{1}, maxKey))
	f.Add([]byte{1})
	// The input is a difference, since the key itself is new in each process.
	f.Fuzz(func(t *testing.T, corruption []byte) {
		corrupt := append(bytes.Clone(key), corruption[min(len(corruption), maxKey):]...)
		subtle.XORBytes(corrupt, key, corruption)
		remote, err := importRegion(os.Getpid(), corrupt)
		if !bytes.Equal(corrupt, key) {
			expectOutcome(t, err, status.ErrAccess)
			return
		}
		expectOutcome(t, err, nil)
		expectOutcome(t, remote.Close(), nil)
	})
}
