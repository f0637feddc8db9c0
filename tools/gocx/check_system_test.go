//go:build system

package main

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestSystemCheckFindsACPUQuota(t *testing.T) {
	hierarchy, quota := "/sys/fs/cgroup/cpu", "echo 50000 >cpu.cfs_quota_us"
	if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); err == nil {
		hierarchy, quota = "/sys/fs/cgroup", "echo 50000 100000 >cpu.max"
	}
	group, err := os.MkdirTemp(hierarchy, "gocx-test")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = os.Remove(group) }()
	found := runChecks(t, noPreparation, fmt.Sprintf("cd %s; %s; echo $$ >cgroup.procs; exec", group, quota))
	found["cpu_quota"].expect(t, "warning", "0.5 of ")
}

func TestSystemCheckFindsTheStateOfTheNetwork(t *testing.T) {
	unshareNetwork := func() error { return unix.Unshare(unix.CLONE_NEWNET) }
	const vethPair = "ip link set lo up; ip link add eth0 type veth peer name eth1; "
	runChecks(t, unshareNetwork, "exec")["network"].expect(t, "warning", "lo: the device is down")
	runChecks(t, unshareNetwork, "ip link set lo up; exec")["network"].expect(t, "warning", "no device reaches")
	runChecks(t, unshareNetwork, vethPair+"exec")["network"].expect(t, "warning", "eth0: the device is down")
	runChecks(t, unshareNetwork, vethPair+"ip address add 192.0.2.1/24 dev eth0; ip link set eth0 up; ip link set eth1 up; "+
		"timeout 60 sh -c 'until ip link show eth0 | grep -q \"state UP\"; do sleep 0.05; done'; exec")["network"].expect(t, "ok", "eth0")
}

// The limit is real. The port is a directory that the kernel knows nothing of, like one whose library is missing.
func TestSystemCheckWeighsLockedMemoryByTheHardware(t *testing.T) {
	const port = `ulimit -l 32; exec unshare --mount sh -ec 'mount -t tmpfs none /sys/class; mkdir -p /sys/class/infiniband/ib0/ports/1; exec "$@"' sh`
	runChecks(t, noPreparation, port)["locked_memory"].expect(t, "ok", "")
	found := runChecks(t, noPreparation, port+" setpriv --bounding-set -ipc_lock")
	found["locked_memory"].expect(t, "warning", "32K")
	found["rdma_port"].expect(t, "failure", "libibverbs")
}
