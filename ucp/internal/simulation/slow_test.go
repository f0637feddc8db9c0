//go:build race || !amd64

package simulation

// The race detector and an emulator make a seed many times slower, and one thread of control leaves them little to find.
func init() { *seeds = 30 }
