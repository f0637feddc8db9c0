//go:build system

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp"
)

// scratchDirectories are where a program might leave files.
var scratchDirectories = []string{"/dev/shm", "/run", "/var/tmp"}

var (
	emptyScratch = defineVoidCommand(func(*node, none) error {
		for _, dir := range scratchDirectories {
			if err := unix.Mount("scratch", dir, "tmpfs", 0, "size=64k"); err != nil {
				return err
			}
		}
		return nil
	})
	// listLeftovers lists the files, named Unix sockets and System V segments in the peer's namespaces.
	listLeftovers = defineCommand(func(*node, none) (found []string, _ error) {
		for _, dir := range scratchDirectories {
			files, _ := filepath.Glob(dir + "/*") // the pattern is valid
			found = append(found, files...)
		}
		for _, table := range []string{"/proc/sysvipc/shm", "/proc/net/unix"} {
			text, err := os.ReadFile(table)
			if err != nil {
				return nil, err
			}
			found = append(found, strings.Split(strings.TrimSpace(string(text)), "\n")[1:]...)
		}
		return found, nil
	})
)

func TestSystemJobsKilledTwoHundredTimesLeakNothing(t *testing.T) {
	scratch := withEnv("TMPDIR=/var/tmp", "XDG_RUNTIME_DIR=/run")
	server := newHost(t, scratch, privateMounts, unshared(unix.CLONE_NEWIPC))
	emptyScratch.run(server, none{})
	open.run(server, defaultWorker)
	inside := withWrapper("nsenter", "--net", "--mount", "--ipc", "--target", fmt.Sprint(server.pid()))
	kill := func(i int) {
		job := start(t, singleOwner, scratch, inside)
		workerAddress.run(job, none{})
		ours := connect.run(job, workerAddress.run(server, none{}))
		theirs := connect.run(server, workerAddress.run(job, none{}))
		from, to := connectionEnd{job, ours}, connectionEnd{server, theirs}
		importKey.run(job, keyArgs{from.id, exportRegion.run(server, allocated)})
		importKey.run(server, keyArgs{to.id, exportRegion.run(job, allocated)})
		transmit(from, to, i%50, 3000)
		from.startSend(transferTag, 300<<10)
		job.kill()
		requireErrorIs(t, "a receive", to.startReceive(unsentTag, 8).wait(), ucp.ErrPeerLost)
		closeEndpoint.run(server, to.id)
		closeRegion.run(server, none{})
		dropReferences.run(server, none{})
	}
	kill(1)
	bases, before := measureBaselines(server), listLeftovers.run(server, none{})
	for i := range 200 {
		kill(i)
	}
	waitForUsage(bases, hasNoGrowth)
	requireEqual(t, "what is in the namespaces", len(before), len(listLeftovers.run(server, none{})))
	closeContext.run(server, none{})
	requireEqual(t, "what is left at the end", nil, listLeftovers.run(server, none{}))
}

var dropReferences = defineVoidCommand(func(n *node, _ none) error {
	n.endpoints, n.operations = nil, nil
	return nil
})
