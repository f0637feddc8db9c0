// Package gputest tests gocx info and gocx perftest with GPU memory. Its tests need the build tag cuda.
package gputest
