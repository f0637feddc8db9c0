package memory_test

import (
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	functionHeader = regexp.MustCompile(`(\w+) STEXT`)
	instruction    = regexp.MustCompile(`^\t0x\w+ \d+ \(.*\)\t(.+)`)
	// A memory operand whose base is a general register, and not the stack or the goroutine (R14).
	memoryOperand = regexp.MustCompile(`\(([A-D]X|[SD]I|R[89]|R1[0-35])\)`)
	sequenceStore = regexp.MustCompile(`^MOVQ\t.*, 64\(\w+\)$`)

	errNoReleaseStore = errors.New("no inlined 8-byte store to slot.sequence")
	errLateAccess     = errors.New("a payload access follows the release store")
)

// compileFixture returns the loads and stores of each function of testdata/release, in machine order.
func compileFixture(t *testing.T) map[string][]string {
	// Race builds use sync/atomic instead of the plain store.
	listing, err := exec.CommandContext(t.Context(), "go", "build", "-race=false", "-gcflags=-S", "./testdata/release").CombinedOutput()
	if err != nil {
		t.Fatalf("compiling the fixture: %v\n%s", err, listing)
	}
	accesses := map[string][]string{}
	function := ""
	for line := range strings.Lines(string(listing)) {
		if match := functionHeader.FindStringSubmatch(line); match != nil {
			function = match[1]
		}
		match := instruction.FindStringSubmatch(line)
		if match == nil {
			continue
		}
		// TESTB is a nil check, and LEAQ only computes an address.
		if text := match[1]; memoryOperand.MatchString(text) && !strings.HasPrefix(text, "TESTB") && !strings.HasPrefix(text, "LEAQ") {
			accesses[function] = append(accesses[function], text)
		}
	}
	return accesses
}

// checkReleaseOrder requires the release store to be inlined, and to be the last access.
func checkReleaseOrder(accesses []string) error {
	index := slices.IndexFunc(accesses, sequenceStore.MatchString)
	switch {
	case index < 0:
		return errNoReleaseStore
	case index != len(accesses)-1:
		return fmt.Errorf("%w: %s", errLateAccess, accesses[index+1])
	}
	return nil
}

func TestCompilerKeepsReleaseOrder(t *testing.T) {
	accesses := compileFixture(t)
	for function, expected := range map[string]error{
		"storeFields":      nil,
		"storeConstants":   nil,
		"storeSlowPayload": nil,
		"copyWords":        nil,
		"loadFields":       nil,
		"wrongStoreOrder":  errLateAccess,
		"wrongLoadOrder":   errLateAccess,
		"missingRelease":   errNoReleaseStore,
	} {
		listing := strings.Join(accesses[function], "\n")
		if err := checkReleaseOrder(accesses[function]); !errors.Is(err, expected) {
			t.Errorf("%s: got %v, expected %v, in:\n%s", function, err, expected, listing)
		}
		if expected == nil && len(accesses[function]) < 2 {
			t.Errorf("%s: no payload access was recognized in:\n%s", function, listing)
		}
	}
}
