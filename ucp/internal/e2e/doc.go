// Package e2e tests ucp between real processes. It has only tests.
//
// A test starts peers, which are the test binary run again, and controls them. A
// command is a function that runs in a peer, on the one goroutine that uses its worker:
//
//	var count = defineCommand(func(n *node, _ none) (int, error) { return len(n.endpoints), nil })
//
//	a, b := newPair(t, tcp, singleOwner)
//	got := count.run(a.peer, none{})
//
// A single-owner worker does not poll between commands, so a test can stop or kill it
// at an exact step of a protocol. A peer that prints anything fails its test.
package e2e
