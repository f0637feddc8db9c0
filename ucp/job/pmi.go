package job

import (
	"bufio"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/config"
)

const (
	maxPMILine = 1 << 16
	// Bytes in one value. MPICH's client relies on 256 characters, and Slurm reads lines of 1,024.
	pmiChunkSize = 120
	maxPMIChunks = 16
	// Every rank has finished by then, so the caller's deadline should not undo it.
	finalizeTimeout = 30 * time.Second
)

// pmiUsed is set once the process has used its PMI socket, which cannot be initialized again.
var pmiUsed atomic.Bool

// A pmiClient speaks version 1 of the Process Management Interface: a line of
// key=value words, and a line in answer. It has one user at a time.
type pmiClient struct {
	conn  net.Conn
	lines *bufio.Scanner
	store string // the name of the job's key-value store
}

// openPMI works on a copy of fd and never closes fd itself: mpiexec kills a job whose socket
// closes before finalize, and would do so before the program could print its error.
func openPMI(ctx context.Context, fd int) (*pmiClient, error) {
	if pmiUsed.Swap(true) {
		return nil, fmt.Errorf("%w: under PMI a process can join only once", ucp.ErrInvalid)
	}
	conn, err := copySocket(fd)
	if err != nil {
		return nil, fmt.Errorf("%w: PMI_FD=%d is not the launcher's socket, as when a wrapper closes descriptors: %w", ucp.ErrInvalid, fd, err)
	}
	unix.CloseOnExec(fd) // a child would hide this process's death
	c := newPMIClient(conn)
	if err := c.initialize(ctx); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func copySocket(fd int) (net.Conn, error) {
	copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(copied), "PMI_FD")
	defer func() { _ = file.Close() }()
	return net.FileConn(file)
}

func newPMIClient(conn net.Conn) *pmiClient {
	c := &pmiClient{conn: conn, lines: bufio.NewScanner(conn)}
	c.lines.Buffer(nil, maxPMILine)
	return c
}

func (c *pmiClient) close() { _ = c.conn.Close() }

func (c *pmiClient) initialize(ctx context.Context) error {
	if _, err := c.call(ctx, "init", "response_to_init", "pmi_version=1", "pmi_subversion=1"); err != nil {
		return err
	}
	response, err := c.call(ctx, "get_my_kvsname", "my_kvsname")
	c.store = response["kvsname"]
	return err
}

// publish stores data in chunks. The others can fetch it after a barrier.
func (c *pmiClient) publish(ctx context.Context, name string, data []byte) error {
	chunks := slices.Collect(slices.Chunk(data, pmiChunkSize))
	err := c.put(ctx, name, fmt.Sprint(len(chunks)))
	for i := 0; i < len(chunks) && err == nil; i++ {
		err = c.put(ctx, fmt.Sprint(name, "-", i), hex.EncodeToString(chunks[i]))
	}
	return err
}

func (c *pmiClient) fetch(ctx context.Context, name string) (data []byte, err error) {
	text, err := c.get(ctx, name)
	if err != nil {
		return nil, err
	}
	chunks, err := config.ParseCount(text, 1, maxPMIChunks)
	for i := 0; i < chunks && err == nil; i++ {
		if text, err = c.get(ctx, fmt.Sprint(name, "-", i)); err != nil {
			return nil, err
		}
		data, err = hex.AppendDecode(data, []byte(text))
	}
	if err != nil {
		return nil, fmt.Errorf("%w: PMI's value of %s is corrupt: %w", ucp.ErrProtocol, name, err)
	}
	return data, nil
}

func (c *pmiClient) put(ctx context.Context, key, value string) error {
	_, err := c.call(ctx, "put", "put_result", "kvsname="+c.store, "key="+key, "value="+value)
	return err
}

func (c *pmiClient) get(ctx context.Context, key string) (string, error) {
	response, err := c.call(ctx, "get", "get_result", "kvsname="+c.store, "key="+key)
	return response["value"], err
}

func (c *pmiClient) barrier(ctx context.Context) error {
	_, err := c.await(ctx, "barrier_in", "barrier_out")
	return err
}

func (c *pmiClient) finalize() error {
	ctx, cancel := context.WithTimeout(context.Background(), finalizeTimeout)
	defer cancel()
	_, err := c.await(ctx, "finalize", "finalize_ack")
	return err
}

// call is await for a command that the launcher answers by itself.
func (c *pmiClient) call(ctx context.Context, command, response string, words ...string) (map[string]string, error) {
	graceCtx, cancel := withGracePeriod(ctx)
	defer cancel()
	return c.await(graceCtx, command, response, words...)
}

// await sends a command and returns the answer's words. Once ctx has ended one, the client is of no more use.
func (c *pmiClient) await(ctx context.Context, command, response string, words ...string) (map[string]string, error) {
	stop := context.AfterFunc(ctx, c.close)
	_, err := io.WriteString(c.conn, strings.Join(append([]string{"cmd=" + command}, words...), " ")+"\n")
	if err == nil && !c.lines.Scan() {
		if err = c.lines.Err(); err == nil {
			err = io.EOF
		}
	}
	switch {
	case !stop():
		return nil, fmt.Errorf("PMI %s: %w", command, canceledError(ctx))
	case errors.Is(err, bufio.ErrTooLong):
		return nil, fmt.Errorf("%w: PMI %s: the answer is longer than %d bytes", ucp.ErrProtocol, command, maxPMILine)
	case err != nil:
		return nil, fmt.Errorf("%w: PMI %s: the launcher closed the connection: %w", ucp.ErrPeerLost, command, err)
	}
	found, err := parsePMI(c.lines.Text(), response)
	if err != nil {
		return nil, fmt.Errorf("PMI %s: %w", command, err)
	}
	return found, nil
}

// parsePMI splits an answer, which must be of the expected kind and report success.
// Its errors quote no value, since one holds a secret.
func parsePMI(line, expected string) (map[string]string, error) {
	words := map[string]string{}
	for word := range strings.FieldsSeq(line) {
		key, value, _ := strings.Cut(word, "=")
		words[key] = value
	}
	if words["cmd"] != expected {
		return nil, fmt.Errorf("%w: the launcher answered %.40q and not %q", ucp.ErrProtocol, words["cmd"], expected)
	}
	if code, given := words["rc"]; given && code != "0" {
		return nil, fmt.Errorf("%w: the launcher refused, with code %.10q and message %.100q", ucp.ErrUnsupported, code, words["msg"])
	}
	return words, nil
}
