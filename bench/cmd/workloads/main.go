// Command workloads runs examples/kvcache against UCX and examples/blobstore against
// gRPC, and prints Markdown tables. The programs must be in its directory.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// A runner runs a program with one more variable in its environment, and returns its output.
type runner func(setting, program string, args ...string) ([]byte, error)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "workloads:", err)
		os.Exit(1)
	}
}

func run() error {
	blocks := pflag.Int("blocks", 100_000, "kvcache's blocks of 45 KiB; twice that much memory is used; 0 to leave it out")
	duration := pflag.Duration("time", 4*time.Second, "the length of a run of blobstore; 0 to leave it out")
	pflag.Parse()
	if *blocks < 0 || *duration < 0 || pflag.NArg() > 0 {
		return errors.New("--blocks and --time must not be negative, and there are no other arguments")
	}
	var table string
	var err error
	if *blocks > 0 {
		table, err = compareKVCache(runSibling, *blocks)
		fmt.Println(table)
	}
	if *duration > 0 && err == nil {
		table, err = compareBlobstore(runSibling, *duration)
		fmt.Print(table)
	}
	return err
}

// runSibling is the runner of real programs. Every library keeps its default settings.
func runSibling(setting, program string, args ...string) ([]byte, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithTimeout(context.Background(), 5*time.Minute)
	defer stop()
	cmd := exec.CommandContext(ctx, filepath.Join(filepath.Dir(self), program), args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "GOCX_") || strings.HasPrefix(v, "UCX_") })
	cmd.Env, cmd.Stderr = append(cmd.Env, strings.Fields(setting)...), os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", program, strings.Join(args, " "), err)
	}
	return output, nil
}
