//go:build system

package cma

import (
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct/internal/testpeer"
)

// Root could read the peer's memory, so only the transport's own rule refuses.
func TestSystemAnotherUser(t *testing.T) {
	_, err := testpeer.Start(t, Component{}, func(cmd *exec.Cmd) {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	})
	expectError(t, err, status.ErrUnsupported, "another user")
}

func TestSystemAnotherPIDNamespace(t *testing.T) {
	_, err := testpeer.Start(t, Component{}, func(cmd *exec.Cmd) {
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
	})
	if err == nil || !strings.Contains(err.Error(), "pid namespace") {
		t.Errorf("got %v, expected the namespace named", err)
	}
}
