package eventlog

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"
)

func decodeTexts(t *testing.T, first, second []byte) (list []string) {
	t.Helper()
	contents, err := decode(first, second)
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range contents.Events {
		list = append(list, e.Text)
	}
	return list
}

func TestTransfersDoNotOverwriteRareEvents(t *testing.T) {
	memory := make([]byte, Size)
	log := New(memory, "")
	log.Record("lost %d\n")
	expected := []string{`lost %d\n`}
	for peer := range 100 {
		for size := range 3 {
			log.RecordTransfer(Now(), "%d bytes, tag %x, to ", strconv.Itoa(peer), size, 17)
		}
		if peer >= 100-len(log.memory.transfers) {
			expected = append(expected, "2 bytes, tag 0x11, to "+strconv.Itoa(peer)+" (the last of 3)")
		}
	}
	log.Close()
	log.Record("too late")
	log.RecordTransfer(Now(), "too late", "", 0, 0)
	if diff := cmp.Diff(expected, decodeTexts(t, memory, memory)); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
}

func TestSlotThatChangesWhileReadIsOmitted(t *testing.T) {
	memory := make([]byte, Size)
	log := New(memory, "")
	var expected []string
	for i := range len(log.memory.rare) {
		expected = append(expected, strconv.Itoa(i))
		log.Record(expected[i])
	}
	before := slices.Clone(memory)
	log.Record(strings.Repeat("long", 1000))
	if diff := cmp.Diff(expected[1:], decodeTexts(t, before, memory)); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
}

func TestAnotherVersionIsRefused(t *testing.T) {
	memory := make([]byte, Size)
	New(memory, "").memory.version++
	if _, err := decode(memory, memory); !errors.Is(err, syscall.EPROTO) {
		t.Errorf("got %v", err)
	}
}

func FuzzDecode(f *testing.F) {
	memory := make([]byte, Size)
	New(memory, "a\x1b").Record("b\n")
	f.Add(memory[:2048])
	f.Fuzz(func(t *testing.T, start []byte) {
		memory := make([]byte, Size)
		copy(memory, start)
		contents, _ := decode(memory, memory)
		for _, e := range append(contents.Events, Event{Text: contents.Worker}) {
			if strings.ContainsFunc(e.Text, func(c rune) bool { return c != '\t' && !unicode.IsPrint(c) }) {
				t.Fatalf("decoded %q", e.Text)
			}
		}
	})
}

func TestCallsAreListedUntilTheyReturn(t *testing.T) {
	memory := make([]byte, Size)
	log := New(memory, "")
	check := func(count int, more bool) []Call {
		t.Helper()
		c, err := decode(memory, memory)
		if err != nil || len(c.Calls) != count || c.CallsTruncated != more {
			t.Fatalf("got %d calls, more: %v, %v", len(c.Calls), c.CallsTruncated, err)
		}
		return c.Calls
	}
	var end []func()
	for range maxCalls + 1 {
		end = append(end, log.BeginCall("dial", "a\x1b"))
	}
	if c := check(maxCalls, true)[0]; c.Op != "dial" || c.Peer != `a\x1b` {
		t.Errorf("got %+v", c)
	}
	for _, f := range end[1:] {
		f()
	}
	check(1, false)
	log.Close()
	end[0]()
	log.BeginCall("accept", "")()
	check(1, false) // the memory may be unmapped by now
}
