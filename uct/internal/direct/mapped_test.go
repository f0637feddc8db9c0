package direct_test

import (
	"bytes"
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/internal/testpeer"
	"github.com/gocx-project/gocx/uct/shm"
)

var filling = bytes.Repeat([]byte("gocx"), testpeer.RegionSize/4)

// mapAndFill returns the region of another process, written through its mapping.
func mapAndFill(t *testing.T) (*testpeer.Peer, uct.Remote) {
	peer, err := testpeer.Start(t, shm.Component{})
	if err != nil {
		t.Fatal(err)
	}
	remote, err := peer.Endpoint.Import(peer.Key)
	if err != nil {
		t.Fatal(err)
	}
	copy(remote.Mapped(), filling)
	return peer, remote
}

func TestMappingOutlivesItsOwner(t *testing.T) {
	peer, remote := mapAndFill(t)
	peer.Kill()
	if err := errors.Join(peer.Endpoint.Close(), remote.Err()); err != nil {
		t.Error(err)
	}
	if diff := cmp.Diff(filling, remote.Mapped()); diff != "" {
		t.Error(diff)
	}
	if err := remote.Close(); err != nil {
		t.Error(err)
	}
}

func TestRevokeReachesAnotherProcess(t *testing.T) {
	peer, remote := mapAndFill(t)
	peer.Do(testpeer.RevokeKey)
	if err := remote.Err(); !errors.Is(err, status.ErrAccess) {
		t.Errorf("Err is %v, expected %v", err, status.ErrAccess)
	}
	if diff := cmp.Diff(filling, peer.Do(testpeer.ReadRegion)); diff != "" {
		t.Error(diff)
	}
	if err := remote.Close(); err != nil {
		t.Error(err)
	}
}
