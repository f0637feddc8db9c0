//go:build system

package trace

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/leaktest"
	"github.com/gocx-project/gocx/ucs/status"
)

const childVariable = "TRACE_TEST_CHILD"

func TestMain(m *testing.M) {
	if os.Getenv(childVariable) == "" {
		leaktest.Main(m)
		return
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); fmt.Println("done") {
		verb, address, _ := strings.Cut(lines.Text(), " ")
		if err := startAction(verb, address); err != nil {
			log.Fatal(err)
		}
	}
}

// startAction starts the action that the test sent to a child. The test causes any later failure.
func startAction(verb, address string) error {
	ctx := context.Background()
	switch verb {
	case "knock":
		if _, err := net.Dial("tcp", address); err == nil {
			return fmt.Errorf("%s answers", address)
		}
		return nil
	case "spin":
		go func() {
			for ctx.Err() == nil { //nolint:revive
			}
		}()
		return nil
	case "nothing":
		return nil
	}
	c, err := ucp.Open(ucp.Config{Transports: "tcp", LogLevel: "error"})
	if err != nil {
		return err
	}
	g, err := c.NewWorker(ucp.WorkerConfig{})
	if err != nil {
		return err
	}
	if verb == "listen" {
		l, err := g.Listen(address)
		go func() {
			for ep, err := l.Accept(ctx); err == nil; {
				_, err = ep.Recv(ctx, ucp.AnyTag, nil)
			}
		}()
		return err
	}
	ep, err := g.Dial(ctx, address)
	go func() {
		for err == nil && ep.Send(ctx, 0, nil) == nil {
			time.Sleep(time.Millisecond)
		}
	}()
	return err
}

// A child is a process alone in its network and pid namespaces, so every one has the id 1 there.
type child struct {
	t       *testing.T
	pid     int
	orders  io.Writer
	answers *bufio.Scanner
}

func startChild(t *testing.T) *child {
	cmd := exec.Command("/proc/self/exe")
	cmd.Env, cmd.Stderr = []string{childVariable + "=1"}, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWPID}
	orders, err := cmd.StdinPipe()
	must(t, err)
	answers, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	c := &child{t, cmd.Process.Pid, orders, bufio.NewScanner(answers)}
	c.sendCommand("nothing")
	network, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", c.pid)) // keeps the veth pair alive to carry its last packet
	must(t, err)
	t.Cleanup(func() { _ = network.Close() })
	return c
}

func (c *child) sendCommand(action string) {
	c.t.Helper()
	if _, err := fmt.Fprintln(c.orders, action); err != nil || !c.answers.Scan() {
		c.t.Fatalf("%s: the child has ended: %v", action, err)
	}
}

func command(t *testing.T, format string, args ...any) string {
	t.Helper()
	words := strings.Fields(fmt.Sprintf(format, args...))
	output, err := exec.Command(words[0], words[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", words, err, output)
	}
	return string(output)
}

func (c *child) ip(line string) string {
	c.t.Helper()
	return command(c.t, "nsenter --net --target %d ip %s", c.pid, line)
}

func (c *child) stop() {
	must(c.t, unix.Kill(c.pid, unix.SIGSTOP))
	_, err := unix.Wait4(c.pid, nil, unix.WUNTRACED, nil)
	must(c.t, err)
}

// trace returns a function that gives the report so far.
func (c *child) trace() func() *report {
	tr, err := attach(c.pid)
	must(c.t, err)
	c.t.Cleanup(tr.close)
	return func() *report {
		r, err := tr.readReport()
		must(c.t, err)
		return r
	}
}

func waitForConnection(t *testing.T, what string, seen func() *report, condition func(connection) bool) (first connection) {
	t.Helper()
	waitUntil(t, what, func() bool {
		list := seen().Connections
		if len(list) > 0 {
			first = list[0]
		}
		return len(list) > 0 && condition(first)
	})
	return first
}

func TestSystemTraceSeesLossAndResets(t *testing.T) {
	for _, f := range []struct{ name, client, server, suffix string }{
		{"IPv4", "192.0.2.1", "192.0.2.2", "/24"}, {"IPv6", "2001:db8::1", "2001:db8::2", "/64 nodad"},
	} {
		t.Run(f.name, func(t *testing.T) {
			client, server, bystander := startChild(t), startChild(t), startChild(t)
			client.ip(fmt.Sprint("link add eth0 type veth peer name eth0 netns ", server.pid))
			for c, address := range map[*child]string{client: f.client, server: f.server} {
				c.ip("address add dev eth0 " + address + f.suffix)
				c.ip("link set eth0 up")
			}
			waitUntil(t, "the cable has a carrier", func() bool {
				return strings.Contains(client.ip("link show eth0"), "state UP") && strings.Contains(server.ip("link show eth0"), "state UP")
			})
			listener := netip.AddrPortFrom(netip.MustParseAddr(f.server), 7000)
			server.sendCommand("listen :7000")

			// One side's connection is younger than its trace, and the other's older.
			atServer, atBystander := server.trace(), bystander.trace()
			client.sendCommand("send " + listener.String())
			atClient := client.trace()
			flowing := func(c connection) bool { return c.Segments > 0 && c.RTT > 0 }
			near, far := waitForConnection(t, "the client hears", atClient, flowing), waitForConnection(t, "the server hears", atServer, flowing)
			if near.Peer != listener || far.Local != listener || far.Peer != near.Local || near.Local.Addr().String() != f.client {
				t.Errorf("the client has %+v, and the server %+v", near, far)
			}

			client.ip("neighbour replace " + f.server + " lladdr 02:00:00:00:00:99 dev eth0 nud permanent")
			waitForConnection(t, "the client retransmits", atClient, func(c connection) bool { return c.Retransmits >= near.Retransmits+2 })
			client.ip("neighbour delete " + f.server + " dev eth0")

			// A process that dies with input unread resets its connection.
			server.stop()
			waitUntil(t, "the server has input", func() bool {
				fields := strings.Fields(command(t, "nsenter --net --target %d ss -Htn state established", server.pid))
				return len(fields) > 0 && fields[0] != "0"
			})
			if c := atServer().Connections[0]; c.ResetsSent+c.ResetsReceived != 0 {
				t.Errorf("the server has a reset too soon: %+v", c)
			}
			must(t, unix.Kill(server.pid, unix.SIGKILL))
			waitForConnection(t, "the server sends a reset", atServer, func(c connection) bool { return c.ResetsSent == 1 && c.ResetsReceived == 0 && c.Local == listener })
			waitForConnection(t, "the client gets it", atClient, func(c connection) bool { return c.ResetsReceived == 1 })

			if got := [3]int{len(atClient().Connections), len(atServer().Connections), len(atBystander().Connections)}; got != [3]int{1, 1, 0} {
				t.Errorf("the client, the server and the bystander have %v connections", got)
			}
		})
	}
}

func TestSystemTraceSeesARefusedDial(t *testing.T) {
	c := startChild(t)
	c.ip("link set lo up")
	seen := c.trace()
	c.sendCommand("knock 127.0.0.1:7000")
	waitForConnection(t, "the reset is reported", seen, func(c connection) bool { return c.Peer.String() == "127.0.0.1:7000" && c.ResetsReceived == 1 })
}

func TestSystemTraceListsASilentConnection(t *testing.T) {
	c := startChild(t)
	c.ip("link set lo up")
	c.sendCommand("listen [::1]:7000")
	c.sendCommand("send [::1]:7000")
	c.stop()
	if list := c.trace()().Connections; len(list) != 2 || list[0].Peer != list[1].Local || list[0].Peer.String() != "[::1]:7000" {
		t.Errorf("got %+v, expected both ends", list)
	}
}

// runDelay is the scheduler's own sum of a process's waits.
func (c *child) runDelay() (sum time.Duration) {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", c.pid))
	for _, file := range files {
		var ran, waited time.Duration
		text, _ := os.ReadFile(file)
		_, err := fmt.Sscan(string(text), &ran, &waited)
		must(c.t, err)
		sum += waited
	}
	return sum
}

func TestSystemTraceSeesStarvation(t *testing.T) {
	runtime.LockOSThread() // its children inherit the one CPU, and it ends with the test
	var allowed, one unix.CPUSet
	must(t, unix.SchedGetaffinity(0, &allowed))
	for cpu := 0; one.Count() == 0; cpu++ {
		if allowed.IsSet(cpu) {
			one.Set(cpu)
		}
	}
	must(t, unix.SchedSetaffinity(0, &one))
	starved, spinner, stopped := startChild(t), startChild(t), startChild(t)
	must(t, unix.SchedSetaffinity(0, &allowed))
	stopped.stop()
	seen, before := starved.trace(), starved.runDelay()
	atStopped := stopped.trace()
	spinner.sendCommand("spin")
	starved.sendCommand("spin")

	var cpu cpuWaits
	waitUntil(t, "the waits add up to the scheduler's own sum", func() bool {
		cpu = seen().CPU
		expected := starved.runDelay() - before
		return expected > 300*time.Millisecond && (cpu.Total-expected).Abs() < expected/5
	})
	t.Logf("%+v, against %v", cpu, starved.runDelay()-before)
	if cpu.Long > cpu.Count || cpu.Longest > cpu.Total || cpu.Longest < cpu.Total/time.Duration(cpu.Count) {
		t.Error("the wait statistics contradict each other")
	}
	// Each thread may be preempted once on its way to stopping.
	if other := atStopped().CPU; other.Count > 16 {
		t.Errorf("a stopped process has %+v", other)
	}
}

func TestSystemTraceEnds(t *testing.T) {
	c := startChild(t)
	run := func(ctx context.Context, duration string) (r report) {
		var out strings.Builder
		must(t, Main(ctx, []string{strconv.Itoa(c.pid), "--json", "-d", duration}, &out, nil))
		must(t, json.Unmarshal([]byte(out.String()), &r))
		return r
	}
	if r := run(t.Context(), "100ms"); r.PID != c.pid || r.Name != "exe" || r.Ended || r.Duration < 100*time.Millisecond {
		t.Errorf("at its time: %+v", r)
	}
	interrupted, interrupt := context.WithCancel(t.Context())
	interrupt()
	if r := run(interrupted, "2m"); r.Duration > time.Minute {
		t.Errorf("when interrupted: %+v", r)
	}

	tr, err := attach(c.pid)
	must(t, err)
	defer tr.close()
	must(t, unix.Kill(c.pid, unix.SIGKILL))
	tr.run(t.Context(), 2*time.Minute)
	if r, err := tr.readReport(); err != nil || !r.Ended || r.Duration > time.Minute {
		t.Errorf("with its process: %+v, %v", r, err)
	}
}

func TestSystemTraceNeedsWhatItSays(t *testing.T) {
	self, both := strconv.Itoa(os.Getpid()), []int{unix.CAP_BPF, unix.CAP_PERFMON}
	for _, one := range both {
		_, err := runWith(t, []int{one}, self)
		expectError(t, err, status.ErrUnsupported, "requires root, or CAP_BPF and CAP_PERFMON")
	}
	_, err := runWith(t, both, self, "-d1ms")
	must(t, err)

	other := exec.CommandContext(t.Context(), "sleep", "600")
	other.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	must(t, other.Start())
	t.Cleanup(func() { _ = other.Wait() })
	pid := strconv.Itoa(other.Process.Pid)
	_, err = runWith(t, both, pid)
	expectError(t, err, status.ErrUnsupported, "CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH")
	text, err := runWith(t, append(both, unix.CAP_SYS_PTRACE, unix.CAP_DAC_READ_SEARCH), pid, "-d1ms")
	if err != nil || !strings.Contains(text, "no TCP connection") {
		t.Errorf("got %v: %s", err, text)
	}
}
