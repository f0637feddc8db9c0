package monitor

import (
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"
)

const someMaps = `00400000-00500000 r-xp 00000000 08:01 17         /opt/my app
7f0000000000-7f0000001000 rw-p 00000000 00:00 0 
7f0000100000-7f0000200000 r-xp 00002000 08:01 18         /nowhere/libx.so
7ffe00000000-7ffe00800000 rw-p 00000000 00:00 0          [stack]
`

func TestAddressesAreDescribed(t *testing.T) {
	for address, expected := range map[uint64]string{
		0x400010:       "at offset 0x10 in 0x400000-0x500000 r-xp /opt/my app",
		0x7f0000001008: "not mapped: 8 bytes past the end of 0x7f0000000000-0x7f0000001000 rw-p anonymous memory",
		0x7ffdfffffff0: "not mapped: 16 bytes below the main thread's stack, which has overflowed (ulimit -s)",
		0x10000000:     "not mapped",
	} {
		if got := describeAddress(someMaps, address); got != expected {
			t.Errorf("%#x: got %q, expected %q", address, got, expected)
		}
	}
}

const faultUnderPurego = `SIGSEGV: segmentation violation
PC=0x7f0000100010 m=0 sigcode=1 addr=0x8
signal arrived during cgo execution

goroutine 7 gp=0x1 m=0 mp=0x2 [syscall]:
runtime.cgocall(0x1, 0x2)
	/go/src/runtime/cgocall.go:167 +0x4b fp=0x1 sp=0x2 pc=0x3
github.com/ebitengine/purego.SyscallN(...)
	/mod/purego/syscall.go:56
github.com/gocx-project/gocx/ucp.(*Worker).Progress(0x1)
	/mod/gocx/ucp/wait.go:9 +0x1
net/http.HandlerFunc.ServeHTTP(0x1)
	/go/src/net/http/server.go:1 +0x1
example.com/solver.Step[...]({0x1, 0x2})
	/app/step.go:3 +0x1

goroutine 1 [sleep]:
`

func TestForeignFaultUnderGocxNamesAllThree(t *testing.T) {
	r := report{write: func(string) {}}
	for line := range strings.Lines(faultUnderPurego) {
		r.handleLine(Dying, line)
	}
	expected := []string{
		"faulting frame: the foreign library /nowhere/libx.so: offset 0x2010 in the file, which cannot be read: no such file or directory",
		"called from: gocx: github.com/gocx-project/gocx/ucp.(*Worker).Progress at /mod/gocx/ucp/wait.go:9",
		"called from: the application: example.com/solver.Step[...] at /app/step.go:3",
	}
	if diff := cmp.Diff(expected, r.describeFrames(someMaps, "/opt/my app")); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
}

func FuzzReport(f *testing.F) {
	f.Add(faultUnderPurego)
	f.Add("panic: \x1b\xff\n[signal 0x7 code=0x2 addr=0x1 pc=0x]\n\ngoroutine 1 [running]:\n\t\n(\n\n")
	f.Fuzz(func(t *testing.T, text string) {
		r := report{prefix: "[p]", write: func(line string) {
			rest, whole := strings.CutSuffix(line, "\n")
			control := strings.ContainsFunc(rest, func(c rune) bool { return c != '\t' && !unicode.IsPrint(c) })
			if !whole || control || !strings.HasPrefix(line, "[p] ") || len(line) > MaxLine {
				t.Fatalf("wrote %q", line)
			}
		}}
		for line := range strings.Lines(text) {
			r.handleLine(Dying, line)
		}
		r.describeFrames(someMaps, "")
		describeAddress(text, r.address)
	})
}

func FuzzSymbols(f *testing.F) {
	// One section, which is a symbol table and its own names, with one function at 0x10.
	file := make([]byte, 64+sectionSize+symbolSize)
	section, symbol := file[64:], file[64+sectionSize:]
	file[sectionsOffset.offset], file[sectionCount.offset] = 64, 1
	section[sectionType.offset], section[sectionOffset.offset], section[sectionLength.offset] = dynamicSymbols, 64+sectionSize, symbolSize
	symbol[symbolName.offset], symbol[5], symbol[symbolInfo.offset], symbol[symbolAddress.offset], symbol[symbolLength.offset] = 5, 'f', functionSymbol, 0x10, 8
	if got := elf(file).findSymbol(0x14) + ", " + elf(file).findSymbol(0x18); got != "f+0x4, a function with no symbol" {
		f.Errorf("got %q", got)
	}
	f.Add(file, uint64(0x14))
	f.Fuzz(func(t *testing.T, file []byte, offset uint64) {
		if name := elf(file).findSymbol(elf(file).getLinkAddress(offset)); len(name) > maxName+len("+0x")+16 {
			t.Fatalf("a name of %d bytes", len(name))
		}
	})
}
