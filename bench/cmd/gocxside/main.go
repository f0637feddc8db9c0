// Command gocxside is the gocx side of the benchmark, the counterpart of the C program in ucx/.
// Each workload follows its counterpart call for call: change both or neither.
//
//	gocxside WORKLOAD SIZE ITERS [OPTION...]
//	gocxside serve
//
// It prints nanoseconds per iteration, or half of that for two trips. bench/README.md lists the workloads, and
// cmd/bench/server.go has the protocol of serve. The options are:
//
//	touch      write and check one word of every cache line of every message, as the features do anyway
//	untouched  do not, even in a two-sided feature
//	multi      use the default worker, not a single-owner one
//	onecore    put both ranks on one CPU
//	alloc      use memory that the library allocates
//	reg        use heap memory that is registered
//	at=A,B     start the heap buffers of the two ranks so many bytes into a cache line
//	blocking   call Send, Recv and their like, not StartSend, StartRecv and Wait
//	nocma      have the kernel deny cross-process copies
//	explain    print rank 0's lanes and protocols on standard error afterwards
//	profile=   write CPU profiles of the timed part to PREFIX.0.prof and PREFIX.1.prof
package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

const usage = "usage: gocxside WORKLOAD SIZE ITERS [touch|untouched] [multi] [onecore] [alloc|reg] [at=A,B] [blocking] [nocma] [explain] [profile=PREFIX]"

type options struct {
	workload                 workload
	size, iterations         int
	allocated, registered    bool
	offsets                  [2]uint // of each rank's heap buffers within a cache line
	touch, untouched         bool
	multi, blocking          bool
	oneCore, denyCMA, served bool
	explain                  bool
	profile                  string
}

func main() {
	args := os.Args[1:]
	switch rank, isRank := os.LookupEnv(rankVariable); {
	case isRank:
		o, err := parse(args)
		check(err)
		runRank(o, rank == "0")
	case slices.Equal(args, []string{"serve"}):
		check(servePairs())
	default:
		check(launch(args, nil))
	}
}

// check ends the process on a failure, which keeps the measured loops as plain as their counterparts.
func check(err error) {
	if err != nil {
		fail(err)
	}
}

func fail(err error) {
	fmt.Fprintln(os.Stderr, "gocxside:", err)
	os.Exit(1)
}

func parse(args []string) (o options, err error) {
	if len(args) < 3 {
		return o, errors.New(usage)
	}
	if o.size, err = strconv.Atoi(args[1]); err != nil || o.size < 0 || o.size > 1<<32 {
		return o, fmt.Errorf("SIZE %q is not a number of bytes up to 4 GiB", args[1])
	}
	if o.iterations, err = strconv.Atoi(args[2]); err != nil || o.iterations < 1 {
		return o, fmt.Errorf("ITERS %q is not a positive number", args[2])
	}
	fields := map[string]*bool{
		"touch": &o.touch, "multi": &o.multi, "onecore": &o.oneCore, "blocking": &o.blocking, "explain": &o.explain,
		"alloc": &o.allocated, "reg": &o.registered, "untouched": &o.untouched, "nocma": &o.denyCMA, servedOption: &o.served,
	}
	for _, field := range args[3:] {
		if prefix, ok := strings.CutPrefix(field, "profile="); ok {
			o.profile = prefix
		} else if strings.HasPrefix(field, "at=") {
			if _, err := fmt.Sscanf(field, "at=%d,%d", &o.offsets[0], &o.offsets[1]); err != nil || max(o.offsets[0], o.offsets[1]) >= cacheLine {
				return o, fmt.Errorf("%q is not at=A,B with two offsets below %d", field, cacheLine)
			}
		} else if flag := fields[field]; flag != nil {
			*flag = true
		} else {
			return o, fmt.Errorf("unknown option %q; %s", field, usage)
		}
	}
	candidates := workloads
	if o.blocking {
		candidates = blockingWorkloads
	}
	var found bool
	if o.workload, found = findWorkload(candidates, args[0]); !found {
		return o, fmt.Errorf("no workload %q with these options; %s", args[0], usage)
	}
	switch unit := o.workload.unit; {
	case unit != 0 && (o.size == 0 || o.size%unit != 0):
		return o, fmt.Errorf("%s needs a SIZE that is a positive multiple of %d", o.workload.name, unit)
	case o.workload.oneSided && !o.allocated && !o.registered:
		return o, fmt.Errorf("%s needs alloc or reg", o.workload.name)
	case o.workload.oneSided && o.untouched:
		return o, fmt.Errorf("%s always checks its data", o.workload.name)
	case o.workload.heapOnly && (o.allocated || o.registered):
		return o, fmt.Errorf("%s takes neither alloc nor reg", o.workload.name)
	case o.workload.concurrent && !o.multi:
		return o, fmt.Errorf("%s needs multi", o.workload.name)
	}
	o.touch = (o.touch || o.workload.unit != 0) && !o.untouched
	return o, nil
}
