package rcmlx5

// The rings are ordinary memory, which DMA keeps coherent. There amd64 lets only
// a later load pass a store, and the compiler keeps the same order after an
// atomic load and before a store: so neither function needs an instruction.

// acquire orders earlier atomic loads of what the device wrote before later loads and stores.
func acquire() {}

// publish stores count in a doorbell record, after all earlier loads and stores.
func publish(record *uint32, count uint32) { *record = count }
