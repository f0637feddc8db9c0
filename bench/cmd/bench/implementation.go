package main

import (
	"fmt"
	"slices"
	"strings"
)

// A role is a column of the report. If several implementations share a role, the column shows the fastest.
type role int

const (
	gocx role = iota
	ucx
	ucxBest // includes UCX's defaults
	fabric
	floor
	baseline // another build of gocxside
	roleCount
)

func (r role) String() string {
	return [...]string{"gocx", "UCX", "UCX best", "libfabric", "Floor", "Baseline"}[r]
}

// program returns the name of the role's executable. The baseline's path comes from --baseline.
func (r role) program() string {
	return [...]string{"gocxside", "ucx_side", "ucx_side", "fabric_side", "floor_side", "baseline"}[r]
}

// isRequired reports whether the role is one of the two that a cell's main ratio needs.
func (r role) isRequired() bool { return r == gocx || r == ucx || r == baseline }

// An implementation is one program, with its settings, that runs a cell.
type implementation struct {
	role      role
	cell      cell    // for a floor, it may be simpler than the reported cell
	arguments string  // UCX settings and additional options
	scale     float64 // converts its time to the reported cell's
}

// key identifies the implementation's samples. Cells with an identical implementation share them.
func (c implementation) key() string {
	return strings.TrimSpace(fmt.Sprintf("%s %s %s", c.role.program(), c.cell, c.arguments))
}

// startCommand returns the line that starts a pair of ranks: settings, then command-line arguments.
func (c implementation) startCommand(iterations int, loopbackOnly bool) string {
	var settings []string
	for _, prefix := range []string{"UCX_", "GOCX_"} {
		settings = append(settings, prefix+"TLS="+map[string]string{sameHost: "sm", overTCP: "tcp"}[c.cell.transport])
		if loopbackOnly && c.cell.transport == overTCP {
			settings = append(settings, prefix+"NET_DEVICES=lo")
		}
	}
	args := append([]string{c.cell.workload, fmt.Sprint(c.cell.size, iterations), "touch"}, c.cell.options()...)
	for option := range strings.FieldsSeq(c.arguments) {
		if strings.HasPrefix(option, "UCX_") {
			settings = append(settings, option) // overrides an earlier setting
		} else {
			args = append(args, option)
		}
	}
	return strings.Join(append(settings, args...), " ")
}

// listImplementations returns the implementations that run c. The two required ones come first.
func listImplementations(c cell, againstBaseline bool) []implementation {
	if againstBaseline {
		return []implementation{{gocx, c, "", 1}, {baseline, c, "", 1}}
	}
	peer := c // only gocx is denied cma
	peer.variant = strings.Trim(strings.ReplaceAll(c.variant, noCMA, ""), "/")
	all := []implementation{{gocx, c, "", 1}, {ucx, peer, "", 1}}
	if (strings.HasSuffix(c.workload, "_bw") || c.isBatch()) && c.size >= ucxSegment {
		all = append(all, implementation{ucx, peer, "nohint", 1}) // UCP_OP_ATTR_FLAG_MULTI_SEND can be slower
	}
	for _, arguments := range ucxSettings(peer) {
		all = append(all, implementation{ucxBest, peer, arguments, 1})
	}
	for _, arguments := range fabricOptions(peer) {
		all = append(all, implementation{fabric, peer, arguments, 1})
	}
	bare, scale := bareCell(c)
	for _, method := range floorMethods(bare) {
		all = append(all, implementation{floor, bare, method, scale})
	}
	return all
}

const (
	alwaysEager   = "UCX_RNDV_THRESH=inf"
	putRendezvous = "UCX_RNDV_SCHEME=put_zcopy"

	// Below this size UCX sends one eager segment, and no setting that is tried has any effect.
	ucxSegment = 8 * kiB
)

func segmentSettings(size string) string {
	return "UCX_TCP_TX_SEG_SIZE=" + size + " UCX_TCP_RX_SEG_SIZE=" + size
}

// ucxSettings returns the settings that can matter to the cell.
func ucxSettings(c cell) []string {
	hasRendezvous := !c.isOneSided() && !strings.HasPrefix(c.workload, "stream")
	switch {
	case c.hasOption(oneCore):
		return []string{"yield"}
	case c.transport == sameHost && c.isOneSided() && !c.isAtomic():
		return []string{"UCX_TLS=mm"} // the defaults prefer cma even to a mapping
	case c.size < ucxSegment || c.transport == sameHost && !hasRendezvous:
		return nil
	case c.transport == overTCP && !hasRendezvous:
		return []string{segmentSettings("256k")}
	case c.transport == overTCP:
		return []string{segmentSettings("256k"), segmentSettings("256k") + " " + alwaysEager, segmentSettings("256k") + " " + putRendezvous}
	case c.hasOption(allocated):
		return []string{alwaysEager, "UCX_RNDV_SCHEME=rkey_ptr"}
	case c.size > 64*miB:
		return []string{alwaysEager} // each further one would cost many seconds
	}
	return []string{alwaysEager, putRendezvous}
}

func fabricOptions(c cell) []string {
	tagged := slices.Contains([]string{"lat", "bw", "bibw"}, c.workload) && (c.variant == "" || c.variant == untouched)
	switch {
	case c.transport != sameHost || !tagged:
		return nil
	case c.workload == "bw" && c.size <= 4*kiB:
		return []string{"pace=16", "pace=128"} // messages that are injected can outrun their receiver
	}
	return []string{""}
}

// bareCell returns the library-free equivalent of c, and the factor from its time to c's.
func bareCell(c cell) (bare cell, scale float64) {
	bare, scale = cell{c.transport, "bw", c.size, ""}, 1
	if c.isBatch() {
		scale = batchPieces
	}
	switch onTarget := c.isOneSided() && c.tripCount() == 1; {
	case onTarget && c.transport == sameHost && c.hasOption(allocated) && c.isAtomic():
		return cell{sameHost, "atomic", 8, ""}, 1
	case onTarget && c.transport == sameHost && (c.hasOption(allocated) || c.size >= ucxSegment):
		bare.workload = "copy"
	case onTarget && strings.HasSuffix(c.workload, "_lat") && c.size <= 8:
		return cell{c.transport, "lat", 8, ""}, 2
	case onTarget && c.size <= 8:
		bare.size = 8
	case onTarget:
		bare.variant = untouched
	case c.workload == "bibw":
		bare.workload = c.workload
	case strings.HasSuffix(c.workload, "lat"):
		bare.workload = "lat"
	}
	if c.hasOption(untouched) {
		bare.variant = untouched
	} else if c.hasOption(oneCore) {
		bare.variant = oneCore + "/yield"
	}
	return bare, scale
}

func floorMethods(bare cell) []string {
	switch {
	case bare.transport == overTCP && bare.size > 256*kiB && bare.size <= 8*miB:
		return []string{"socket", "socket=262144"}
	case bare.transport == overTCP:
		return []string{"socket"}
	case bare.workload == "copy" || bare.workload == "atomic":
		return []string{""}
	case bare.workload == "lat" && bare.size <= cacheLine-8:
		return []string{"line", "ring"}
	case bare.size < kiB:
		return []string{"ring"}
	case bare.size > 8*miB:
		return []string{"halves"}
	}
	return []string{"ring", "pull", "halves"}
}
