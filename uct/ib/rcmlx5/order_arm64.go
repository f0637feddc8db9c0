package rcmlx5

// acquire orders earlier loads of what the device wrote before later loads and stores.
func acquire()

// publish stores count in a doorbell record, after all earlier loads and stores.
//
//go:noescape
func publish(record *uint32, count uint32)
