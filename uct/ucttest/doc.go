// Package ucttest tests transports and their users.
//
// [Run] is the conformance suite that every transport passes. A [Network] is a
// pair of simulated transports, seeded and adversarial within the contract, for
// testing the layers above.
package ucttest
