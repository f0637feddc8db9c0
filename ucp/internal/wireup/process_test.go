package wireup

import (
	"bufio"
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

const childVariable = "WIREUP_TEST_CHILD"

// A child is a worker in another process, which answers each line that it is sent with one.
type child struct {
	t       *testing.T
	command *exec.Cmd
	in      io.Writer
	out     *bufio.Scanner
}

// startChild must be the first thing that t does: the child runs the same test
// up to here, and serves instead of returning.
func startChild(t *testing.T, namespaces uintptr) *child {
	t.Helper()
	if os.Getenv(childVariable) != "" {
		serveParent(t)
	}
	command := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	command.Env, command.Stderr = append(os.Environ(), childVariable+"=1"), os.Stderr
	command.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces}
	in, err := command.StdinPipe()
	must(t, err)
	out, err := command.StdoutPipe()
	must(t, err)
	must(t, command.Start())
	c := &child{t, command, in, bufio.NewScanner(out)}
	t.Cleanup(c.kill)
	return c
}

func (c *child) kill() {
	_ = c.command.Process.Kill()
	_ = c.command.Wait()
}

func (c *child) ask(words ...string) string {
	c.t.Helper()
	_, err := fmt.Fprintln(c.in, strings.Join(words, " "))
	must(c.t, err)
	if !c.out.Scan() {
		c.t.Fatalf("the child ended at %q", words)
	}
	return c.out.Text()
}

func serveParent(t *testing.T) {
	var (
		w        *worker
		listener *Listener[*Link]
		inboxes  []*laneReceiver
		tuning   []option
	)
	newest := func() *Link { return w.links()[len(w.links())-1] }
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		switch verb, argument, _ := strings.Cut(lines.Text(), " "); verb {
		case "ip", "ss":
			output, err := exec.Command(verb, strings.Fields(argument)...).CombinedOutput()
			fmt.Printf("%v %q\n", err, output)
		case "rails": // takes effect at the next open
			var limit int
			var wait time.Duration
			_, err := fmt.Sscan(argument, &limit, &wait)
			tuning = []option{railLimit(limit), func(s *setup) { s.railTimeout = wait }}
			fmt.Println(err)
		case "open":
			options := tuning
			if argument == "every device" { // only in a namespace of its own
				domains, err := components["tcp"].Open(uct.Config{})
				must(t, err)
				options = append(options, devices(domains[0].Devices()...))
			}
			w = newWorker(t, "self shm cma tcp", options...)
			fmt.Printf("%x\n", w.mustAddress())
		case "listen":
			listener = w.mustListen(argument, "")
			fmt.Println(listener.Addr())
		case "accept":
			fmt.Println(summary(listener.Accept(testContext(t))))
		case "await":
			fmt.Println(summary(w.awaitLinks(1), nil))
		case "say": // each message lane of the newest link sends its device's name
			inboxes = nil
			for _, lane := range append(newest().Lanes[:1:1], newest().Rails...) {
				inboxes = append(inboxes, w.startLane(lane))
				inboxes[len(inboxes)-1].sendText(lane.Device)
			}
			fmt.Println()
		case "receive":
			var received []string
			for _, in := range inboxes {
				in.await(func() bool { return len(in.messages) > 0 || in.failed })
				received = append(received, in.messages...)
			}
			fmt.Println(received)
		case "dial-within-2s":
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			fmt.Println(summary(w.Dial(ctx, argument, nil, nil)))
			cancel()
		case "connect":
			address, _ := hex.DecodeString(argument)
			fmt.Println(summary(w.Connect(testContext(t), address)))
		case "dial":
			fmt.Println(summary(w.Dial(testContext(t), argument, nil, nil)))
		}
	}
	os.Exit(1) // the parent is gone
}

func summary(link *Link, err error) string {
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(link.Peer, " ", laneNames(link), " ", link.Rejected)
}

func TestAnotherProcess(t *testing.T) {
	c := startChild(t, 0)
	address, err := hex.DecodeString(c.ask("open"))
	must(t, err)
	path := c.ask("listen", filepath.Join(t.TempDir(), "s"))
	w := newWorker(t, "self shm cma tcp")

	link := w.mustConnect(address)
	assertContains(t, summary(link, nil), fmt.Sprintf("pid %d on ", c.command.Process.Pid), "[shm")
	assertContains(t, c.ask("connect", hex.EncodeToString(w.mustAddress())), fmt.Sprintf("pid %d on ", os.Getpid()), "[shm")
	w.awaitLinks(1)
	_, err = w.Listen(path, nil, nil)
	assertError(t, err, syscall.EADDRINUSE)

	c.kill()
	link.Release()
	_, err = w.Connect(testContext(t), address)
	assertError(t, err, status.ErrUnreachable)
	w.mustDial(w.mustListen(path, ""), "")
}
