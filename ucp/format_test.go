package ucp

import (
	"fmt"
	"testing"
)

func TestFormatPrintsNoMemory(t *testing.T) {
	f := newFixture(t, setup{transport: overShm})
	region, err := f.context.Allocate(4096, RegionConfig{Access: RemoteRead | RemoteWrite})
	f.requireNoError(err)
	key := f.importKey(f.ab, region)
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%d", "%x"} {
		f.requireEqual(verb, fmt.Sprintf(verb, Bytes([]byte("private"))), "buffer of 7 bytes in host memory")
		f.requireEqual(verb, fmt.Sprintf(verb, region.Slice(8, 16)), "buffer of 16 bytes in host memory")
		f.requireEqual(verb, fmt.Sprintf(verb, region), "region of 4096 bytes")
		f.requireEqual(verb, fmt.Sprintf(verb, key), "key of 4096 bytes")
	}
}
