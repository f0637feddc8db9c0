package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp"
)

type ringArgs struct {
	From, To   int // endpoints
	SendsFirst bool
	Laps       int
}

// passToken returns the median time of a lap.
var passToken = defineCommand(func(n *node, r ringArgs) (time.Duration, error) {
	token, laps := make([]byte, 8), make([]time.Duration, r.Laps)
	steps := []func() error{
		func() error { _, err := n.endpoints[r.From].Recv(n.ctx, ucp.AnyTag, token); return err },
		func() error { return n.endpoints[r.To].Send(n.ctx, 0, token) },
	}
	if r.SendsFirst {
		slices.Reverse(steps)
	}
	for i := range laps {
		began := time.Now()
		for _, step := range steps {
			if err := step(); err != nil {
				return 0, err
			}
		}
		laps[i] = time.Since(began)
	}
	slices.Sort(laps)
	return laps[len(laps)/2], nil
})

func onOneCore(t *testing.T) option {
	var allowed unix.CPUSet
	requireNoError(t, unix.SchedGetaffinity(0, &allowed))
	cpu := 0
	for !allowed.IsSet(cpu) {
		cpu++
	}
	return withWrapper("taskset", "--cpu-list", strconv.Itoa(cpu))
}

// A ring is processes that pass a token round.
type ring struct {
	peers []*peer
	args  []ringArgs
}

const ringMessages = 1000

func newRing(t *testing.T, l lane, kind workerKind, ranks int, options ...option) ring {
	r := ring{make([]*peer, ranks), make([]ringArgs, ranks)}
	for i := range ranks {
		r.peers[i], r.args[i] = l.start(t, kind, options...), ringArgs{SendsFirst: i == 0, Laps: ringMessages / ranks}
	}
	for i := range ranks {
		next := (i + 1) % ranks
		a, b := l.join(r.peers[i], r.peers[next])
		r.args[i].To, r.args[next].From = a.id, b.id
	}
	return r
}

// run returns the time of a message in the median lap.
func (r ring) run() time.Duration {
	var laps []future[time.Duration]
	for i, p := range r.peers {
		laps = append(laps, passToken.start(p, r.args[i]))
	}
	for _, lap := range laps[1:] {
		lap.get()
	}
	return laps[0].get() / time.Duration(len(r.peers))
}

// assertNoSpinning goes by processor time, which other work on the machine does not add to.
func (r ring) assertNoSpinning() {
	const slice = 2 * time.Millisecond // Go's is 10 ms, and the kernel's about 3
	t, spent := r.peers[0].t, time.Duration(0)
	for _, p := range r.peers {
		spent -= cpuTime.run(p, none{})
	}
	median := r.run()
	for _, p := range r.peers {
		spent += cpuTime.run(p, none{})
	}
	if t.Logf("a message takes %v, and %v of processor time", median, spent/ringMessages); spent/ringMessages > slice {
		t.Errorf("expected under %v of processor time", slice)
	}
}

func TestSingleThreadedProcessesDoNotSpinForTimeSlices(t *testing.T) {
	for _, l := range []lane{shm, tcp} {
		t.Run(string(l), func(t *testing.T) {
			newRing(t, l, defaultWorker, 4, withEnv("GOMAXPROCS=1")).assertNoSpinning()
		})
	}
}

// A waiter that spins until it is preempted makes each message cost a scheduler's slice.
func TestProcessesOnOneCoreDoNotWaitForTimeSlices(t *testing.T) {
	const shortestSlice = 700 * time.Microsecond
	for _, l := range []lane{shm, tcp} {
		for _, ranks := range []int{2, 8} {
			t.Run(fmt.Sprint(l, "/", ranks), func(t *testing.T) {
				eachKind(t, func(t *testing.T, kind workerKind) {
					each := newRing(t, l, kind, ranks, onOneCore(t)).run()
					if t.Logf("%v a message", each); each > shortestSlice {
						t.Errorf("expected under %v", shortestSlice)
					}
				})
			})
		}
	}
}
