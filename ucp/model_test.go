package ucp

import (
	"flag"
	"math/rand/v2"
	"slices"
)

var modelSeeds = flag.Int("seeds", 75, "how many seeds TestRMAModel plays")

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// A model tracks requests until they complete.
type model struct {
	*fixture
	active []*modelOperation // not yet seen to complete
}

// A modelOperation is a request, and its outcome.
type modelOperation struct {
	request   Request
	buffer    []byte
	callbacks int
	canceled  bool
	completed bool
	info      Info
	err       error
	got       []byte // the buffer at completion, after which it is overwritten
}

// complete records the outcome and clears the buffer, so that a later write to it is detected.
func (o *modelOperation) complete() {
	o.info, o.err = o.request.Result()
	o.completed, o.got = true, slices.Clone(o.buffer)
	clear(o.buffer)
}

func (m *model) track(o *modelOperation, withCallback bool) *Request {
	if withCallback {
		o.request.OnComplete = func(*Request) { o.callbacks++ }
	}
	m.active = append(m.active, o)
	return &o.request
}

func (m *model) collect() {
	m.active = slices.DeleteFunc(m.active, func(o *modelOperation) bool {
		if o.request.Done() {
			o.complete()
		}
		return o.completed
	})
}

func (m *model) checkOperation(o *modelOperation) {
	if hasCallback := o.request.OnComplete != nil; !o.completed || hasCallback && o.callbacks != 1 {
		m.Fatalf("a request has completed: %v, with %d callbacks", o.completed, o.callbacks)
	}
	if info, err := o.request.Result(); info != o.info || err != o.err { //nolint:errorlint // compares identity
		m.Fatalf("a request completed with %v and again with %v", o.err, err)
	}
	m.requireBytes(o.buffer, make([]byte, len(o.buffer)))
}

// requireOnlyCachedRegistrations requires that only validation words and cached regions remain registered.
func (f *fixture) requireOnlyCachedRegistrations() {
	allowed := testCacheCapacity(f.context)
	for _, w := range f.workers {
		inUse, registrations := testValidationSlots(w)
		f.requireEqual("validation slots in use", inUse, 0)
		allowed += registrations
	}
	if live := f.network.Live(); live.Keys > 0 || live.Regions > allowed {
		f.Fatalf("leaked on the network: %+v; at most %d regions may stay registered", live, allowed)
	}
}
