package status_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/ucs/status"
)

func TestOpError(t *testing.T) {
	cause := fmt.Errorf("%w: reset\nforged line", status.ErrPeerLost)
	for peer, expected := range map[string]string{
		"":             `gocx: send: peer lost: reset\nforged line`,
		"host\x1b:700": `gocx: send (peer host\x1b:700): peer lost: reset\nforged line`,
	} {
		err := &status.OpError{Op: "send", Peer: peer, Err: cause}
		if diff := cmp.Diff(expected, err.Error()); diff != "" {
			t.Error(diff)
		}
		if !errors.Is(err, status.ErrPeerLost) || errors.Is(err, status.ErrPeerClosed) {
			t.Errorf("%v is of the wrong kind", err)
		}
	}
}

func TestPrintable(t *testing.T) {
	for text, expected := range map[string]string{
		`it's "größe" 日本 \`: `it's "größe" 日本 \`,
		"a\r\n\tb":          `a\r\n\tb`,
		"\x1b[2J\x00\x7f":   `\x1b[2J\x00\x7f`,
		"\u009b\u202e":      `\u009b\u202e`,
	} {
		if diff := cmp.Diff(expected, status.Printable(text)); diff != "" {
			t.Error(diff)
		}
	}
}

func FuzzPrintable(f *testing.F) {
	f.Add("bad \xff\x9b bytes\u2028")
	f.Fuzz(func(t *testing.T, text string) {
		got := status.Printable(text)
		if !utf8.ValidString(got) || strings.ContainsFunc(got, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Errorf("%q is not printable", got)
		}
		if again := status.Printable(got); again != got {
			t.Errorf("%q became %q when escaped again", got, again)
		}
	})
}
