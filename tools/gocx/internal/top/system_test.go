//go:build system

package top

import (
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

func TestSystemOtherUsersSeeNothing(t *testing.T) {
	const owner, otherUser = 60001, 60002
	as := func(user uint32, cmd *exec.Cmd) *exec.Cmd {
		cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user}}
		return cmd
	}
	p := start(t, as(owner, newCommand(t, "default")))
	for _, c := range []struct {
		user     uint32
		args     []string
		expected string
	}{
		{owner, nil, "\n" + p.pid + " "},
		{owner, []string{p.pid}, "worker main"},
		{otherUser, nil, "No process of yours"},
		{otherUser, []string{"--json"}, `"processes":[]`},
		{otherUser, []string{p.pid, "--pending"}, "belongs to another user"},
	} {
		out, err := as(c.user, newCommand(t, "top", c.args...)).CombinedOutput()
		must(t, err)
		if !strings.Contains(string(out), c.expected) || c.user == otherUser && strings.Contains(string(out), "main") {
			t.Errorf("user %d with %q: no %q in:\n%s", c.user, c.args, c.expected, out)
		}
	}
}
