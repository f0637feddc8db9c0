package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/gocx-project/gocx/ucp"
)

// A command is a function from A to R that a test can run in a peer. Both travel as JSON.
type command[A, R any] struct{ index int }

type none struct{}

// commands is filled while package variables are initialized, so it is the same in every process.
var commands []func(*node, json.RawMessage) (json.RawMessage, error)

func defineCommand[A, R any](f func(*node, A) (R, error)) command[A, R] {
	commands = append(commands, func(n *node, encoded json.RawMessage) (json.RawMessage, error) {
		var argument A
		if err := json.Unmarshal(encoded, &argument); err != nil {
			return nil, err
		}
		result, err := f(n, argument)
		encoded, encodingErr := json.Marshal(result)
		return encoded, errors.Join(err, encodingErr)
	})
	return command[A, R]{len(commands) - 1}
}

// defineVoidCommand defines a command with no result.
func defineVoidCommand[A any](f func(*node, A) error) command[A, none] {
	return defineCommand(func(n *node, argument A) (none, error) { return none{}, f(n, argument) })
}

type call struct {
	Index    int
	Argument json.RawMessage
	Timeout  time.Duration
}

type reply struct {
	Result json.RawMessage
	Err    *remoteError
}

// A remoteError is a peer's error. It still matches its kinds.
type remoteError struct {
	Text  string
	Kinds []string
}

func exportError(err error) *remoteError {
	if err == nil {
		return nil
	}
	exported := &remoteError{Text: err.Error()}
	for _, kind := range []error{
		ucp.ErrInvalid, ucp.ErrUnsupported, ucp.ErrLimit, ucp.ErrBadAddress, ucp.ErrAccess, ucp.ErrTruncated,
		ucp.ErrCanceled, ucp.ErrWithdrawn, ucp.ErrClosed, ucp.ErrPeerClosed, ucp.ErrPeerLost,
		ucp.ErrUnreachable, ucp.ErrDenied, ucp.ErrVersion, ucp.ErrProtocol, context.DeadlineExceeded,
	} {
		if errors.Is(err, kind) {
			exported.Kinds = append(exported.Kinds, kind.Error())
		}
	}
	return exported
}

func (e *remoteError) Error() string      { return e.Text }
func (e *remoteError) Is(kind error) bool { return slices.Contains(e.Kinds, kind.Error()) }

// run runs the command, and ends the test if it fails.
func (o command[A, R]) run(p *peer, argument A) R {
	p.t.Helper()
	return o.start(p, argument).get()
}

// tryRun runs a command that may fail.
func (o command[A, R]) tryRun(p *peer, argument A) error {
	p.t.Helper()
	_, err := o.start(p, argument).wait()
	return err
}

// start does not wait. A peer replies in sequence, so collect its replies in the order started.
func (o command[A, R]) start(p *peer, argument A) future[R] {
	p.t.Helper()
	encoded, err := json.Marshal(argument)
	requireNoError(p.t, err)
	requireNoError(p.t, p.calls.Encode(call{o.index, encoded, p.timeout}))
	p.pendingReplies++
	return future[R]{p}
}

// A future is what a started command will return.
type future[R any] struct{ peer *peer }

func (a future[R]) wait() (result R, err error) {
	p := a.peer
	p.t.Helper()
	var r reply
	requireNoError(p.t, p.replyPipe.SetReadDeadline(time.Now().Add(p.timeout+5*time.Second)))
	if err := p.replies.Decode(&r); err != nil {
		p.dumpStacks()
		p.t.Fatalf("process %d did not reply: %v", p.pid(), err)
	}
	p.pendingReplies--
	requireNoError(p.t, json.Unmarshal(r.Result, &result))
	if r.Err != nil {
		return result, r.Err
	}
	return result, nil
}

func (a future[R]) get() R {
	a.peer.t.Helper()
	result, err := a.wait()
	requireNoError(a.peer.t, err)
	return result
}

// serveCommands is a peer's main function. It returns when the test has gone.
func serveCommands(calls, replies *os.File) error {
	var n node
	for in, out := json.NewDecoder(calls), json.NewEncoder(replies); in.More(); {
		var c call
		if err := in.Decode(&c); err != nil {
			return fmt.Errorf("reading a command: %w", err)
		}
		var cancel context.CancelFunc
		n.ctx, cancel = context.WithTimeout(context.Background(), c.Timeout)
		result, err := commands[c.Index](&n, c.Argument)
		cancel()
		if err := out.Encode(reply{result, exportError(err)}); err != nil {
			return fmt.Errorf("replying: %w", err)
		}
	}
	return nil
}
