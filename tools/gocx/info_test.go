package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func decode[T any](t *testing.T, line string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(expectOutput(t, line)), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func TestInfoVersionAndSystem(t *testing.T) {
	expectOutput(t, "version", "gocx ", runtime.GOOS)
	expectOutput(t, "info -vb", "# Library version: ", "# Build setting: GOOS=linux", "# Module: go.uber.org/zap v")
	host, _ := os.Hostname()
	expectOutput(t, "GOMAXPROCS=3 info -s", "# Host: "+host+"\n", fmt.Sprintf("# CPUs: %d, GOMAXPROCS: 3\n", runtime.NumCPU()))
}

func TestInfoDevices(t *testing.T) {
	// The settings do not hide what the machine has.
	text := expectOutput(t, "GOCX_TLS=self info -d",
		"# Memory domain: self\n", "#      Transport: shm\n#         Device: memory\n#           Type: intra-node\n",
		"#      Transport: tcp\n#         Device: lo\n#           Type: network\n#        Address: 127.0.0.1\n", "cma")
	if other := regexp.MustCompile(`(?m)^[^#]`).FindString(text); other != "" {
		t.Errorf("a line is not a comment:\n%s", text)
	}
	if text := expectOutput(t, "info -d -t SHM", "am_short: <= "); strings.Count(text, "Transport:") != 1 {
		t.Errorf("-t shm shows other transports:\n%s", text)
	}

	type domain struct {
		Reach        string
		Capabilities []string
	}
	type transport struct {
		Name    string
		Domains []domain
	}
	got := decode[struct{ Transports []transport }](t, "info -t tcp --json").Transports
	if diff := cmp.Diff([]transport{{"tcp", []domain{{"network", []string{"messages", "holds", "encrypts", "recall"}}}}}, got); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
}

func TestInfoSettings(t *testing.T) {
	for line, expected := range map[string]result{
		"UCX_RNDV_THRESH=8k info -c -F rndv_":  {Stdout: "GOCX_RNDV_THRESH=8k\nGOCX_RNDV_SCHEME=auto\nGOCX_MAX_RNDV_RAILS=4\n"},
		"UCX_RNDV_THRESH=8k info -CF UCX_RNDV": {Stdout: "GOCX_RNDV_THRESH=8k\n# GOCX_RNDV_SCHEME=auto\n"},
		"GOCX_LOG_FILE=a\nb\x1b info -F file":  {Stdout: `GOCX_LOG_FILE=a\nb\x1b` + "\n"},
		"GOCX_TSL=tcp info -F tls": {
			Stdout: "GOCX_TLS=all\n",
			Stderr: "gocx info: warning: GOCX_TSL is not a setting and has no effect; the nearest is GOCX_TLS\n",
		},
	} {
		if diff := cmp.Diff(expected, runGocx(t, line)); diff != "" {
			t.Errorf("%q (-expected +got):\n%s", line, diff)
		}
	}
	expectOutput(t, "UCX_TLS=tcp info -f", "# default:   all\n", "# set by:    UCX_TLS\n#\nGOCX_TLS=tcp\n\n")

	printed := expectOutput(t, "info -c")
	if diff := cmp.Diff(printed, expectOutput(t, strings.ReplaceAll(printed, "\n", " ")+"info -c")); diff != "" {
		t.Errorf("the output of -c, as an environment, does not give the same settings:\n%s", diff)
	}
}

func TestInfoJSONHasTheSectionsAskedFor(t *testing.T) {
	for flags, expected := range map[string][]string{
		"-w":         {"worker"},
		"-vbsdTcpwe": {"build", "context", "endpoint", "gpus", "settings", "system", "topology", "transports", "version", "worker"},
	} {
		got := slices.Sorted(maps.Keys(decode[map[string]json.RawMessage](t, "info --json "+flags)))
		if diff := cmp.Diff(expected, got); diff != "" {
			t.Errorf("%s (-expected +got):\n%s", flags, diff)
		}
	}
}

func TestInfoEndpointLanes(t *testing.T) {
	messageLane := regexp.MustCompile(`lanes:\s+(\w+) +messages`)
	for line, expected := range map[string]string{
		"info -e -u t":                "self",
		"info -e -u artsmwe -P INTRA": "shm",
		"info -P inter":               "tcp",
		"info -e -D shm":              "shm",
		"info -e -D net":              "tcp",
		"info -A 127.0.0.1":           "shm",
		"info -A 127.0.0.1 -P inter":  "tcp",
		"UCX_TLS=^sm info -P intra":   "tcp",
	} {
		text := decode[struct{ Endpoint string }](t, line+" --json").Endpoint
		if got := messageLane.FindStringSubmatch(text); got == nil || got[1] != expected {
			t.Errorf("%s: expected messages on %s:\n%s", line, expected, text)
		}
	}
}

func TestInfoAllocation(t *testing.T) {
	if text := expectOutput(t, "info -u r -m 1m,Host", "allocated: 1M of host memory", "remote key: "); strings.Contains(text, "mapped") {
		t.Errorf("there is no peer:\n%s", text)
	}
	expectOutput(t, "info -m 4k -P intra", "mapped by the peer: yes")
	expectOutput(t, "info -m 4k -P inter", "mapped by the peer: no")
	expectOutput(t, "GOCX_DIRECT=n info -m 4k -P intra", "mapped by the peer: no")
}

func TestInfoAppliesTheSettings(t *testing.T) {
	const thresholds = "UCX_RNDV_THRESH=intra:1000,inter:3000 "
	expectOutput(t, thresholds+"info -P intra", "0..999 ")
	expectOutput(t, thresholds+"info -P inter", "0..2999 ")
	expectOutput(t, "GOCX_DIRECT=n GOCX_HEADER_BUDGET=77 info -pw", "# UCP context\n", "turned off", "# UCP worker\n", "77")

	logged := runGocx(t, "UCX_PROTO_INFO=y info -P intra").Stderr
	if !regexp.MustCompile(`^(\S+ INFO \[.+:\d+\] gocx: .*\n)+$`).MatchString(logged) || !strings.Contains(logged, "eager") {
		t.Errorf("PROTO_INFO logged:\n%s", logged)
	}
	if warned := runGocx(t, "GOCX_TSL=tcp info -c -P intra").Stderr; strings.Count(warned, "GOCX_TSL") != 1 {
		t.Errorf("expected one warning, got:\n%s", warned)
	}
}

func TestInfoKeepsWhatCameBeforeAFailure(t *testing.T) {
	r := runGocx(t, "GOCX_TLS=shm info -p -P inter")
	if r.Code != exitFailed || !strings.Contains(r.Stdout, "# UCP context") || strings.Count(r.Stderr, "\n") != 1 {
		t.Errorf("got %+v, expected the context and one line of error", r)
	}
}
