package perftest

import (
	"fmt"
	"slices"

	"github.com/gocx-project/gocx/ucs/config"
	"github.com/gocx-project/gocx/ucs/status"
)

// A test is one value of -t.
type test struct {
	name, title string
	layer       layer
	mode        testMode
	op          operation
	window      int // the default of -O
	// flags are the letters of specialFlags that the test takes, besides its layer's.
	flags string
	open  func(*trial) (*driver, error)
}

type layer string

const (
	protocolLayer  layer = "protocol layer"
	transportLayer layer = "transport layer"
)

// A testMode is the communication pattern of a test.
type testMode uint8

const (
	pingPong  testMode = iota // the sides alternate
	streaming                 // from the client, a window at a time
	fetching                  // as streaming, but each operation has a response, and so a latency
)

type operation uint8

const (
	opMessage operation = iota
	opSyncMessage
	opBytes
	// The rest are one-sided, and from opAdd on they are atomic.
	opPut
	opGet
	opAdd
	opFetchAdd
	opSwap
	opCompareSwap
)

func (op operation) oneSided() bool { return op >= opPut }
func (op operation) atomic() bool   { return op >= opAdd }

// specialFlags mean something to some tests only.
const specialFlags = "CEHMTUdiorxyz"

var layerFlags = map[layer]string{protocolLayer: "MT", transportLayer: "dx"}

var tests = []test{
	{"tag_lat", "tag match latency", protocolLayer, pingPong, opMessage, 1, "CEUiz", openTagged},
	{"tag_bw", "tag match bandwidth", protocolLayer, streaming, opMessage, 32, "CEUiz", openTagged},
	{"tag_sync_lat", "tag sync match latency", protocolLayer, pingPong, opSyncMessage, 1, "CEUiz", openTagged},
	{"tag_sync_bw", "tag sync match bandwidth", protocolLayer, streaming, opSyncMessage, 32, "CEUiz", openTagged},
	{"ucp_am_lat", "am latency", protocolLayer, pingPong, opMessage, 1, "EHiyz", openUCPAM},
	{"ucp_am_bw", "am bandwidth / message rate", protocolLayer, streaming, opMessage, 32, "EHiyz", openUCPAM},
	{"stream_lat", "stream latency", protocolLayer, pingPong, opBytes, 1, "Eirz", openBytes},
	{"stream_bw", "stream bandwidth", protocolLayer, streaming, opBytes, 1, "Eirz", openBytes},
	{"ucp_put_lat", "put latency", protocolLayer, pingPong, opPut, 1, "ioz", openUCPRMA},
	{"ucp_put_bw", "put bandwidth", protocolLayer, streaming, opPut, 32, "Eioz", openUCPRMA},
	{"ucp_get", "get latency / bandwidth / message rate", protocolLayer, fetching, opGet, 1, "Eioz", openUCPRMA},
	{"ucp_add", "atomic add bandwidth / message rate", protocolLayer, streaming, opAdd, 1, "Eo", openUCPRMA},
	{"ucp_fadd", "atomic fetch-and-add latency / bandwidth / rate", protocolLayer, fetching, opFetchAdd, 1, "Eo", openUCPRMA},
	{"ucp_swap", "atomic swap latency / bandwidth / rate", protocolLayer, fetching, opSwap, 1, "Eo", openUCPRMA},
	{"ucp_cswap", "atomic compare-and-swap latency / bandwidth / rate", protocolLayer, fetching, opCompareSwap, 1, "Eo", openUCPRMA},

	{"am_lat", "active message latency", transportLayer, pingPong, opMessage, 1, "H", openUCTAM},
	{"am_bw", "active message bandwidth / message rate", transportLayer, streaming, opMessage, 32, "H", openUCTAM},
	{"put_lat", "put latency", transportLayer, pingPong, opPut, 1, "o", openUCTRMA},
	{"put_bw", "put bandwidth / message rate", transportLayer, streaming, opPut, 32, "o", openUCTRMA},
	{"get", "get latency / bandwidth / message rate", transportLayer, fetching, opGet, 1, "o", openUCTRMA},
	{"get_bw", "get bandwidth / message rate", transportLayer, streaming, opGet, 32, "o", openUCTRMA},
	{"add_lat", "atomic add latency", transportLayer, pingPong, opAdd, 1, "o", openUCTRMA},
	{"add_mr", "atomic add message rate", transportLayer, streaming, opAdd, 1, "o", openUCTRMA},
	{"fadd", "atomic fetch-and-add latency / rate", transportLayer, fetching, opFetchAdd, 1, "o", openUCTRMA},
	{"swap", "atomic swap latency / rate", transportLayer, fetching, opSwap, 1, "o", openUCTRMA},
	{"cswap", "atomic compare-and-swap latency / rate", transportLayer, fetching, opCompareSwap, 1, "o", openUCTRMA},
}

func findTest(name string) (*test, error) {
	var names []string
	for _, t := range tests {
		names = append(names, t.name)
	}
	found, err := config.ParseChoice(name, names...)
	if err != nil {
		return nil, err
	}
	return testNamed(found), nil
}

func testNamed(name string) *test {
	return &tests[slices.IndexFunc(tests, func(t test) bool { return t.name == name })]
}

// invalidf returns the error for invalid input.
func invalidf(format string, args ...any) error {
	return fmt.Errorf("%w: %w", status.ErrInvalid, fmt.Errorf(format, args...))
}

// unsupportedf returns the error for valid input that cannot run here. A batch skips such a test.
func unsupportedf(format string, args ...any) error {
	return fmt.Errorf("%w: %w", status.ErrUnsupported, fmt.Errorf(format, args...))
}
