//go:build cuda

package devicetest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/uct/cuda/cudatest"
)

// deviceOperations each have a lane read source, a buffer of longSize bytes, into destination.
var deviceOperations = map[string]func(f *fixture, source, destination testBuffer){
	"send": func(f *fixture, source, destination testBuffer) {
		f.expectSuccess(f.receive(1, destination.Buffer), f.send(1, source.Buffer))
	},
	"get": func(f *fixture, source, destination testBuffer) {
		_, key := f.registerAndImport(source)
		f.expectSuccess(get(key, 0, destination.Buffer))
	},
	"put": func(f *fixture, source, destination testBuffer) {
		_, key := f.registerAndImport(destination)
		f.expectSuccess(put(key, 0, source.Buffer))
		f.flush()
	},
	"put batch": func(f *fixture, source, destination testBuffer) {
		const size = 1000 // so short that a single put is eager
		_, key := f.registerAndImport(destination)
		var pieces []ucp.Piece
		for offset := longSize / size * size; offset >= 0; offset -= size {
			pieces = append(pieces, ucp.Piece{Local: source.Slice(offset, min(size, longSize-offset)), Key: key, Offset: offset})
		}
		f.must(f.ab.PutBatch(f.ctx, pieces, nil))
	},
}

func TestAFallbackLogsItsCauseAndRemedyOnce(t *testing.T) {
	remedies := map[cudatest.Kind]string{
		cudatest.Device:         "",
		cudatest.Managed:        "", // staging is its only path
		cudatest.Pooled:         "pool that cannot be exported; create the pool with",
		cudatest.VirtualPrivate: "cannot be exported as a file descriptor; pass",
	}
	for kind, remedy := range remedies {
		for name, transfer := range deviceOperations {
			t.Run(string(kind)+"/"+name, func(t *testing.T) {
				f := newFixture(t, configs[1], false)
				for seed := range 2 {
					source, _ := f.newGPUBuffer(kind, 0, makePattern(seed, longSize))
					destination := f.newZeroedBuffer(onDevice, longSize)
					transfer(f, source, destination)
					f.expectContents(destination, makePattern(seed, longSize))
				}
				warnings := f.logs.All()
				if remedy == "" {
					if len(warnings) > 0 {
						t.Errorf("unexpected warnings: %v", warnings)
					}
					return
				}
				if len(warnings) != 1 || !strings.Contains(fmt.Sprint(warnings[0].ContextMap()), remedy) {
					t.Errorf("expected one warning with %q, got %v", remedy, warnings)
				}
				if readCounter(f.a, "device_fallbacks") == 0 {
					t.Error("device_fallbacks is 0")
				}
				f.expectExplanation(f.ab, "last staged because of cuda_ipc")
			})
		}
	}
}
