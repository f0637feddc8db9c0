package job

import (
	"fmt"
	"math"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/config"
)

const (
	launcherNone     = "none"
	launcherSettings = "settings"
	launcherPMI      = "PMI"
	launcherTorch    = "torchrun"

	sizeVariable = "GOCX_JOB_SIZE"
)

// A launcher is detected when both its marker and rank variables are set. A third variable gives the size.
type launcher struct{ name, marker, rank, size string }

// launchers has the inner before the outer: srun starts torchrun and mpirun's
// daemons, and any of them may run in a pod. Their children see both sets of variables.
var launchers = []launcher{
	{launcherSettings, "GOCX_JOB_RANK", "GOCX_JOB_RANK", sizeVariable},
	{launcherTorch, "TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE"},
	{"Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
	{launcherPMI, "PMI_FD", "PMI_RANK", "PMI_SIZE"},
	// Scripts and operators set torchrun's variables without it. Some leave the rank to the rows below.
	{launcherTorch, "WORLD_SIZE", "RANK", "WORLD_SIZE"},
	// A batch script has SLURM_PROCID too, but only srun's tasks are in a step.
	{"Slurm", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
	{"Kubernetes", "JOB_COMPLETION_INDEX", "JOB_COMPLETION_INDEX", sizeVariable},
}

// A launchInfo is a process's rank and job size, and how it reaches the other ranks.
type launchInfo struct {
	launcher     string
	rank, size   int
	pmiFD        int
	root, secret string
	timeout      time.Duration
}

func getEnv(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// readLaunchInfo reads the settings and the launcher's variables. It opens nothing.
func readLaunchInfo(c Config) (p launchInfo, err error) {
	if err := p.readSettings(c); err != nil {
		return p, err
	}
	if err := p.readRank(c); err != nil {
		return p, err
	}
	if p.launcher == launcherPMI {
		p.pmiFD, err = p.parseEnvInt("PMI_FD", 0, math.MaxInt32)
		return p, err
	}
	if p.size == 1 {
		return p, nil
	}
	// The port itself is taken, by PyTorch's own store.
	if host := getEnv("MASTER_ADDR"); p.root == "" && host != "" && getEnv("MASTER_PORT") != "" {
		port, err := p.parseEnvInt("MASTER_PORT", 1, math.MaxUint16-1)
		if err != nil {
			return p, err
		}
		p.root = net.JoinHostPort(strings.Trim(host, "[]"), strconv.Itoa(port+1))
	}
	if _, port, _ := net.SplitHostPort(p.root); port == "0" {
		return p, fmt.Errorf("%w: the root %q needs a fixed port, for the other ranks to find it", ucp.ErrInvalid, p.root)
	}
	var missing []string
	if p.root == "" {
		missing = append(missing, "GOCX_JOB_ROOT to a host:port of rank 0")
	}
	if p.secret == "" {
		missing = append(missing, "GOCX_JOB_SECRET to a random text")
	}
	if missing != nil {
		err = fmt.Errorf("%w: this is rank %d of %d by %s, without PMI: set %s, the same on every rank",
			ucp.ErrInvalid, p.rank, p.size, p.launcher, strings.Join(missing, " and "))
	}
	return p, err
}

func (p *launchInfo) readSettings(c Config) error {
	timeout := ""
	if c.Timeout != 0 {
		timeout = config.FormatDuration(c.Timeout)
	}
	_, err := config.Load([]config.Option{
		{Name: "JOB_ROOT", Field: "Config.Root", ProgramValue: c.Root, Parse: func(text string) error { p.root = text; return nil }},
		{Name: "JOB_SECRET", Field: "Config.Secret", ProgramValue: c.Secret, Parse: func(text string) error { p.secret = text; return nil }},
		{Name: "JOB_TIMEOUT", Field: "Config.Timeout", ProgramValue: timeout, Default: "5m", Parse: func(text string) (err error) {
			if p.timeout, err = config.ParseDuration(text); err == nil && p.timeout <= 0 {
				err = fmt.Errorf("%v is not a positive duration", p.timeout)
			}
			return err
		}},
	})
	return err
}

func (p *launchInfo) readRank(c Config) (err error) {
	if c.Size != 0 || c.Rank != 0 {
		p.launcher = launcherSettings
		p.rank = c.Rank
		p.size = c.Size
		if c.Rank < 0 || c.Rank >= c.Size || c.Size > MaxSize {
			err = fmt.Errorf("%w: Config has rank %d of %d; a rank is from 0 to below the size, which is at most %d", ucp.ErrInvalid, c.Rank, c.Size, MaxSize)
		}
		return err
	}
	for _, l := range launchers {
		if getEnv(l.marker) == "" || getEnv(l.rank) == "" {
			continue
		}
		p.launcher = l.name
		if p.size, err = p.parseEnvInt(l.size, 1, MaxSize); err == nil {
			p.rank, err = p.parseEnvInt(l.rank, 0, p.size-1)
		}
		return err
	}
	// Continuing would run one single-rank job for each requested rank.
	for _, marker := range []string{"PMI_FD", "PMI_PORT", "PMI_RANK", "PMIX_RANK", "WORLD_SIZE", sizeVariable} {
		if getEnv(marker) != "" {
			return fmt.Errorf("%w: %s is set, but no known launcher gives the rank: set GOCX_JOB_RANK and %s", ucp.ErrUnsupported, marker, sizeVariable)
		}
	}
	p.launcher = launcherNone
	p.size = 1
	return nil
}

func (p *launchInfo) parseEnvInt(name string, minimum, maximum int) (int, error) {
	text := getEnv(name)
	if text == "" {
		return 0, fmt.Errorf("%w: a job started by %s needs %s, which is not set", ucp.ErrInvalid, p.launcher, name)
	}
	n, err := config.ParseCount(text, minimum, maximum)
	if err != nil {
		return 0, fmt.Errorf("%w: %s=%q: %w", ucp.ErrInvalid, name, text, err)
	}
	return n, nil
}
