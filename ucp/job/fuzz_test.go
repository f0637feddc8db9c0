package job

import (
	"bytes"
	"encoding/base64"
	"errors"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/status"
)

func FuzzPMIAnswers(f *testing.F) {
	f.Add("cmd=get_result rc=0 value=2\ncmd=get_result msg=success value=6778\r\ncmd=get_result value=00\n")
	f.Add("cmd=get_result rc=0 value=99999999999\n")
	f.Add("cmd=get_result rc=1 msg=\x1b[2J\n")
	f.Fuzz(func(t *testing.T, text string) {
		data, err := newCannedPMIClient(t, text).fetch(testContext(t), rootKey)
		known := errors.Is(err, ucp.ErrProtocol) || errors.Is(err, ucp.ErrUnsupported) || errors.Is(err, ucp.ErrPeerLost)
		if err != nil && (!known || status.Printable(err.Error()) != err.Error()) || 2*len(data) > len(text) {
			t.Errorf("got %d bytes and %q", len(data), err)
		}
	})
}

func TestLocalRanks(t *testing.T) {
	for mapping, expected := range map[string][]int{
		"(vector,(0,1,1))":         {0, 1, 2, 3, 5, 6},
		"(vector,(0,2,1))":         {0, 2, 6},
		"(vector,(0,2,2),(2,1,3))": {5, 6},
		"(vector,(0,0,1))":         nil,
		"":                         nil,
	} {
		if diff := cmp.Diff(expected, localRanks(mapping, 4, 7)); diff != "" {
			t.Errorf("%q (-expected +got):\n%s", mapping, diff)
		}
	}
}

func FuzzProcessMapping(f *testing.F) {
	f.Add("(vector,(0,2,4),(2,1,3))", uint8(3))
	f.Add("(vector,(0,65536,65536))", uint8(0))
	f.Fuzz(func(t *testing.T, mapping string, n uint8) {
		const size = 32
		rank := int(n % size)
		for _, other := range localRanks(mapping, rank, size) {
			if other == rank || !slices.Contains(localRanks(mapping, other, size), rank) {
				t.Errorf("rank %d has the local rank %d, but not the other way round", rank, other)
			}
		}
	})
}

func FuzzMessages(f *testing.F) {
	f.Add([]byte(`{"verb":"join","rank":1,"size":2,"worker":{"i":7,"a":"Z3g="}}`))
	f.Add([]byte(`{"workers":[{"i":1},{"i":2}]}`))
	f.Add([]byte(`{"missing":[0,2]}`))
	f.Add([]byte(`{"left":-1}`))
	e, err := newMessageCipher([]byte("secret"))
	must(f, err)
	f.Fuzz(func(t *testing.T, text []byte) {
		sealed := e.aead.Seal(nil, nil, text, nil)
		if r, err := unseal(e, sealed, (*request).isValid); err == nil && r.Verb == verbJoin && uint(r.Rank) >= uint(r.Size) {
			t.Errorf("accepted rank %d of %d", r.Rank, r.Size)
		}
		a, err := unseal(e, sealed, func(a *response) bool { return a.isValid(verbJoin, 2) })
		if err == nil && a.err(t.Context()) == nil && len(a.Workers) != 2 {
			t.Errorf("a job of 2 would start with %d workers", len(a.Workers))
		}
		if _, err := unseal(e, text, (*request).isValid); !errors.Is(err, ucp.ErrProtocol) {
			t.Errorf("a message that is not sealed gives %v", err)
		}
	})
}

func TestWorkerInfosAreEncryptedAndFitTheLimit(t *testing.T) {
	e, err := newMessageCipher([]byte("secret"))
	must(t, err)
	address := bytes.Repeat([]byte{7}, maxAddress)
	sealed := seal(e, response{Workers: []workerInfo{{ID: 1<<64 - 1, Address: address}}})
	if len(sealed) > maxResponsePerRank || bytes.Contains(sealed, base64.StdEncoding.AppendEncode(nil, address[:15])) {
		t.Errorf("the longest workerInfo is sealed as %d bytes: %q", len(sealed), sealed)
	}
}
