//go:build system

package e2e

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gocx-project/gocx/ucp"
)

var (
	soakTime = flag.Duration("soak.time", 10*time.Second, "how long the soak injects faults")
	soakSeed = flag.Uint64("soak.seed", 1, "the seed of the soak's faults and operations")
	soakDuty = flag.Int("soak.duty", 25, "the percentage of each second in which the soak's processes work")
)

const (
	soakRanks = 8 // the first half are on one host
	// Growth is looked for this often, with all ranks idle.
	growthCheckInterval = 5 * time.Minute
	heapSlack           = 512 << 10
	// Go keeps the bookkeeping of its largest heap.
	residentSlack = 24 << 20
	// A worker makes a few things at their first use, such as tcp's monitor and the region of its validation words.
	countSlack = 3
)

func hostOf(rank int) int { return rank / (soakRanks / 2) }

// isLongLived says that a rank is never killed, so that its growth shows. Each host has one with each kind of worker.
func isLongLived(rank int) bool { return rank%(soakRanks/2) < 2 }

// A rankProcess is one process that ran a rank.
type rankProcess struct {
	*peer
	name   string
	rank   int
	ready  time.Time // when it was listening
	killed time.Time
	last   rankReport
}

// An outage is a time in which the link was cut. Its end is zero while it lasts.
type outage struct{ began, ended time.Time }

// A soak controls the ranks, injects faults, and judges every error.
type soak struct {
	t         *testing.T
	random    *rand.Rand
	duty      time.Duration
	link      vethLink
	ranks     [soakRanks]*rankProcess
	processes []*rankProcess
	outages   []outage
	totals    map[string]int
}

func TestSystemSoak(t *testing.T) {
	if *soakTime <= 0 || *soakDuty < 1 || *soakDuty > 100 {
		t.Fatalf("the time is %v and the duty %d; expected a time above 0, and a duty from 1 to 100", *soakTime, *soakDuty)
	}
	t.Logf("%v with seed %d and a duty of %d%%", *soakTime, *soakSeed, *soakDuty)
	s := &soak{
		t: t, random: rand.New(rand.NewPCG(*soakSeed, 0)), duty: time.Duration(*soakDuty) * time.Second / 100,
		link: newVethLink(t, ipv4, defaultWorker), totals: map[string]int{},
	}
	for rank := range s.ranks {
		s.startRank(rank, true)
	}
	s.quiesce()
	bases := map[*rankProcess]footprint{}
	for _, l := range s.ranks {
		if isLongLived(l.rank) {
			bases[l] = measureFootprint(l.peer)
			t.Logf("%s starts with %v", l.name, bases[l])
		}
	}
	for left := *soakTime; left > 0; left -= growthCheckInterval {
		s.pauseAll(false)
		s.injectFaults(min(left, growthCheckInterval))
		s.quiesce()
		s.requireNoGrowth(bases)
	}
	for _, name := range slices.Sorted(maps.Keys(s.totals)) {
		t.Logf("%15d %s", s.totals[name], name)
	}
	if s.totals["bytes checked"] == 0 {
		t.Error("no data moved")
	}
}

func (s *soak) startRank(rank int, paused bool) {
	plan := rankPlan{
		Name: fmt.Sprintf("rank%d.%d.", rank, len(s.processes)), Kind: []workerKind{singleOwner, defaultWorker}[rank%2],
		Rank: rank, Persistent: noRank, Seed: s.random.Uint64(), Duty: s.duty, Paused: paused,
	}
	for i := range s.ranks {
		plan.Addresses = append(plan.Addresses, fmt.Sprint(s.link.addresses[hostOf(i)], ":", 7000+i))
	}
	if isLongLived(rank) && rank%2 == 1 {
		plan.Persistent = rank - 1
	}
	l := &rankProcess{name: plan.Name, rank: rank}
	l.peer = spawn(s.t, shortKeepalive, withTimeout(hangTimeout), inNamespaceOf(s.link.hosts[hostOf(rank)]))
	startRank.run(l.peer, plan)
	l.ready = time.Now()
	s.ranks[rank], s.processes = l, append(s.processes, l)
}

func (s *soak) pauseAll(paused bool) {
	for _, l := range s.ranks {
		pauseRank.run(l.peer, paused)
	}
}

// quiesce returns when only the persistent sessions are left, between their rounds.
func (s *soak) quiesce() {
	s.pauseAll(true)
	for deadline := time.Now().Add(2 * hangTimeout); ; time.Sleep(50 * time.Millisecond) {
		busy, persistent := 0, 0
		for _, l := range s.ranks {
			s.collectReport(l)
			busy, persistent = busy+l.last.Busy, persistent+l.last.Persistent
		}
		if busy == 0 && persistent == len(s.link.hosts) {
			return
		}
		if time.Now().After(deadline) {
			s.fail("hang: %d sessions do not end", busy)
		}
	}
}

func (s *soak) collectReport(l *rankProcess) {
	if l.stopped || !l.killed.IsZero() {
		return
	}
	l.last = takeReport.run(l.peer, none{})
	for name, n := range l.last.Totals {
		s.totals[name] += n
	}
	for _, i := range l.last.Incidents {
		fault := s.explain(l, i)
		if fault == "" {
			s.fail("%s, with %s, at %s: no fault explains: %v", l.name, i.Peer, i.At.Format(time.StampMilli), i.Err)
		}
		s.totals["errors that "+fault+" explains"]++
	}
	if text := l.takeOutput(); text != "" {
		s.fail("%s printed:\n%s", l.name, text)
	}
}

// fail adds the other ranks' errors, one of which may be the cause, and for a hang their goroutines.
func (s *soak) fail(format string, args ...any) {
	s.t.Helper()
	text := fmt.Sprintf(format, args...)
	s.t.Error(text)
	for _, l := range s.ranks {
		if !l.killed.IsZero() {
			continue
		}
		l.resume()
		for _, i := range append(l.last.Incidents, takeReport.run(l.peer, none{}).Incidents...) {
			s.t.Logf("%s at %s: %v", l.name, i.At.Format(time.StampMilli), i.Err)
		}
		if strings.Contains(text, "hang:") {
			l.dumpStacks()
		}
	}
	s.t.FailNow()
}

// explain names the fault that may have caused an incident, if any. A stop never does.
func (s *soak) explain(observer *rankProcess, i incident) string {
	other, dialing := i.Dialed, i.Dialed != noRank
	if !errors.Is(i.Err, ucp.ErrPeerLost) && (!dialing || !errors.Is(i.Err, ucp.ErrUnreachable)) {
		return ""
	}
	for n, l := range s.processes {
		if l.rank != i.Dialed && !strings.Contains(i.Peer, l.name) {
			continue
		}
		other = l.rank
		if l.killed.IsZero() || i.At.Before(l.killed) {
			continue
		}
		successor := slices.IndexFunc(s.processes[n+1:], func(h *rankProcess) bool { return h.rank == l.rank })
		if !dialing || successor < 0 || i.Began.Before(s.processes[n+1+successor].ready) {
			return "a kill"
		}
	}
	if other != noRank && hostOf(other) != hostOf(observer.rank) && slices.ContainsFunc(s.outages, i.fallsIn) {
		return "a cut"
	}
	return ""
}

// fallsIn allows for the time that a failure takes to be noticed: TCP backs off, and the observer may be stopped.
func (i incident) fallsIn(o outage) bool {
	const harmless, detectionDelay = 700 * time.Millisecond, 20 * time.Second
	if o.ended.IsZero() {
		return i.At.Sub(o.began) > harmless
	}
	// A connection that was made during the cut is accepted after it.
	return o.ended.Sub(o.began) > harmless && i.At.After(o.began) &&
		i.Began.Before(o.ended.Add(detectionDelay/2)) && i.At.Before(o.ended.Add(detectionDelay))
}

// A footprint is a process's usage, and its anonymous resident memory.
type footprint struct {
	usage
	resident int
}

var residentMemory = defineCommand(func(*node, none) (kib int, _ error) {
	debug.FreeOSMemory()
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return 0, err
	}
	_, line, _ := strings.Cut(string(status), "RssAnon:")
	_, err = fmt.Sscan(line, &kib)
	return kib << 10, err
})

func measureFootprint(p *peer) footprint {
	return footprint{measureUsage.run(p, none{}), residentMemory.run(p, none{})}
}

func (h footprint) String() string {
	return fmt.Sprintf("%d KiB of heap and rings, %d KiB resident, %d descriptors, %d mappings, %d goroutines",
		h.memory()>>10, h.resident>>10, h.Descriptors, h.Rings, h.Goroutines)
}

func (s *soak) requireNoGrowth(bases map[*rankProcess]footprint) {
	for _, l := range s.ranks {
		base, isLongLived := bases[l]
		if !isLongLived {
			continue
		}
		waitUntil(s.t, func() error {
			now := measureFootprint(l.peer)
			if now.memory() > base.memory()+heapSlack || now.resident > base.resident+residentSlack ||
				max(now.Descriptors-base.Descriptors, now.Rings-base.Rings, now.Goroutines-base.Goroutines) > countSlack {
				time.Sleep(200 * time.Millisecond)
				return fmt.Errorf("growth: %s holds %v, and had %v", l.name, now, base)
			}
			s.t.Logf("%s holds %v", l.name, now)
			return nil
		})
	}
	for _, l := range s.ranks {
		s.collectReport(l)
	}
}
