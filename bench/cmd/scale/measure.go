package main

import (
	"context"
	"net/rpc"
	"runtime"
	"time"

	"github.com/gocx-project/gocx/bench/internal/cpus"
)

type setup struct {
	transport   string
	singleOwner bool
}

func (s setup) String() string {
	if s.singleOwner {
		return s.transport + ", single owner"
	}
	return s.transport
}

// A result has a setup's results. A single-owner worker's has only times.
type result struct {
	setup
	dials, connects                 []float64 // nanoseconds
	withoutIdlePeers, withIdlePeers []Timing  // samples at one index are consecutive
	fresh, idle                     Usage     // for each endpoint
	idleCPUFraction                 float64
}

// measure has two servers on one CPU, one of them with many idle peers, and times a busy peer on another CPU against each in turn.
func measure(ctx context.Context, s setup, o options) (*result, error) {
	pair, err := cpus.Pair(runtime.NumCPU() < 2)
	if err != nil {
		return nil, err
	}
	t := &nodeGroup{ctx: ctx, setup: s}
	defer t.stop()
	server, emptyServer, idleClients, busy := t.start(pair[0]), t.start(pair[0]), t.start(pair[1]), t.start(pair[1])
	withIdlePeers, withoutIdlePeers := call[Server](t, server, "Serve", None{}), call[Server](t, emptyServer, "Serve", None{})
	add := func(from *rpc.Client, method string, count int) []float64 {
		return call[[]float64](t, from, method, Task{Server: withIdlePeers, Count: count})
	}
	readUsage := func() Usage {
		c := call[Usage](t, server, "ReadUsage", None{})
		c.Shared += call[Usage](t, idleClients, "ReadUsage", None{}).Shared
		return c
	}

	r := &result{setup: s}
	remaining := o.endpoints
	if !s.singleOwner { // idleClients makes no calls, so only a default worker would release its pages
		transferCount := min(o.endpoints/4, 16)
		before := readUsage()
		add(idleClients, "Transfer", transferCount)
		time.Sleep(o.idle)
		r.idle, remaining = readUsage().perEndpoint(before, transferCount), remaining-transferCount
	}
	before := readUsage()
	r.dials = add(idleClients, "Dial", remaining)
	r.fresh = readUsage().perEndpoint(before, remaining)
	r.connects = add(busy, "Connect", min(o.endpoints, 200))

	servers, timings := [2]Server{withoutIdlePeers, withIdlePeers}, [2]*[]Timing{&r.withoutIdlePeers, &r.withIdlePeers}
	for round := range o.rounds {
		for step := range servers {
			i := (round + step) % len(servers)
			*timings[i] = append(*timings[i], call[Timing](t, busy, "Sample", Task{Server: servers[i], Duration: o.sample}))
		}
	}
	if !s.singleOwner {
		r.idleCPUFraction = call[float64](t, server, "MeasureIdleCPU", min(o.idle, time.Second))
	}
	return r, t.err
}
