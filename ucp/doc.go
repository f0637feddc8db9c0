// Package ucp is gocx's public API: tagged and active messages, byte streams and
// one-sided operations between processes, over the fastest transport that works between them.
//
// [Open] a [Context], make a [Worker], and get an [Endpoint] to each peer by
// [Worker.Dial], [Listener.Accept] or [Worker.Connect]. Each operation has a
// blocking form that takes a context, and a Start form that takes a [Request].
//
// # Who owns memory
//
// A buffer belongs to gocx from the call until the operation completes, by
// success, error, deadline or cancellation. After that it is never touched. Until
// then, do not change one that is being sent or put, though other operations may send
// it too, and do not touch one that is being filled. A blocking call has completed when it returns.
//
// Addresses, secrets and packed keys are not kept, and a slice or map that is returned
// is the caller's. The exceptions say so: [Region.Bytes], [Key.Bytes] and a handler's [Message].
//
// # What may run at the same time
//
//   - A [Context], [Region] or [Listener] serves any number of goroutines.
//   - So does a default [Worker], with each [Endpoint], [Stream] and [Key] of it.
//   - A single-owner worker and all of those serve one goroutine at a time, but for
//     the methods that say "any goroutine may call it".
//   - One goroutine at a time starts or waits for a [Request], or uses a [Claim] or a [Message].
//   - A [Buffer], [Match] or [Info] is a plain value, to be copied and shared.
//   - A worker's handlers and callbacks run one at a time. They may start operations, but not wait for one.
package ucp

// This package has the public types, the frames of their methods (call.go) and the dispatch of
// arriving records (dispatch.go). All protocol state is in the packages under internal; docs/internals.md
// describes them. Unexported methods run with the worker locked unless they say otherwise.
