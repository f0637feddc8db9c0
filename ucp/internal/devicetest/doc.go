// Package devicetest tests ucp's operations on device memory, through the public
// API. Its checks run on the simulated device, and with the build tag "cuda" on a
// CUDA driver instead. Tests named TestFakeDriver need the fake driver.
package devicetest
