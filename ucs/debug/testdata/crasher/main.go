// Crasher runs the crash scenario that its argument names, after EOF on its input.
package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"

	"aaa"

	"github.com/gocx-project/gocx/ucs/debug"
	"github.com/gocx-project/gocx/ucs/debug/eventlog"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"

	runtimedebug "runtime/debug"
)

var nilArray *[4]int

var scenarios = map[string]func(){
	"exit":     func() {},
	"panic":    aaa.Explode,
	"long":     func() { panic(strings.Repeat("\x01", 10000)) },
	"nil":      storeThroughNil,
	"readonly": storeIntoReadOnly,
	"gocx":     func() { _ = (*status.OpError)(nil).Error() },
	"overflow": func() { runtimedebug.SetMaxStack(1 << 20); recurse(0) },
	"deadlock": func() { select {} },
	"disable": func() {
		debug.Disable()
		_, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil)
		println("panic:", err.Error())
		check(debug.Enable(debug.Options{}))
		storeThroughNil()
	},
	"recover": func() {
		defer func() { println("recovered:", recover() != nil) }()
		storeThroughNil()
	},
}

func main() {
	if mode := os.Getenv("REPORTS"); mode != "" {
		check(debug.Enable(debug.Options{}))
		check(debug.Enable(debug.Options{Freeze: mode == "freeze"}))
	}
	fd, err := sys.NewSharedFile(eventlog.FileName, eventlog.Size)
	check(err)
	memory, err := sys.MapSharedFile(fd, eventlog.Size)
	check(err)
	events := eventlog.New(memory, "solver")
	events.Record("connected to node7")
	events.RecordTransfer(eventlog.Now(), "sent RTS for %d bytes with tag %x to ", "node7", 4096, 255)

	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin)
	scenarios[os.Args[1]]()
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func storeThroughNil() { nilArray[1] = 1 }

func storeIntoReadOnly() {
	fd, err := sys.NewSharedFile("table", 4096)
	check(err)
	page, err := syscall.Mmap(fd, 0, 4096, syscall.PROT_READ, syscall.MAP_SHARED)
	check(err)
	page[16] = 1
}

func recurse(depth int) int { return recurse(depth+1) + 1 }
