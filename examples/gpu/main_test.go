//go:build cuda

package main

import (
	"strings"
	"testing"

	"github.com/gocx-project/gocx/examples/internal/exampletest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestATensorCrossesProcesses(t *testing.T) {
	for transports, protocol := range map[string]string{"all": "get, on cuda_ipc", "tcp,cuda_copy": "staged by cuda_copy"} {
		t.Run(transports, func(t *testing.T) {
			address, waitForServer := exampletest.Serve(t, exampletest.Command(t, "GOCX_TLS="+transports))
			if output := exampletest.Output(t, exampletest.Command(t, "GOCX_TLS="+transports, address)); !strings.Contains(output, protocol) {
				t.Errorf("the client should have explained %q:\n%s", protocol, output)
			}
			if output := waitForServer(); output != "received 1048576 bytes into cuda memory on GPU 0\n" {
				t.Errorf("the server printed %q", output)
			}
		})
	}
}

func TestNoGPUIsOneLineWithTheCause(t *testing.T) {
	exampletest.Fails(t, exampletest.Command(t, "CUDA_VISIBLE_DEVICES="), "CUDA_ERROR_NO_DEVICE")
}
