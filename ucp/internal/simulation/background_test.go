package simulation

import (
	"bytes"
	"runtime"

	"github.com/gocx-project/gocx/ucp"
)

// stopBackgroundGoroutine leaves every poll of a new default worker to the seed, so that the seed
// replays. Nothing else polls yet, so that goroutine runs the callback, which makes it exit.
func stopBackgroundGoroutine(w *ucp.Worker) {
	header := make(chan []byte)
	w.StartFlush(&ucp.Request{OnComplete: func(*ucp.Request) {
		header <- getGoroutineHeader()
		runtime.Goexit()
	}})
	// Waiting inside the worker would poll it a varying number of times.
	for exiting := <-header; bytes.Contains(getStacks(true), exiting); {
		runtime.Gosched()
	}
}

// getGoroutineHeader returns the text that starts the caller's stack trace, such as "goroutine 7 [".
func getGoroutineHeader() []byte {
	stack := getStacks(false)
	return stack[:bytes.IndexByte(stack, '[')+1]
}

func getStacks(allGoroutines bool) []byte {
	for size := 8 << 10; ; size *= 2 {
		buffer := make([]byte, size)
		if length := runtime.Stack(buffer, allGoroutines); length < size {
			return buffer[:length]
		}
	}
}
