package job

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/config"
)

const (
	rootVariables = "GOCX_JOB_ROOT=n0:7;GOCX_JOB_SECRET=s;"
	slurmStep     = "SLURM_PROCID=5;SLURM_STEP_NUM_TASKS=6;"
	torchrun      = "TORCHELASTIC_RUN_ID=none;RANK=2;WORLD_SIZE=4;MASTER_ADDR=fd00::7;MASTER_PORT=29500;"
	torchScript   = "WORLD_SIZE=6;MASTER_ADDR=n0;MASTER_PORT=6;GOCX_JOB_SECRET=s;" // as a batch script exports for PyTorch
	hydra         = "PMI_FD=9;PMI_RANK=1;PMI_SIZE=3;"
)

func setAll(t *testing.T, variables string) {
	for entry := range strings.SplitSeq(strings.TrimSuffix(variables, ";"), ";") {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
}

func TestInnermostLauncherGivesTheRank(t *testing.T) {
	at := func(launcher string, rank, size int) launchInfo {
		return launchInfo{launcher: launcher, rank: rank, size: size, root: "n0:7", secret: "s"}
	}
	for variables, expected := range map[string]launchInfo{
		hydra + slurmStep: {launcher: "PMI", rank: 1, size: 3, pmiFD: 9},
		rootVariables + hydra + "OMPI_COMM_WORLD_RANK=7;OMPI_COMM_WORLD_SIZE=8": at("Open MPI", 7, 8),
		rootVariables + hydra + torchrun:                                        at("torchrun", 2, 4),
		rootVariables + slurmStep + "RANK=0;WORLD_SIZE=2":                       at("torchrun", 0, 2),
		torchScript + slurmStep:                                                 at("Slurm", 5, 6),
		torchScript + "JOB_COMPLETION_INDEX=1;GOCX_JOB_SIZE=6":                  at("Kubernetes", 1, 6),
		rootVariables + slurmStep:                                               at("Slurm", 5, 6),
		rootVariables + "JOB_COMPLETION_INDEX=1;GOCX_JOB_SIZE= 2\r\n":           at("Kubernetes", 1, 2),
		rootVariables + hydra + "GOCX_JOB_RANK=0;GOCX_JOB_SIZE=9":               at("settings", 0, 9),
		torchrun + "GOCX_JOB_SECRET=s\n":                                        {launcher: "torchrun", rank: 2, size: 4, root: "[fd00::7]:29501", secret: "s"},
		"SLURM_PROCID=0;SLURM_NTASKS=8;PMI_FD= ":                                {launcher: "none", size: 1},
		"SLURM_PROCID=0;SLURM_STEP_NUM_TASKS=1":                                 {launcher: "Slurm", size: 1},
	} {
		t.Run(expected.launcher, func(t *testing.T) {
			setAll(t, "GOCX_JOB_TIMEOUT=90S;"+variables)
			got, err := readLaunchInfo(Config{})
			must(t, err)
			expected.timeout = 90 * time.Second
			if diff := cmp.Diff(expected, got, cmp.AllowUnexported(launchInfo{})); diff != "" {
				t.Errorf("%s (-expected +got):\n%s", variables, diff)
			}
			if warnings := config.CheckUnknownVariables([]config.Setting{{Name: "GOCX_NET_DEVICES"}}); warnings != nil {
				t.Errorf("Open would warn: %q", warnings)
			}
		})
	}
}

func TestBadVariablesAreNamed(t *testing.T) {
	for _, test := range []struct {
		variables string
		kind      error
		text      string
	}{
		{slurmStep, ucp.ErrInvalid, "set GOCX_JOB_ROOT to a host:port of rank 0 and GOCX_JOB_SECRET"},
		{torchrun, ucp.ErrInvalid, "set GOCX_JOB_SECRET"},
		{torchrun + "MASTER_PORT=65535", ucp.ErrInvalid, `MASTER_PORT="65535"`},
		{"JOB_COMPLETION_INDEX=0", ucp.ErrInvalid, "Kubernetes needs GOCX_JOB_SIZE"},
		{hydra + "PMI_RANK=3", ucp.ErrInvalid, `PMI_RANK="3"`},
		{hydra + "PMI_SIZE=18446744073709551615", ucp.ErrInvalid, "65536"},
		{"GOCX_JOB_TIMEOUT=0", ucp.ErrInvalid, "GOCX_JOB_TIMEOUT"},
		{"GOCX_JOB_SIZE=4", ucp.ErrUnsupported, "set GOCX_JOB_RANK"},
		{"WORLD_SIZE=4", ucp.ErrUnsupported, "WORLD_SIZE is set"},
		{rootVariables + slurmStep + "GOCX_JOB_ROOT=n0:0", ucp.ErrInvalid, "needs a fixed port"},
		{"PMI_PORT=n0:7", ucp.ErrUnsupported, "PMI_PORT is set"},
		{rootVariables + slurmStep + "GOCX_JOB_ROOT=n0", ucp.ErrInvalid, "neither host:port"},
	} {
		t.Run(test.text, func(t *testing.T) {
			setAll(t, test.variables)
			_, err := Join(testContext(t), Config{})
			expectError(t, err, test.kind, test.text)
		})
	}
	for _, c := range []Config{{Rank: 1}, {Rank: -1, Size: 2}, {Size: MaxSize + 1}, {Timeout: -time.Second}} {
		_, err := Join(testContext(t), c)
		expectError(t, err, ucp.ErrInvalid, "Config")
	}
}
