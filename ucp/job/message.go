package job

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/gocx-project/gocx/ucp"
)

// Ranks send requests to the coordinator as active messages, and it answers by tag.
const (
	requestID   ucp.HandlerID = 0
	responseTag ucp.Tag       = 0

	// The longest workerInfo is an address of 1,024 bytes in base64, and an id.
	maxResponsePerRank = 1500
	maxAddress         = 1024
)

// A workerInfo is what the other ranks need to know of a rank's worker.
type workerInfo struct {
	ID      uint64 `json:"i"`
	Address []byte `json:"a"`
}

type verb string

const (
	verbJoin    verb = "join"    // the first barrier, which also exchanges the addresses
	verbBarrier verb = "barrier" // a later barrier
	verbCancel  verb = "cancel"
)

type request struct {
	Verb   verb       `json:"verb"`
	Rank   int        `json:"rank,omitzero"`
	Size   int        `json:"size,omitzero"`
	Worker workerInfo `json:"worker,omitzero"`
}

// A response ends a rank's wait at a barrier. At most one field is set.
type response struct {
	Workers []workerInfo `json:"workers,omitzero"`
	Missing []int        `json:"missing,omitzero"`
	Left    *int         `json:"left,omitzero"`
	Refusal string       `json:"refusal,omitzero"`
}

func (r *request) isValid() bool {
	if r.Verb == verbJoin {
		return r.Rank >= 0 && r.Rank < r.Size && len(r.Worker.Address) <= maxAddress && r.Worker.ID != 0
	}
	return r.Verb == verbBarrier || r.Verb == verbCancel
}

// isValid reports whether a suits a request with this verb, in a job of size ranks.
func (a *response) isValid(to verb, size int) bool {
	outside := func(rank int) bool { return rank < 0 || rank >= size }
	switch {
	case a.Refusal != "":
		return true
	case a.Left != nil:
		return !outside(*a.Left)
	case len(a.Missing) > 0:
		return slices.IsSorted(a.Missing) && !slices.ContainsFunc(a.Missing, outside)
	}
	return to != verbJoin || len(a.Workers) == size && !slices.ContainsFunc(a.Workers, func(c workerInfo) bool { return c.ID == 0 })
}

// A messageCipher encrypts messages under the job's secret. Addresses hold the workers'
// secrets, which would otherwise cross the network in the clear.
type messageCipher struct{ aead cipher.AEAD }

func newMessageCipher(secret []byte) (messageCipher, error) {
	key, err := hkdf.Key(sha256.New, secret, nil, "gocx job 1", 32)
	if err != nil {
		return messageCipher{}, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return messageCipher{}, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return messageCipher{aead}, err
}

func seal[M request | response](e messageCipher, message M) []byte {
	text, _ := json.Marshal(message) // these types always encode
	return e.aead.Seal(nil, nil, text, nil)
}

func unseal[M request | response](e messageCipher, sealed []byte, isValid func(*M) bool) (message M, err error) {
	text, err := e.aead.Open(nil, nil, sealed, nil)
	if err != nil || json.Unmarshal(text, &message) != nil || !isValid(&message) {
		return message, fmt.Errorf("%w: a message between the ranks is malformed, or from another version of gocx", ucp.ErrProtocol)
	}
	return message, nil
}
