//go:build system

package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"
)

// newHalfCoreCgroup returns a new control group whose processes share that quota, and its file of members.
func newHalfCoreCgroup(t *testing.T) (members string) {
	root, file, quota := "/sys/fs/cgroup/cpu", "cpu.cfs_quota_us", "50000"
	if _, err := os.Stat(filepath.Join(root, file)); err != nil {
		root, file = "/sys/fs/cgroup", "cpu.max" // version 2
	}
	group, err := os.MkdirTemp(root, "gocx-test-")
	requireNoError(t, err)
	t.Cleanup(func() { waitUntil(t, func() error { return os.Remove(group) }) })
	requireNoError(t, os.WriteFile(filepath.Join(group, file), []byte(quota), 0)) // of each 100 ms
	return filepath.Join(group, "cgroup.procs")
}

// Under a quota, whatever a waiter spins is taken from the ranks that have work.
func TestSystemRanksUnderACPUQuotaDoNotSpinForTimeSlices(t *testing.T) {
	for l, kind := range map[lane]workerKind{shm: singleOwner, tcp: defaultWorker} {
		t.Run(string(l), func(t *testing.T) {
			members := newHalfCoreCgroup(t)
			r := newRing(t, l, kind, 8)
			for _, p := range r.peers {
				requireNoError(t, os.WriteFile(members, []byte(strconv.Itoa(p.pid())), 0))
			}
			r.assertNoSpinning()
		})
	}
}
