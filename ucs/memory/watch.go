package memory

// A Watch reports when virtual addresses of this process may be remapped or lose a
// permission. Package memwatch implements it.
//
// To cache a registration: call Drain, then Covers, then register. The registration
// is valid until a later Drain reports a range that overlaps it.
type Watch interface {
	// Drain reports the ranges, end excluded, of the changes that have begun since
	// the last Drain. It may report more than changed. It makes no system call, and
	// calls must not overlap each other.
	Drain(changed func(start, end uint64))
	// Covers reports whether every current and future change to the range will be
	// reported. It is slow, and may run concurrently with any call but Close.
	Covers(start, end uint64) bool
	// Close ends the watch. It must be the last call.
	Close() error
}

// A Watcher starts watches. A transport's domain implements it so that
// registrations of memory outside Go's heap can be cached.
type Watcher interface {
	// WatchMemory returns a new watch, or the reason why there can be none.
	WatchMemory() (Watch, error)
}
