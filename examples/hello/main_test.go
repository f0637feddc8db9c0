package main

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/examples/internal/exampletest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestTwoProcessesGreetEachOther(t *testing.T) {
	for transports, chosen := range map[string]string{"all": "shm", "tcp": "tcp"} {
		t.Run(transports, func(t *testing.T) {
			server := exampletest.Command(t, "GOCX_TLS="+transports)
			address, serverSaid := exampletest.Serve(t, server)
			client := exampletest.Command(t, "GOCX_TLS="+transports, address)
			got := []string{exampletest.Output(t, client), serverSaid()}

			greetingOf := func(cmd *exec.Cmd) string {
				return fmt.Sprintf("received \"hello from process %d\" over %s\n", cmd.Process.Pid, chosen)
			}
			if diff := cmp.Diff([]string{greetingOf(server), greetingOf(client)}, got); diff != "" {
				t.Errorf("the client's and the server's output (-want +got):\n%s", diff)
			}
		})
	}
}

func TestNoListenerIsOneLineAndAFailure(t *testing.T) {
	address := t.TempDir() + "/absent"
	exampletest.Fails(t, exampletest.Command(t, "", address), address)
}
