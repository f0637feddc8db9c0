package all_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/uct/all"
)

const (
	module = "github.com/gocx-project/gocx/"
	root   = "../.."
)

// layers are the directories of Go code. Each may import itself and lower layers.
var layers = map[string]int{"ucs": 1, "uct": 2, "ucp": 3, "tools": 4, "examples": 4, "bench": 5}

// eachImport visits the imports of every Go file, whatever its build constraints.
func eachImport(t *testing.T, visit func(file, imported string)) {
	t.Helper()
	tree := os.DirFS(root)
	for layer := range layers {
		err := fs.WalkDir(tree, layer, func(file string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case entry.IsDir() && entry.Name() == "build":
				return fs.SkipDir
			case path.Ext(file) != ".go":
				return nil
			}
			parsed, err := parser.ParseFile(token.NewFileSet(), path.Join(root, file), nil, parser.ImportsOnly)
			if err != nil {
				return err
			}
			for _, spec := range parsed.Imports {
				imported, _ := strconv.Unquote(spec.Path.Value)
				visit(file, imported)
			}
			return nil
		})
		// A module's archive leaves out bench, which is a module of its own.
		if err != nil && !os.IsNotExist(err) {
			t.Fatal(err)
		}
	}
}

func TestImportsPointDown(t *testing.T) {
	seen := 0
	eachImport(t, func(file, imported string) {
		target, ours := strings.CutPrefix(imported, module)
		if !ours {
			return
		}
		seen++
		from, _, _ := strings.Cut(file, "/")
		to, _, _ := strings.Cut(target, "/")
		if from != to && layers[to] >= layers[from] {
			t.Errorf("%s imports %s, which is not below it", file, target)
		}
	})
	if seen == 0 {
		t.Errorf("found no import of %s", module)
	}
}

func TestTopLevel(t *testing.T) {
	entries, err := os.ReadDir(root)
	if err != nil {
		t.Fatal(err)
	}
	others := []string{"docs", "README.md", "CHANGELOG.md", "build"}
	for _, entry := range entries {
		name := entry.Name()
		// Any other file may be a binary, log or profile that somebody left here.
		source := entry.IsDir() || slices.Contains([]string{".go", ".md", ".c", ".sh"}, path.Ext(name))
		if source && !strings.HasPrefix(name, ".") && layers[name] == 0 && !slices.Contains(others, name) {
			t.Errorf("%s does not belong at the top level", name)
		}
	}
}

// A program that imports only ucp must build into a static binary.
func TestUCPNeedsNoForeignCode(t *testing.T) {
	list := exec.Command("go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}} {{len .CgoFiles}}{{end}}", module+"ucp")
	list.Env = append(os.Environ(), "CGO_ENABLED=1") // or files that use cgo would not be listed
	list.Stderr = os.Stderr
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	var transports []string
	for line := range strings.Lines(string(out)) {
		pkg, cgoFiles, _ := strings.Cut(strings.TrimSpace(line), " ")
		if cgoFiles != "0" || strings.Contains(pkg, "/purego") {
			t.Errorf("ucp depends on %s, which calls foreign code", pkg)
		}
		if name, ok := strings.CutPrefix(pkg, module+"uct/"); ok && !strings.HasPrefix(name, "internal/") {
			transports = append(transports, name)
		}
	}
	slices.Sort(transports)
	if diff := cmp.Diff([]string{"cma", "self", "shm", "tcp"}, transports); diff != "" {
		t.Errorf("the transports linked into ucp (-expected +got):\n%s", diff)
	}
}

func TestNamesAreDistinctAndFitInAList(t *testing.T) {
	seen := map[string]bool{}
	for _, component := range all.Components() {
		name := component.Name()
		if seen[name] || name == "" || strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
			t.Errorf("the name %q is repeated, or is not a lower-case word", name)
		}
		seen[name] = true
	}
}
