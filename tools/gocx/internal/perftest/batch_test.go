package perftest

import (
	"bufio"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/gocx-project/gocx/ucs/status"
)

// batchFile returns a path without spaces, whatever the test's name.
func batchFile(t *testing.T, name string, lines ...string) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "batch")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// planFiles plans a batch of files named a, b and so on, in the current directory.
func planFiles(t *testing.T, flags string, files ...string) (plans []plan, notices []string, err error) {
	t.Helper()
	t.Chdir(t.TempDir())
	for i, text := range files {
		name := string(rune('a' + i))
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		flags += " -b " + name
	}
	o, err := parseFlags(strings.Fields("--pair "+flags), io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	plans, err = o.planBatch(func(format string, args ...any) { notices = append(notices, fmt.Sprintf(format, args...)) })
	return plans, notices, err
}

func summarize(plans []plan) (list []string) {
	for _, p := range plans {
		list = append(list, fmt.Sprintf("%s: %s %s %d x%d", p.origin, strings.Join(p.names, "/"), p.Test, p.Size, p.Iterations))
	}
	return list
}

func TestBatchFileSyntaxVariants(t *testing.T) {
	const clean = "# sizes\nsmall -t tag_lat -s 8\n\ngroß -t tag_bw -s 64k -n 10\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"clean":          clean,
		"CRLF":           strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":             strings.ReplaceAll(clean, "\n", "\r"),
		"tabs":           strings.ReplaceAll(clean, " ", "\t "),
		"no-break space": strings.ReplaceAll(clean, " ", "\u00a0"),
		"BOM":            "\uFEFF" + clean,
		"joined":         strings.Replace(clean, "groß", "\uFEFFgroß", 1),
		"UTF-16":         wide,
		"unfinished":     strings.TrimSpace(clean),
		"loose":          "  #it's\n  small --test=TAG_LAT # don't\n \t\n\"groß\" -ttag_bw -s '64 KiB' -n 010 \n\n",
	} {
		plans, notices, err := planFiles(t, "-n 5", text)
		expected := []string{"a:2: small tag_lat 8 x5", "a:4: groß tag_bw 65536 x10"}
		if diff := cmp.Diff(expected, summarize(plans)); diff != "" || err != nil || notices != nil {
			t.Errorf("%s: %v, %q, %s", name, err, notices, diff)
		}
	}
}

func TestBatchFilesCombine(t *testing.T) {
	plans, notices, err := planFiles(t, "-n 7 -C", "8 -s 8\n64M -s 64M -n 2 -O 4",
		"lat -t tag_lat\ngpu -t tag_bw -m rocm\nadd -t ucp_add -n 3\nraw -t am_bw")
	if err != nil {
		t.Fatal(err)
	}
	expected := []string{
		"a:1 with b:1: 8/lat tag_lat 8 x7", "a:1 with b:3: 8/add ucp_add 8 x3", "a:1 with b:4: 8/raw am_bw 8 x7",
		"a:2 with b:1: 64M/lat tag_lat 67108864 x2",
	}
	if diff := cmp.Diff(expected, summarize(plans)); diff != "" {
		t.Error(diff)
	}
	expected = []string{
		"b:2: skipping gpu: not supported: -m rocm",
		"the command line: ignoring a flag where it does not apply: -C is not for ucp_add",
		"a:2: ignoring a flag where it does not apply: -O is not for tag_lat",
		"a:2 with b:3: skipping 64M/add: not supported: -s 67108864: ucp_add works on 4 or 8 bytes",
		"a:2 with b:4: skipping 64M/raw: not supported: -s 67108864: shm takes at most",
	}
	if !slices.EqualFunc(notices, expected, strings.HasPrefix) {
		t.Error(cmp.Diff(expected, notices))
	}
	if !plans[0].Wildcard || plans[1].Wildcard {
		t.Errorf("-C went to the wrong tests: %+v", plans)
	}
}

func TestBadBatchLinesAreNamed(t *testing.T) {
	const good = "ok -t tag_lat\r\n\r\n"
	for text, expected := range map[string]string{
		good + "x -t tag_lta":            `^a:3: .*"tag_lat"`,
		good + "x -t tag_lta -m rocm":    `^a:3: .*"tag_lat"`,
		good + "-t tag_bw":               `^a:3: .*starts with a name`,
		good + "x -t":                    `^a:3: .*needs an argument`,
		good + "x -t tag_bw -Q":          `^a:3: .*'Q'`,
		good + "x -t tag_bw -p 1":        `^a:3: .*--port is for the command line`,
		good + "x -b a":                  `^a:3: .*--batch is for the command line`,
		good + "x -h":                    `^a:3: .*--help is for the command line`,
		good + "my test -t tag_bw":       `^a:3: .*"test" is neither`,
		good + "x –t tag_bw":             `^a:3: .*"–t" is neither`,
		good + "x -t tag_bw \\":          `^a:3: .*backslash`,
		good + "x -s 8":                  `^a:3: .*no test is named`,
		good + "x -t tag_bw -H 8":        `^a:3: .*-H is not for tag_bw`,
		good + "x -t tag_bw -s 65,536":   `^a:3: .*comma`,
		good + "x -t am_bw -d memroy":    `^a:3: .*"memory"`,
		good + "x -t tag_bw -R 99":       `^a:3: .*CSV has one heading`,
		good + "\x7fELF\x00":             `^a:3: .*text file`,
		"# nothing\n":                    `a has no tests`,
		strings.Repeat("#\n", 1<<19+1):   `at most 1048576 bytes`,
		"gpu -t tag_bw -m rocm\ny -s 8k": `^a:2: .*no test is named`,
	} {
		_, notices, err := planFiles(t, "-v", text)
		if !errors.Is(err, status.ErrInvalid) || !regexp.MustCompile(expected).MatchString(err.Error()) || notices != nil {
			t.Errorf("%.60q: got %v and %q, expected %s", text, err, notices, expected)
		}
	}
	many := strings.Repeat("x\n", 101)
	if _, _, err := planFiles(t, "-t tag_lat", many, many); !errors.Is(err, errTooManyTests) {
		t.Errorf("got %v for 10201 tests", err)
	}
	if _, notices, err := planFiles(t, "", "gpu -t tag_bw -m rocm"); !errors.Is(err, status.ErrUnsupported) || len(notices) != 1 {
		t.Errorf("got %v and %q when nothing can run", err, notices)
	}
}

func TestNothingRunsBeforeABadLine(t *testing.T) {
	t.Parallel()
	path := batchFile(t, "tests", "good -t tag_lat"+forever, "bad -t tag_lat -n many")
	start(t, "--pair -b "+path).expectFailure(path + ":2: ")
	start(t, "--pair -b "+path+".gone").expectFailure("tests.gone: no such file")
}

func TestBatchOutput(t *testing.T) {
	t.Parallel()
	files := " -n 10 -b " + batchFile(t, "types", "lat -t tag_lat", "bw -t tag_bw") + " -b " + batchFile(t, "sizes", "8 -s 8", `'=a,"b' -s 9`)
	server, port := startServer(t, files)
	rows, err := csv.NewReader(strings.NewReader(start(t, "127.0.0.1 -v -f -p "+port+files).expectSuccess())).ReadAll()
	if _, said, code := server.waitForExit(); err != nil || code != 0 || !strings.Contains(said, "ignoring -b") {
		t.Fatalf("%v; the server gave %d and %q", err, code, said)
	}
	for i := range rows {
		rows[i] = rows[i][:3]
	}
	expected := [][]string{{"types", "sizes", "iterations"}, {"lat", "8", "10"}, {"lat", `'=a,"b`, "10"}, {"bw", "8", "10"}, {"bw", `'=a,"b`, "10"}}
	if diff := cmp.Diff(expected, rows); diff != "" {
		t.Error(diff)
	}

	table := start(t, "-l"+files).expectSuccess()
	if strings.Count(table, "(usec)") != 2 || !strings.Contains(table, "\n+bw/8----------+--------------+----------+") {
		t.Errorf("got:\n%s", table)
	}
	table = start(t, "-l -f"+files).expectSuccess()
	if !strings.Contains(table, "\nlat/8                     10 ") {
		t.Errorf("got:\n%s", table)
	}
}

func TestBatchKeepsResultsBeforeAFailure(t *testing.T) {
	t.Parallel()
	path := batchFile(t, "tests", "good -t ucp_get", "bad -t ucp_get -o")
	stdout, stderr, code := start(t, "GOCX_TLS=tcp --pair -n 5 --json -b "+path).waitForExit()
	if results := decode[[]result](t, stdout); code == 0 || len(results) != 1 || !strings.HasPrefix(stderr, path+":2: ") {
		t.Errorf("exit code %d, %+v: %s", code, results, stderr)
	}
}

// FuzzBatch checks that every error has a known kind, that line endings and a byte order
// mark have no effect, and that a server accepts every planned test.
func FuzzBatch(f *testing.F) {
	f.Add("# a\n\nlat -t tag_lat -D iov,contig -s 8,1k:4 -i 2k -T 2 # b\n'b w'\t-t put_bw -x posix -O4 -V")
	f.Add("x -m rocm -t ucp_fadd -s 4 -R 99\ry --test=stream_bw -r recv_data -E sleep -zM multi")
	f.Fuzz(func(t *testing.T, text string) {
		lines, err := parseBatch("file", strings.NewReader(text))
		if err != nil && (!errors.Is(err, status.ErrInvalid) || !strings.Contains(err.Error(), "file")) {
			t.Errorf("got %v", err)
		}
		if clean := strings.ToValidUTF8(lineEnds.Replace(text), ""); err == nil && clean == text {
			again, err := parseBatch("file", strings.NewReader("\uFEFF"+strings.ReplaceAll(text, "\n", "\r\n")))
			sameError := cmp.Comparer(func(a, b error) bool { return fmt.Sprint(a) == fmt.Sprint(b) })
			if diff := cmp.Diff(lines, again, cmp.AllowUnexported(batchLine{}, testFlag{}), sameError); diff != "" {
				t.Error(err, diff)
			}
		}
		for _, line := range lines {
			p, err := new(options).resolve(line.testFlags)
			if err != nil || p.test == nil {
				continue
			}
			sent, err := json.Marshal(controlMessage{Kind: controlTest, Params: p.params})
			var received controlMessage
			if err != nil || len(sent) >= bufio.MaxScanTokenSize || json.Unmarshal(sent, &received) != nil {
				t.Fatalf("%s: a control message of %d bytes, %v", line.origin, len(sent), err)
			}
			if _, err := received.Params.check(); err != nil {
				t.Errorf("%s: %v", line.origin, err)
			}
		}
	})
}
