package perftest

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

const maxBatchTests = 10_000

var errTooManyTests = invalidf("a batch has at most %d tests", maxBatchTests)

// A planner turns batch files into the tests to run: every way to take one line from each.
type planner struct {
	*options
	plans   []plan
	notices []string
	ignored map[string]bool // by origin and letter
}

// planBatch validates the whole batch before any test runs. It passes each skipped test and ignored flag to printNotice.
func (o *options) planBatch(printNotice func(format string, args ...any)) ([]plan, error) {
	b := &planner{options: o, ignored: map[string]bool{}}
	var files [][]batchLine
	combinations := 1
	for _, path := range o.batchFiles {
		lines, err := readBatch(path)
		if err != nil {
			return nil, err
		}
		combinations *= len(lines)
		if combinations > maxBatchTests {
			return nil, fmt.Errorf("%s: %w, and the files so far combine to %d", path, errTooManyTests, combinations)
		}
		files = append(files, slices.DeleteFunc(lines, func(line batchLine) bool {
			return b.recordSkip(line.origin, line.name, line.unsupportedErr)
		}))
	}
	if err := b.combine([]batchLine{{origin: "the command line", testFlags: o.testFlags}}, files); err != nil {
		return nil, err
	}
	for _, text := range b.notices {
		printNotice("%s", text)
	}
	if len(b.plans) == 0 {
		return nil, unsupportedf("no test of the batch can run here")
	}
	return b.plans, nil
}

// recordSkip reports whether err is a reason to skip a test, rather than invalid input, and if so adds a notice.
func (b *planner) recordSkip(origin, name string, err error) bool {
	_, unusable := errors.AsType[*uct.UnusableError](err)
	if !unusable && !errors.Is(err, status.ErrUnsupported) && !errors.Is(err, status.ErrLimit) {
		return false
	}
	b.notices = append(b.notices, fmt.Sprintf("%s: skipping %s: %v", origin, name, err))
	return true
}

func (b *planner) combine(taken []batchLine, files [][]batchLine) error {
	if len(files) == 0 {
		return b.add(taken)
	}
	for _, line := range files[0] {
		if err := b.combine(append(taken, line), files[1:]); err != nil {
			return err
		}
	}
	return nil
}

// add plans the test of the command line and one line from each file.
func (b *planner) add(lines []batchLine) error {
	var names, origins []string
	for _, line := range lines[1:] {
		names = append(names, line.name)
		origins = append(origins, line.origin)
	}
	origin := strings.Join(origins, " with ")
	p, err := b.planLines(lines)
	if err == nil {
		p.names = names
		p.origin = origin
		b.plans = append(b.plans, *p)
	} else if !b.recordSkip(origin, strings.Join(names, "/"), err) {
		return fmt.Errorf("%s: %w", origin, err)
	}
	return nil
}

func (b *planner) planLines(lines []batchLine) (*plan, error) {
	testFlags, err := b.mergeFlags(lines)
	if err != nil {
		return nil, err
	}
	p, err := b.resolve(testFlags)
	switch {
	case err != nil:
		return nil, err
	case b.csv && len(b.plans) > 0 && p.rank != b.plans[0].rank:
		return nil, invalidf("-R %v: CSV has one heading, which names rank %v", p.rank, b.plans[0].rank)
	case p.test.layer == protocolLayer:
		return p, nil
	}
	domain, _, err := p.openDomain(b.loopback, b.pair)
	if err != nil {
		return nil, err
	}
	return p, domain.Close()
}

// mergeFlags merges the lines' flags. Those on the line that names the test must apply to it.
// The others are shared by many tests, and are ignored where they do not apply.
func (b *planner) mergeFlags(lines []batchLine) (testFlags []testFlag, err error) {
	own := len(lines) - 1
	for own >= 0 && !hasFlag(lines[own].testFlags, "t") {
		own--
	}
	if own < 0 {
		return nil, invalidf("no test is named: give -t there or on the command line")
	}
	named, err := applyTestFlags(lines[own].testFlags)
	if err != nil {
		return nil, err
	}
	for i, line := range lines {
		for _, c := range line.testFlags {
			rejection := c.checkApplies(named.test)
			where := line.origin + c.letter
			if rejection == nil || i == own {
				testFlags = append(testFlags, c)
			} else if !b.ignored[where] {
				b.ignored[where] = true
				b.notices = append(b.notices, fmt.Sprintf("%s: ignoring a flag where it does not apply: %v", line.origin, rejection))
			}
		}
	}
	return testFlags, nil
}
