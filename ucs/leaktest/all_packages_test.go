package leaktest

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// An example's harness calls Main for it.
var callsMain = regexp.MustCompile(`(?s)func TestMain\(.*\b(leaktest|exampletest)\.Main\(m\b`)

// The plotter is a module that does not depend on gocx.
var exempt = []string{".git", "ucs/leaktest", "bench/plot"}

func TestEveryPackageChecksForLeaks(t *testing.T) {
	tree, checks := os.DirFS("../.."), map[string]bool{}
	must(t, fs.WalkDir(tree, ".", func(file string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (entry.Name() == "build" || slices.Contains(exempt, file)):
			return fs.SkipDir
		case !strings.HasSuffix(file, "_test.go"):
			return nil
		}
		source, err := fs.ReadFile(tree, file)
		checks[path.Dir(file)] = checks[path.Dir(file)] || callsMain.Match(source)
		return err
	}))
	if len(checks) == 0 {
		t.Fatal("found no tests")
	}
	for dir, checked := range checks {
		if !checked {
			t.Errorf("%s lacks: func TestMain(m *testing.M) { leaktest.Main(m) }", dir)
		}
	}
}
