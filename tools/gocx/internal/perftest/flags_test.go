package perftest

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/ucs/status"
)

func parse(line string) (*options, error) { return parseFlags(strings.Split(line, "|"), io.Discard) }

func TestDefaultsAndSpellings(t *testing.T) {
	for line, expected := range map[string]params{
		"h|-t|tag_lat": {Test: "tag_lat", Size: 8, Iterations: 1e6, Warmup: 1e4, Window: 1},
		"h|-t|stream_bw|-r|Recv_Data|-Esleep|-T2|-z": {
			Test: "stream_bw", Size: 8, Iterations: 1e6, Warmup: 1e4, Window: 1, Threads: 2, Partial: true, Sleep: true, Registered: true,
		},
		"h|-t|tag_bw|-CU|-D|contig, IOV|-s|16, 1k:2|-i|2k": {
			Test: "tag_bw", Size: 2064, Parts: []int{16, 1024, 1024}, Stride: 2048, Iterations: 1e6, Warmup: 1e4, Window: 32,
			Wildcard: true, Unexpected: true, RecvVector: true,
		},
		"h|-t|fadd|-s|4|-T|1|-o": {
			Test: "fadd", Size: 4, Iterations: 1e6, Warmup: 1e4, Window: 1, Transport: "shm", Layout: "short", IdleTarget: true,
		},
		"-t| TAG_BW\r|h|-s|1 MiB":      {Test: "tag_bw", Size: 1 << 20, Iterations: 1e6, Warmup: 1024, Window: 32},
		"h|-ttag_bw|-n010|-O4|-MMulti": {Test: "tag_bw", Size: 8, Iterations: 10, Warmup: 1, Window: 4, Multi: true},
		"h|-t|tag_bw|-V|-s|64m|-w|5":   {Test: "tag_bw", Size: 64 << 20, Iterations: 1e6, Warmup: 5, Window: 4, Verify: true},
		"h|-t|tag_lat|-m|Host, host|-T|1|-E|poll|-D|contig|-M|serialized": {
			Test: "tag_lat", Size: 8, Iterations: 1e6, Warmup: 1e4, Window: 1,
		},
		"h|-t|am_lat|-x|SysV|-D|BCopy": {
			Test: "am_lat", Size: 8, Iterations: 1e6, Warmup: 1e4, Window: 1, Header: 8, Transport: "shm", Layout: "bcopy",
		},
	} {
		expected.Threads = max(expected.Threads, 1)
		o, err := parse(line)
		if err != nil {
			t.Errorf("%q: %v", line, err)
		} else if diff := cmp.Diff(expected, o.params); diff != "" {
			t.Errorf("%q: %s", line, diff)
		}
	}
}

func TestInvalidAndUnsupportedFlags(t *testing.T) {
	for kind, lines := range map[error]map[string]string{
		status.ErrInvalid: {
			"h|-t|tag_lta":              `"tag_lat"`,
			"h|-t|":                     "test",
			"h|-t|tag_bw|-s|1T":         "1099511627776",
			"h|-t|tag_bw|-s|big":        "--size",
			"h|-t|tag_bw|-n|0":          "--iterations",
			"h|-t|tag_lat|-O|4":         "one message in flight",
			"h|-t|ucp_am_bw|-H|1025":    "1024",
			"h|-t|tag_bw|-H|8":          "-H is not for tag_bw",
			"h|-t|tag_bw|-x|tcp":        "GOCX_TLS",
			"h|-t|tag_bw|-s|65,536":     "a comma separates parts",
			"h|-t|tag_bw|-s|8,":         "--size",
			"h|-t|tag_bw|-s|8:4097":     "4096",
			"h|-t|tag_bw|-s|8,64|-i|32": "would overlap",
			"h|-t|tag_bw|-s|8:99|-i|1G": "would span",
			"h|-t|tag_bw|-D|zcopy":      "-D zcopy is not for tag_bw",
			"h|-t|put_bw|-D|iov":        "-D iov is not for put_bw",
			"h|-t|put_bw|-T|2":          "-T is not for put_bw",
			"h|-t|put_bw|-x|smh":        `"smh"`,
			"h|-t|ucp_put_lat|-E|sleep": "-E is not for ucp_put_lat",
			"h|-t|tag_bw|-T|2|-O|40000": "32768",
			"h|-T|0":                    "--threads",
			"h|-m|cdua":                 `"cuda"`,
			"h|-m|rocm|-t|tag_lta":      `"tag_lat"`,
			"h|-t|am_bw|-D|copy":        "short, bcopy or zcopy",
			"h|-M|many":                 "-M",
			"h|-R|101":                  "0 to 100",
			"h|-R|NaN":                  "0 to 100",
			"h|-c|3-1":                  "--cpus",
			"h|-c|":                     "--cpus",
			"h|-p|0":                    "port",
			"-p|65536":                  "65535",
			"h|other":                   "follows",
			"h|--pair":                  "choose one",
			"--pair|-p|1":               "no server",
			"--pair|--bind|127.0.0.1":   "for a server",
			"h|-v|--json":               "choose one",
			"--piar":                    "--piar",
			"":                          "empty",
		},
		status.ErrUnsupported: {
			"h|-t|am_bw|-s|4":         "includes its header",
			"h|-t|ucp_swap|-s|16":     "4 or 8 bytes",
			"h|-t|fadd|-D|zcopy":      "one word",
			"h|-t|stream_lat|-s|0":    "nothing would arrive",
			"h|-t|put_bw|-s|8,8":      "contiguous",
			"h|-t|ucp_get|-D|iov,iov": "contiguous",
			"h|-T|2:4":                "-T 2:4",
			"-m|rocm":                 "-m",
			"h|-fB":                   "-B",
			"h|-t|tag_bw|-z|-D|iov":   "-z",
			"h|-t|am_bw|-D|shortiov":  "shortiov",
			"h|-t|am_bw|-x|rc_mlx9":   "rc_mlx9",
			"h|-t|am_bw|-H|16|-s|99":  "always 8",
		},
	} {
		for line, phrase := range lines {
			if _, err := parse(line); !errors.Is(err, kind) || !strings.Contains(err.Error(), phrase) {
				t.Errorf("%q: got %v, expected %q with %q", line, err, kind, phrase)
			}
		}
	}
}

func TestCPULists(t *testing.T) {
	got, err := parseCPUs(" 5, 0-2 ,1\n")
	if diff := cmp.Diff([]int{5, 0, 1, 2}, got); err != nil || diff != "" {
		t.Error(err, diff)
	}
}
