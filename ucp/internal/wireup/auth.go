package wireup

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"io"

	"github.com/gocx-project/gocx/ucs/status"
)

const nonceSize = 16

// A role prevents one side's authenticator from being replayed as the other's.
type role byte

const (
	roleDialer   role = 'D'
	roleAcceptor role = 'A'
)

// A credential is what both sides need to authenticate each other.
type credential struct {
	target workerID    // zero for a listener
	secret []byte      // may be empty for a listener
	tls    *tls.Config // nil for none
}

// computeAuthenticator returns the HMAC that binds secret to one role in one connection. authRequest
// holds the target and the dialer's nonce; challenge is the acceptor's nonce.
func computeAuthenticator(secret []byte, by role, authRequest, challenge []byte) []byte {
	key := sha256.Sum256(secret) // HMAC alone takes a key and its zero-padded form as equal
	mac := hmac.New(sha256.New, key[:])
	mac.Write(appendPreamble([]byte{byte(by)}))
	mac.Write(authRequest)
	mac.Write(challenge)
	return mac.Sum(nil)
}

func newNonce() []byte {
	nonce := make([]byte, nonceSize)
	_, _ = rand.Read(nonce) // never fails
	return nonce
}

// respondToChallenge is the dialer's half of the mutual challenge.
func (c credential) respondToChallenge(conn io.ReadWriter) error {
	authRequest := append(le.AppendUint64(nil, uint64(c.target)), newNonce()...)
	if err := writeAll(conn, appendFrame(appendPreamble(nil), frameAuthRequest, authRequest)); err != nil {
		return err
	}
	challenge, err := readFirstFrame(conn, frameChallenge)
	if err != nil {
		return err
	}
	if len(challenge) != nonceSize {
		return malformedError("challenge")
	}
	if err := writeAll(conn, appendFrame(nil, frameAuthenticator, computeAuthenticator(c.secret, roleDialer, authRequest, challenge))); err != nil {
		return err
	}
	peerAuthenticator, err := readFrame(conn, frameAuthenticator)
	if err == nil && !hmac.Equal(peerAuthenticator, computeAuthenticator(c.secret, roleAcceptor, authRequest, challenge)) {
		return fmt.Errorf("%w: the peer does not know the secret", status.ErrDenied)
	}
	return err
}

// verifyDialer is the acceptor's half. It returns the frame with the acceptor's authenticator, for the
// caller to send. A dialer sees it only after authenticating, so dialing yields no input for an
// offline guess of the secret.
func (c credential) verifyDialer(conn io.ReadWriter) (authFrame []byte, err error) {
	authRequest, err := readFirstFrame(conn, frameAuthRequest)
	if errors.Is(err, status.ErrVersion) {
		_ = writeAll(conn, appendFrame(appendPreamble(nil), frameChallenge, nil)) // tells the dialer our version
	}
	if err != nil {
		return nil, err
	}
	d := decoder{rest: authRequest}
	target, _ := workerID(d.uint64()), d.bytes(nonceSize)
	switch {
	case !d.finished():
		return nil, malformedError("authentication request")
	case target == c.target:
	case target == 0:
		return nil, refusedNotListener.sendTo(conn, appendPreamble(nil))
	default:
		return nil, refusedOtherWorker.sendTo(conn, appendPreamble(nil))
	}

	nonce := newNonce()
	if err := writeAll(conn, appendFrame(appendPreamble(nil), frameChallenge, nonce)); err != nil {
		return nil, err
	}
	peerAuthenticator, err := readFrame(conn, frameAuthenticator)
	switch {
	case err != nil:
		return nil, err
	case hmac.Equal(peerAuthenticator, computeAuthenticator(c.secret, roleDialer, authRequest, nonce)):
		return appendFrame(nil, frameAuthenticator, computeAuthenticator(c.secret, roleAcceptor, authRequest, nonce)), nil
	case len(c.secret) == 0:
		return nil, refusedUnexpectedSecret.sendTo(conn, nil)
	case hmac.Equal(peerAuthenticator, computeAuthenticator(nil, roleDialer, authRequest, nonce)):
		return nil, refusedNoSecret.sendTo(conn, nil)
	}
	return nil, refusedWrongSecret.sendTo(conn, nil)
}
