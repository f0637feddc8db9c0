package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	blockSize = 45 << 10
	// UCX tries two posting methods. gocx has as many tries after its first round, in which it maps the pages.
	rounds = 3
)

// rates are the GB/s of each operation, in the order made.
type rates map[string][]float64

var operations = []string{"get", "put"}

func measureRates(run runner, program string, args ...string) (rates, error) {
	output, err := run("", program, args...)
	if err != nil {
		return nil, err
	}
	found := rates{}
	for line := range strings.Lines(string(output)) {
		var operation string
		var rate float64
		if _, err := fmt.Sscanf(line, "%s %f GB/s", &operation, &rate); err == nil {
			found[operation] = append(found[operation], rate)
		}
	}
	for _, operation := range operations {
		if len(found[operation]) == 0 {
			return nil, fmt.Errorf("%s reported no %s: %q", program, operation, output)
		}
	}
	return found, nil
}

func compareKVCache(run runner, blocks int) (string, error) {
	var out strings.Builder
	fmt.Fprintf(&out, "## kvcache against UCX\n\n%d blocks of 45 KiB, in GB/s; the first transfer, or the better of two.\n\n"+
		"| Pools | Operation | UCX | gocx | Ratio |\n|---|---|--:|--:|--:|\n", blocks)
	count, size := strconv.Itoa(blocks), strconv.Itoa(blockSize)
	for _, pool := range []struct{ name, ucx, register string }{{"Allocated", "alloc", "false"}, {"Registered", "reg", "true"}} {
		// gocx goes first: it refuses pools that the machine cannot hold.
		gocxResult, err := measureRates(run, "kvcache", "--blocks", count, "--block-size", size, "--rounds", strconv.Itoa(rounds), "--register="+pool.register)
		if err != nil {
			return out.String(), err
		}
		ucxResult, err := measureRates(run, "kvcache_ucx", count, size, pool.ucx)
		if err != nil {
			return out.String(), err
		}
		row := func(operation string, ucx, gocx float64) {
			fmt.Fprintf(&out, "| %s | %s | %.1f | %.1f | %.2f |\n", pool.name, operation, ucx, gocx, gocx/ucx)
		}
		row("first get", ucxResult["get"][0], gocxResult["get"][0])
		for _, operation := range operations {
			gocxResult[operation] = gocxResult[operation][max(len(gocxResult[operation])-2, 0):]
			row(operation, slices.Max(slices.Concat(ucxResult[operation], ucxResult[operation+"-multi"])), slices.Max(gocxResult[operation]))
		}
		for _, operation := range operations {
			if copied := ucxResult[operation+"-pointer"]; len(copied) > 0 {
				row(operation+", against `ucp_rkey_ptr` and `memcpy`", slices.Max(copied), slices.Max(gocxResult[operation]))
			}
		}
	}
	return out.String(), nil
}
