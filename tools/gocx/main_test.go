package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/ucs/leaktest"
)

// binary is gocx, built once for all tests.
var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "gocx")
	if err == nil {
		binary = filepath.Join(dir, "gocx")
		build := exec.Command("go", "build", "-buildvcs=false", "-o", binary, ".")
		build.Stderr = os.Stderr
		err = build.Run()
	}
	if err != nil {
		_ = os.RemoveAll(dir)
		fmt.Fprintln(os.Stderr, "building gocx:", err)
		os.Exit(1)
	}
	leaktest.Main(m)
	_ = os.RemoveAll(dir)
}

type result struct {
	Code           int
	Stdout, Stderr string
}

// runGocx runs a command line, whose leading NAME=value words are the whole environment.
func runGocx(t *testing.T, line string) result {
	t.Helper()
	words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' })
	variables := 0
	for variables < len(words) && strings.Contains(words[variables], "=") {
		variables++
	}
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), binary, words[variables:]...)
	cmd.Env = append([]string{"UCX_NET_DEVICES=lo"}, words[:variables]...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Fatal(err)
	}
	return result{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// expectOutput runs a command line that must succeed in silence and print each of phrases.
func expectOutput(t *testing.T, line string, phrases ...string) string {
	t.Helper()
	r := runGocx(t, line)
	if r.Code != 0 || r.Stderr != "" {
		t.Fatalf("gocx %s: exit code %d: %s", line, r.Code, r.Stderr)
	}
	if i := slices.IndexFunc(phrases, func(p string) bool { return !strings.Contains(r.Stdout, p) }); i >= 0 {
		t.Errorf("gocx %s does not print %q:\n%s", line, phrases[i], r.Stdout)
	}
	return r.Stdout
}

func TestHelpShowsSwitchesWithoutValues(t *testing.T) {
	for _, name := range []string{"info", "perftest", "top", "trace"} {
		if text := expectOutput(t, name+" -h", "--json"); strings.Contains(text, "true|false") {
			t.Errorf("%s -h:\n%s", name, text)
		}
	}
}

func TestHelp(t *testing.T) {
	usage := expectOutput(t, "help", "info", "perftest", "version")
	if diff := cmp.Diff(result{Code: exitUsage, Stderr: usage}, runGocx(t, "")); diff != "" {
		t.Errorf("with no command (-expected +got):\n%s", diff)
	}
	for _, name := range []string{"info", "perftest"} {
		if diff := cmp.Diff(expectOutput(t, name+" -h", "--json"), expectOutput(t, "help "+name)); diff != "" {
			t.Errorf("%s (-h +help):\n%s", name, diff)
		}
	}
}

func TestUsageErrorsPrintOneLine(t *testing.T) {
	for line, phrase := range map[string]string{
		"inof":                        `the nearest is "info"`,
		"help preftest":               `the nearest is "perftest"`,
		"version 2":                   "no arguments",
		"info":                        "choose what to show",
		"info -u t":                   "choose what to show",
		"info -d tcp":                 `"tcp" is not a flag`,
		"info --a\nb":                 `--a\nb`,
		"info -t":                     "needs an argument",
		"info -d -t tpc":              `nearest valid value is "tcp"`,
		"info -e -P inner":            `"inter"`,
		"info -p -D nett":             `"net"`,
		"info -F tsl":                 "GOCX_TLS",
		"info -A localhost":           "not an IP address",
		"info -6 -A 127.0.0.1":        "IPv6",
		"info -A 127.0.0.1 -P self":   "cannot be self",
		"info -p -u tq":               "'q' is not a feature",
		"info -p -u tx":               "-u x: ucp has no exported memory handles",
		"info -y":                     "not supported: -y",
		"info -vM":                    "not supported: -M",
		"info -u t -m 1024,rocm":      "not supported: -m",
		"info -m big":                 `-m "big"`,
		"info -e -n16":                "not supported: -n",
		"info -e -N 4":                "not supported: -N",
		"UCX_TLS=tpc info -c --json":  `UCX_TLS="tpc"`,
		"GOCX_LOG_LEVEL=eror info -p": `"error"`,
	} {
		r := runGocx(t, line)
		if r.Code != exitUsage || r.Stdout != "" || strings.Count(r.Stderr, "\n") != 1 || !strings.Contains(r.Stderr, phrase) {
			t.Errorf("gocx %q: got %+v, expected one line with %q", line, r, phrase)
		}
	}
}

func TestFullDiskFails(t *testing.T) {
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = full.Close() }()
	cmd := exec.Command(binary, "info", "-v")
	cmd.Stdout = full
	err = cmd.Run()
	if cmd.ProcessState.ExitCode() != exitFailed {
		t.Errorf("got %v, expected exit code %d", err, exitFailed)
	}
}
