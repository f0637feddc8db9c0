//go:build cuda

package devicetest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/uct/cuda/cudatest"
)

// A command has the second process make a buffer that holds makePattern(Seed, Size), and do something with it.
type command struct {
	Operation  operation
	Kind       cudatest.Kind // empty for an allocated region of host memory
	Device     int
	Size, Seed int
	Offset     int
	Keep       bool // the previous buffer, which is otherwise freed first
	Reuse      bool // the previous buffer with its contents, in place of a new one
	Key        []byte
}

type operation string

const (
	opSend      operation = "send"
	opStartSend operation = "start-send" // starts a send, and replies at once
	opCancel    operation = "cancel"     // cancels that or a put, overwrites its buffer, and flushes
	opStartPut  operation = "start-put"  // starts a put with Key, and replies at once
	opReceive   operation = "receive"    // receives into zeros, and compares
	opRegister  operation = "register"
	opCheck     operation = "check"  // compares the previous buffer
	opResend    operation = "resend" // sends Size bytes at Offset of the previous buffer, after it has written the pattern there
	opRemap     operation = "remap"  // replaces the chunk at Offset of the previous buffer
	opFree      operation = "free"   // frees the previous buffer, and closes its region if it has one
)

type reply struct {
	Err, Explain string
	Address      uintptr
	Key          []byte
}

const (
	commandTag, replyTag, dataTag = 100, 101, 102

	peerVariable = "DEVICETEST_PEER"
)

// A peer is a fixture whose other end is a second process.
type peer struct {
	*fixture
	process *os.Process
}

// newPeer runs the calling top-level test again in a second process, where it serves instead of returning.
func newPeer(t *testing.T, environment ...string) peer {
	if address := os.Getenv(peerVariable); address != "" {
		serveCommands(newSingleWorkerFixture(t, configs[1], false), address)
		os.Exit(0)
	}
	f := newSingleWorkerFixture(t, configs[1], false)
	l, err := f.a.Listen("127.0.0.1:0")
	f.must(err)
	cmd := exec.Command("/proc/self/exe", "-test.run=^"+topLevelName(t)+"$")
	cmd.Env = append(append(os.Environ(), environment...), peerVariable+"="+l.Addr().String())
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	f.must(cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	f.ab, err = l.Accept(f.ctx)
	f.must(err)
	f.ba = f.ab
	return peer{f, cmd.Process}
}

func topLevelName(t *testing.T) string {
	name, _, _ := strings.Cut(t.Name(), "/")
	return name
}

func (f *fixture) sendJSON(tag ucp.Tag, message any) {
	text, err := json.Marshal(message)
	f.must(err)
	f.must(f.ab.Send(f.ctx, tag, text))
}

func (f *fixture) receiveJSON(tag ucp.Tag, message any) error {
	text, _, err := f.a.RecvNew(f.ctx, f.ab, ucp.Match{Tag: tag}, 1<<20)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, message)
}

// runCommand sends a command, and calls the functions in concurrently before it waits for the reply.
func (p peer) runCommand(cmd command, concurrently ...func()) (result reply) {
	p.Helper()
	p.sendJSON(commandTag, cmd)
	for _, callback := range concurrently {
		callback()
	}
	if p.must(p.receiveJSON(replyTag, &result)); result.Err != "" {
		p.Fatalf("the peer failed at %+v: %s", cmd, result.Err)
	}
	return result
}

// receiveFromPeer has the peer send a buffer, by default a new one, and checks what arrives in destination.
func (p peer) receiveFromPeer(cmd command, destination testBuffer) reply {
	p.Helper()
	cmd.Operation = cmp.Or(cmd.Operation, opSend)
	cmd.Size = destination.Len()
	return p.runCommand(cmd, func() {
		p.expectSuccess(p.receive(dataTag, destination.Buffer))
		p.expectContents(destination, makePattern(cmd.Seed, cmd.Size))
	})
}

// waitForPinnedMapping has the peer send one allocated region of makePattern(seed), until this side reads it in a single copy.
func (p peer) waitForPinnedMapping(destination testBuffer, seed int) {
	p.Helper()
	p.receiveFromPeer(command{Seed: seed}, destination)
	for copies := 0; copies != 1; {
		before := readCounter(p.a, "device_copies")
		destination.write(make([]byte, destination.Len()))
		p.receiveFromPeer(command{Seed: seed, Reuse: true}, destination)
		copies = readCounter(p.a, "device_copies") - before
	}
}

// stop returns once the process has stopped.
func (p peer) stop() {
	p.must(p.process.Signal(unix.SIGSTOP))
	for errors.Is(unix.Waitid(unix.P_PID, p.process.Pid, new(unix.Siginfo), unix.WSTOPPED, nil), unix.EINTR) {
		continue
	}
}

type commandServer struct {
	*fixture
	buffer  testBuffer
	memory  *cudatest.Memory
	region  *ucp.Region
	pending *ucp.Request
}

func serveCommands(f *fixture, address string) {
	var err error
	f.ab, err = f.a.Dial(f.ctx, address)
	f.must(err)
	f.ba = f.ab
	s := &commandServer{fixture: f}
	for cmd := (command{}); f.receiveJSON(commandTag, &cmd) == nil; {
		var result reply
		if err := s.execute(cmd, &result); err != nil {
			result.Err = err.Error()
		}
		result.Address, result.Explain = s.buffer.Address(), f.ab.Explain()
		f.sendJSON(replyTag, result)
	}
}

func (s *commandServer) execute(cmd command, result *reply) (err error) {
	if !cmd.Reuse && slices.Contains([]operation{opSend, opStartSend, opStartPut, opReceive, opRegister}, cmd.Operation) {
		s.replace(cmd)
	}
	switch cmd.Operation {
	case opSend:
		_, err = s.wait(s.send(dataTag, s.buffer.Buffer))
	case opResend:
		s.memory.Write(cmd.Offset, makePattern(cmd.Seed, cmd.Size))
		_, err = s.wait(s.send(dataTag, s.buffer.Slice(cmd.Offset, cmd.Size)))
	case opRemap:
		s.memory.Remap(cmd.Offset)
	case opFree:
		if s.region != nil {
			err = s.region.Close()
		}
		s.memory.Free()
	case opStartSend:
		s.pending = s.send(dataTag, s.buffer.Buffer)
	case opCancel:
		s.pending.Cancel()
		s.buffer.write(bytes.Repeat([]byte{0xfe}, s.buffer.Len()))
		err = s.ab.Flush(s.ctx)
	case opStartPut:
		var key *ucp.Key
		if key, err = s.ab.Import(cmd.Key); err == nil {
			s.pending = put(key, 0, s.buffer.Buffer)
		}
	case opRegister:
		if s.region, err = s.context.Register(s.buffer.Buffer, ucp.RegionConfig{Access: ucp.RemoteAll}); err == nil {
			result.Key = s.region.Key()
		}
	case opReceive:
		s.buffer.write(make([]byte, cmd.Size))
		_, err = s.wait(s.receive(dataTag, s.buffer.Buffer))
		fallthrough
	case opCheck:
		if err == nil && !bytes.Equal(s.buffer.read(), makePattern(cmd.Seed, cmd.Size)) {
			err = errors.New("the buffer has other contents")
		}
	}
	return err
}

func (s *commandServer) replace(cmd command) {
	s.region = nil
	if s.memory != nil && !cmd.Keep {
		s.memory.Free()
	}
	if cmd.Kind == "" {
		s.buffer, s.memory = s.newBuffer(inSharedRegion, makePattern(cmd.Seed, cmd.Size)), nil
	} else {
		s.buffer, s.memory = s.newGPUBuffer(cmd.Kind, cmd.Device, makePattern(cmd.Seed, cmd.Size))
	}
}
