//go:build system

package job

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// A host is the pid of a process that holds a network namespace for as long as the test lasts.
type host int

func newHost(t *testing.T) host {
	holder := exec.Command("cat")
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	input, err := holder.StdinPipe()
	must(t, err)
	must(t, holder.Start())
	t.Cleanup(func() {
		must(t, input.Close())
		must(t, holder.Wait())
	})
	return host(holder.Process.Pid)
}

func (h host) command(t *testing.T, words ...string) *exec.Cmd {
	return exec.CommandContext(testContext(t), "nsenter", slices.Concat([]string{"--net", "--target", fmt.Sprint(h)}, words)...)
}

func (h host) ip(t *testing.T, lines ...string) {
	cmd := h.command(t, "ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("ip %q: %v: %s", lines, err, output)
	}
}

// The ranks start as soon as their link is up, as in new pods. Its ends have the same
// index, so that the kernel takes up to a second to call them running.
func TestSystemJobOnTwoNewHosts(t *testing.T) {
	self, err := os.Executable()
	must(t, err)
	hosts := []host{newHost(t), newHost(t)}
	hosts[0].ip(t, fmt.Sprint("link add eth0 index 100 type veth peer name eth0 index 100 netns ", hosts[1]))
	for i, h := range hosts {
		h.ip(t, "link set lo up", fmt.Sprintf("address add 10.9.0.%d/24 dev eth0", i+1), "link set eth0 up")
	}
	const size = 4
	expected, got := make([]string, size), make([]string, size)
	var running sync.WaitGroup
	for rank := range size {
		expected[rank] = fmt.Sprintf("rank %d of %d by Kubernetes\n", rank, size)
		cmd := hosts[rank/2].command(t, self)
		cmd.Env = append(os.Environ(), asRank+"=ring", "GOCX_NET_DEVICES=all", "GOCX_JOB_ROOT=10.9.0.1:7000", "GOCX_JOB_SECRET=a test's secret",
			fmt.Sprint("JOB_COMPLETION_INDEX=", rank), fmt.Sprint("GOCX_JOB_SIZE=", size))
		running.Go(func() {
			output, _ := cmd.CombinedOutput() // a failure is in the output
			got[rank] = string(output)
		})
	}
	running.Wait()
	if diff := cmp.Diff(expected, got); diff != "" {
		t.Errorf("the ranks' output (-expected +got):\n%s", diff)
	}
}
