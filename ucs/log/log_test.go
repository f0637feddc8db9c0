package log_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/gocx-project/gocx/ucs/log"
	"github.com/gocx-project/gocx/ucs/status"
)

func write(t *testing.T, level, file string, use func(*zap.Logger)) {
	t.Helper()
	logger, closeFile, err := log.New(level, file)
	if err != nil {
		t.Fatal(err)
	}
	defer closeFile()
	use(logger)
}

// lines returns a log's lines without their times.
func lines(t *testing.T, path string) (found []string) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(text)) {
		_, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		found = append(found, rest)
	}
	return found
}

func TestLevels(t *testing.T) {
	for level, expected := range map[string]int{"fatal": 0, "ERROR": 1, "": 2, " Warn\r": 2, "diag": 3, "info": 3, "debug": 4, "poll": 4} {
		path := filepath.Join(t.TempDir(), "log")
		write(t, level, path, func(l *zap.Logger) { l.Debug("d"); l.Info("i"); l.Warn("w"); l.Error("e") })
		if got := lines(t, path); len(got) != expected {
			t.Errorf("level %q logged %q, expected %d lines", level, got, expected)
		}
	}
}

func TestFileIsNamedAppendedAndUnforgeable(t *testing.T) {
	dir := t.TempDir()
	host, _ := os.Hostname()
	const forged = "a\nERROR \x1b[2J\u009b\u202e"
	write(t, "", dir+"/%h-%p.log", func(l *zap.Logger) {
		_ = l.Core().Write(zapcore.Entry{Level: zap.WarnLevel, Time: time.Now(), Message: forged}, nil)
	})
	write(t, "", "file:"+dir+"/%h-%p.log", func(l *zap.Logger) { l.Error("lost", zap.String("peer", forged)) })
	origin := fmt.Sprintf("[%s:%d] gocx:", host, os.Getpid())
	expected := []string{
		"WARN " + origin + ` a\nERROR \x1b[2J\u009b\u202e`,
		"ERROR " + origin + ` lost {"peer": "a\nERROR \u001b[2J\u009b\u202e"}`,
	}
	if diff := cmp.Diff(expected, lines(t, fmt.Sprintf("%s/%s-%d.log", dir, host, os.Getpid()))); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
}

func TestStandardStreamsStayOpen(t *testing.T) {
	for name, stream := range map[string]**os.File{"": &os.Stderr, "stderr": &os.Stderr, " STDOUT ": &os.Stdout} {
		file, err := os.Create(filepath.Join(t.TempDir(), "stream"))
		if err != nil {
			t.Fatal(err)
		}
		original := *stream
		*stream = file
		write(t, "", name, func(l *zap.Logger) { l.Warn("w") })
		*stream = original
		if err, got := file.Close(), lines(t, file.Name()); err != nil || len(got) != 1 {
			t.Errorf("%q: logged %q, and closing the stream gave %v", name, got, err)
		}
	}
}

func TestBadSettings(t *testing.T) {
	if _, _, err := log.New("warning", ""); !errors.Is(err, status.ErrInvalid) || !strings.Contains(err.Error(), `"warn"`) {
		t.Errorf("a misspelt level gave %v", err)
	}
	if _, _, err := log.New("", t.TempDir()+"/absent/log"); !errors.Is(err, status.ErrInvalid) || !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an absent directory gave %v", err)
	}
}

func TestNoAllocationWhenOff(t *testing.T) {
	write(t, "", "", func(l *zap.Logger) {
		allocations := testing.AllocsPerRun(100, func() {
			if entry := l.Check(zap.DebugLevel, "sent"); entry != nil {
				entry.Write(zap.Int("length", 8))
			}
		})
		if allocations != 0 {
			t.Errorf("%v allocations for an entry below the level", allocations)
		}
	})
}
