// Package nic controls the software NIC under which a test runs.
package nic

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// A NIC takes the requests that softnic/control.c lists.
type NIC struct {
	t    testing.TB
	conn net.Conn
}

// Dial connects to the NIC. The test's end restores it, and fails on a violation that was not asked for.
func Dial(t testing.TB) NIC {
	conn, err := net.Dial("unixpacket", filepath.Join(os.Getenv("SOFTNIC_DIR"), "control"))
	if err != nil {
		t.Fatalf("this test runs under the software NIC (make test-mlx5): %v", err)
	}
	n := NIC{t, conn}
	t.Cleanup(func() {
		n.Fail(Fault{})
		n.Run()
		if violations := n.Violations(); violations != "" {
			t.Error(violations)
		}
		_ = conn.Close()
	})
	return n
}

func (n NIC) sendRequest(request string) string {
	buffer := make([]byte, 8192)
	length, err := n.conn.Write([]byte(request))
	if err == nil {
		length, err = n.conn.Read(buffer)
	}
	answer, ok := strings.CutPrefix(string(buffer[:length]), "ok")
	if err != nil || !ok {
		n.t.Fatalf("%s: %q, %v", request, answer, err)
	}
	return answer
}

// Pause stops the execution of work entries.
func (n NIC) Pause() { n.sendRequest("pause") }

// Step executes all that can be executed, and pauses.
func (n NIC) Step() { n.sendRequest("step") }

// Run executes all that can be executed, and goes on.
func (n NIC) Run() { n.sendRequest("run") }

// Violations lists and clears what software has done wrong.
func (n NIC) Violations() string { return n.sendRequest("violations") }

// The opcodes of work entries.
const (
	Write = 0x08
	Send  = 0x0b
	Read  = 0x10
)

// A Fault makes the next Times entries with an opcode fail. Without a syndrome they succeed, but move no data.
type Fault struct {
	Opcode, Syndrome, Vendor uint8
	Times                    int
}

// Fail replaces the fault.
func (n NIC) Fail(f Fault) {
	n.sendRequest(fmt.Sprintf("fail %d %d %d %d", f.Opcode, f.Syndrome, f.Vendor, f.Times))
}
