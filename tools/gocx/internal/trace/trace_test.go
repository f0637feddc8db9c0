package trace

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// runWith runs the command on a thread that keeps only the given capabilities, and then ends.
func runWith(t *testing.T, capabilities []int, args ...string) (string, error) {
	var stdout strings.Builder
	ended := make(chan error)
	go func() {
		runtime.LockOSThread()
		var sets [2]unix.CapUserData
		for _, c := range capabilities {
			sets[c/32].Effective |= 1 << (c % 32)
			sets[c/32].Permitted |= 1 << (c % 32)
		}
		err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
		if err == nil {
			err = Main(t.Context(), args, &stdout, new(strings.Builder))
		}
		ended <- err
	}()
	err := <-ended
	return stdout.String(), err
}

func expectError(t *testing.T, err, kind error, phrase string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got %v, expected %q with %q", err, kind, phrase)
	}
}

func TestUsageErrorsNameTheCause(t *testing.T) {
	for line, phrase := range map[string]string{
		"":           "exactly one process id",
		"1 2":        "exactly one process id",
		"self":       `"self" is not a process id`,
		"0":          "not a process id",
		"4294967297": "not a process id",
		"2147483647": "there is no process 2147483647",
		"1 -d 0s":    "above 0",
		"1 -d 61m":   "at most 1h",
		"1 -d 3601":  "--duration is 1h0m1s",
		"1 -d soon":  `"soon"`,
	} {
		expectError(t, Main(t.Context(), strings.Fields(line), nil, nil), status.ErrInvalid, phrase)
	}
}

func TestTheMissingPrivilegeIsNamed(t *testing.T) {
	_, err := runWith(t, nil, strconv.Itoa(os.Getpid()))
	expectError(t, err, status.ErrUnsupported, "CAP_BPF and CAP_PERFMON")
}

func TestAProcessKnowsItsConnections(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = l.Close() }()
	conn, err := net.Dial("tcp", l.Addr().String())
	must(t, err)
	defer func() { _ = conn.Close() }()
	p, err := openProcess(os.Getpid())
	must(t, err)
	defer func() { _ = p.Close() }()
	inodes, err := p.listSockets()
	must(t, err)

	expected := addressPair{netip.MustParseAddrPort(conn.LocalAddr().String()), netip.MustParseAddrPort(l.Addr().String())}
	waitUntil(t, "the connection is listed", func() bool { // a table that changes as it is read can lack a row
		all := p.listConnections()
		return slices.ContainsFunc(inodes, func(inode uint64) bool { return all[inode] == expected })
	})
}

func waitUntil(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until", what)
		}
	}
}

func FuzzParseAddress(f *testing.F) {
	f.Add("0100007F:1B58")
	f.Add("B80D0120000000000000000001000000:0050")
	f.Add("rem_address")
	f.Fuzz(func(t *testing.T, text string) {
		if got := parseAddress(text); got.IsValid() {
			_, port, _ := strings.Cut(text, ":")
			if expected := fmt.Sprintf("%0*x", len(port), got.Port()); !strings.EqualFold(port, expected) {
				t.Errorf("%q gave %v", text, got)
			}
		}
	})
}

func TestText(t *testing.T) {
	local := netip.MustParseAddrPort("192.0.2.1:4000")
	r := report{
		PID: 7, Name: "a\x1b[2J", Duration: 2 * time.Second, Ended: true, Incomplete: true,
		CPU: cpuWaits{30, 2, 12 * time.Millisecond, 4 * time.Millisecond},
		Connections: []connection{
			{netip.MustParseAddrPort("192.0.2.2:7000"), local, 900, 3, 1, 0, 45 * time.Microsecond, 2 * time.Millisecond},
			{Peer: netip.MustParseAddrPort("192.0.2.3:7000"), Local: local},
		},
	}
	const expected = `Process 7 (a\x1b[2J), for 2s, until it exited

Its threads waited 12.000 ms for a CPU, in 30 waits; 2 took over 1ms, and the longest 4.000 ms.

PEER            LOCAL           SEGMENTS IN  RETRANSMITS  RESETS IN  RESETS OUT  RTT       MAX RTT
192.0.2.2:7000  192.0.2.1:4000  900          3            1          0           0.045 ms  2.000 ms
192.0.2.3:7000  192.0.2.1:4000  0            0            0          0           -         -

Only its first 65536 sockets were traced.
`
	if diff := cmp.Diff(expected, r.formatText()); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
}
