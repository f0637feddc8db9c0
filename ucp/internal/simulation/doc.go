// Package simulation holds the seeded simulation of ucp: several workers, single-owner
// and default, make random calls through the public API under injected faults, and every
// outcome is checked. It has tests only; docs/testing.md describes the method.
//
//	run_test.go          the seeds, and the check that they replay
//	simulation_test.go   what a seed builds, and the steps that it takes
//	schedule_test.go     the clock, and calls that block
//	background_test.go   how the seed replaces a default worker's background goroutine
//	lane_test.go         the transports, with tracing and fault injection on each lane
//	buffer_test.go       poisoned memory, which detects any use after completion
//	op_test.go           the checks on every request
//	tag_test.go, active_test.go, stream_test.go, rma_test.go   each class of operation
//	close_test.go        failures, closes, and the final checks
package simulation
