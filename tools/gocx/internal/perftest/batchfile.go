package perftest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	"github.com/google/shlex"
	"github.com/spf13/pflag"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gocx-project/gocx/ucs/status"
)

const maxBatchBytes = 1 << 20

// A batchLine is a name, and the flags that follow it.
type batchLine struct {
	name, origin   string
	testFlags      []testFlag
	unsupportedErr error // why no test can run with it
}

func readBatch(path string) ([]batchLine, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, invalidf("-b: %w", err)
	}
	defer func() { _ = file.Close() }()
	return parseBatch(path, file)
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// parseBatch returns at least one line, or the first error.
func parseBatch(path string, from io.Reader) (lines []batchLine, err error) {
	decoded := transform.NewReader(from, textunicode.BOMOverride(textunicode.UTF8.NewDecoder()))
	text, err := io.ReadAll(io.LimitReader(decoded, maxBatchBytes+1))
	if err != nil {
		return nil, invalidf("-b: %w", err)
	}
	if len(text) > maxBatchBytes {
		return nil, invalidf("%s: a batch file has at most %d bytes", path, maxBatchBytes)
	}
	for i, text := range strings.Split(lineEnds.Replace(string(text)), "\n") {
		line, err := parseBatchLine(text)
		switch origin := fmt.Sprintf("%s:%d", path, i+1); {
		case err != nil:
			return nil, fmt.Errorf("%s: %w", origin, err)
		case line != nil && len(lines) == maxBatchTests:
			return nil, fmt.Errorf("%s: %w", origin, errTooManyTests)
		case line != nil:
			line.origin = origin
			lines = append(lines, *line)
		}
	}
	if len(lines) == 0 {
		return nil, invalidf("%s has no tests", path)
	}
	return lines, nil
}

// parseBatchLine returns nil for a line with nothing but spaces and a comment.
func parseBatchLine(text string) (*batchLine, error) {
	words, err := shlex.Split(strings.Map(normalizeSpace, text))
	switch {
	case err != nil:
		return nil, invalidf("a quote is not closed, or the line ends in a backslash")
	case len(words) == 0:
		return nil, nil
	case strings.ContainsFunc(words[0], unicode.IsControl):
		return nil, invalidf("the name %q has control characters: is this a text file?", words[0])
	case words[0] == "" || words[0][0] == '-':
		return nil, invalidf("a line starts with a name of your choice, not with %q", words[0])
	}
	line := &batchLine{name: words[0]}
	line.testFlags, words, err = splitArgs(words[1:], new(options).defineFlags(), func(name, _ string) error {
		return fmt.Errorf("--%s is for the command line", name)
	})
	switch {
	case errors.Is(err, pflag.ErrHelp):
		return nil, invalidf("--help is for the command line")
	case err != nil:
		return nil, err
	case len(words) > 0:
		return nil, invalidf("%q is neither a flag nor its value; a name is one word, and a comment starts with #", words[0])
	}
	if _, err = applyTestFlags(line.testFlags); errors.Is(err, status.ErrUnsupported) {
		line.unsupportedErr = err
		err = nil
	}
	return line, err
}

// normalizeSpace is for text from a web page or a document, and for the byte order marks of files that were joined.
func normalizeSpace(r rune) rune {
	if unicode.IsSpace(r) || r == '\uFEFF' || r == '\u200B' {
		return ' '
	}
	return r
}
