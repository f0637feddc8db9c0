// Package aaa is an application's package that Go initialises as early as it can.
package aaa

import "os"

func init() {
	if f, err := os.OpenFile(os.Getenv("INIT_LOG"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err == nil {
		_, _ = f.WriteString("initialised\n")
	}
}

// Explode is in a module whose path looks like the standard library's.
//
//go:noinline
func Explode() { panic("boom\nforged line \x1b[2J") }
