package proto

import (
	"fmt"
	"math/bits"
	"strings"
	"time"
)

// A Chooser is the receiver's cost table for one peer: whether to answer an RTS that has a key
// with an RTR or with a get. Where the CPU performs the get, the faster one depends on where the two processes
// run and on whether the sender is polling, and both change. So it times real transfers by
// size, keeps to the faster scheme, and tries the other now and then.
// The zero value is ready, and starts with Copy, in which both cores work.
type Chooser struct {
	classes [sizeClassCount]sizeClass
	lastEnd time.Duration
}

// Size classes are a factor of four wide, from under 64 KiB to 16 MiB and more.
const sizeClassCount = 6

func getSizeClass(size int) int { return min((bits.Len(uint(size)>>16)+1)/2, sizeClassCount-1) }

type sizeClass struct {
	prefersGet bool // the scheme in use, outside trials
	inTrial    bool
	lastScheme Scheme  // of the previous transfer to end
	streak     int     // consecutive transfers that have ended with that scheme
	cost       float64 // nanoseconds a byte of the scheme in use
	trialCost  float64 // and of the other, in its last trial
	// budget is the time that transfers may take before the next trial.
	budget time.Duration
}

const (
	// The first transfers after a change of scheme pay for the cache contents of the old one.
	warmUpCount = 1
	// A trial ends after this many more.
	trialLength = 3
	// Trials may lose about one part in this of the time.
	trialShare = 50
	// The first trial comes after this many nanoseconds for each byte of a message:
	// a hundred transfers at a good speed, and few if the sender keeps them waiting.
	firstBudget = 10
	// The other scheme must cost less than this share to take over.
	switchMargin = 0.95
)

func (k *sizeClass) getScheme(trial bool) Scheme {
	if k.prefersGet != trial {
		return Get
	}
	return Copy
}

// Choose returns Copy or Get, under that setting, and whether the transfer is to be passed to Record.
// IsCPUGet says that the CPU would perform the get, through the kernel: a mapping or a device always beats two copies.
func (c *Chooser) Choose(setting Scheme, size int, isCPUGet bool) (scheme Scheme, timed bool) {
	switch {
	case setting != Auto:
		return setting, false
	case !isCPUGet:
		return Get, false
	}
	k := &c.classes[getSizeClass(size)]
	return k.getScheme(k.inTrial), true
}

// Record says that size bytes were requested at start and had all arrived at end.
func (c *Chooser) Record(scheme Scheme, size int, start, end time.Duration) {
	k := &c.classes[getSizeClass(size)]
	elapsed := end - max(start, c.lastEnd) // without its wait behind earlier ones
	c.lastEnd = end
	if scheme != k.lastScheme {
		k.lastScheme, k.streak = scheme, 0
	}
	k.streak++
	if k.streak <= warmUpCount {
		return
	}
	cost := float64(elapsed) / float64(size)
	if scheme == k.getScheme(false) {
		k.recordPreferred(cost, elapsed)
	} else if k.inTrial {
		k.recordTrial(cost, elapsed)
	}
}

func (k *sizeClass) recordPreferred(cost float64, elapsed time.Duration) {
	if k.cost == 0 {
		k.cost = cost
		k.budget = time.Duration(float64(elapsed) / cost * firstBudget)
	}
	k.cost += (min(cost, 2*k.cost) - k.cost) / 4 // one interruption proves nothing
	k.budget -= elapsed
	// A scheme that has become slower than the other last was gets its trial sooner.
	if k.trialCost != 0 && k.cost*switchMargin > k.trialCost {
		k.budget -= 8 * elapsed
	}
	if k.budget < 0 && !k.inTrial && k.streak > warmUpCount+trialLength {
		k.inTrial, k.trialCost = true, 0
	}
}

func (k *sizeClass) recordTrial(cost float64, elapsed time.Duration) {
	if k.trialCost == 0 || cost < k.trialCost {
		k.trialCost = cost
	}
	if k.streak < warmUpCount+trialLength {
		return
	}
	k.inTrial = false
	if k.trialCost < k.cost*switchMargin {
		k.prefersGet = !k.prefersGet
		k.cost, k.trialCost = k.trialCost, k.cost
	}
	loss := max(1-k.cost/k.trialCost, 0.2)
	k.budget = time.Duration(float64(elapsed) * (warmUpCount + trialLength + 4) * loss * trialShare)
}

// Format describes the size classes that have been measured, one a line.
func (c *Chooser) Format(indent string) string {
	var out strings.Builder
	for i, k := range c.classes {
		if k.cost == 0 {
			continue
		}
		preferred, other := "copy", "get"
		if k.prefersGet {
			preferred, other = other, preferred
		}
		fmt.Fprintf(&out, "%sfrom %d KiB: %s at %.1f GB/s", indent, 16<<(2*i)*min(i, 1), preferred, 1/k.cost)
		if k.trialCost != 0 {
			fmt.Fprintf(&out, ", %s at %.1f", other, 1/k.trialCost)
		}
		out.WriteByte('\n')
	}
	return out.String()
}
