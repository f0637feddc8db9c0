package sys

import "time"

var epoch = time.Now()

// Now returns the monotonic time since the process started, at half the cost of [time.Now].
func Now() time.Duration { return time.Since(epoch) }
