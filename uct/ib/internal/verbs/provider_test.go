//go:build rdma

package verbs

import "testing"

// These behave as adapters that neither test setup has.
const oddProvider = `
#include <errno.h>
#include <infiniband/verbs.h>

struct ibv_qp *grant_32_inline(struct ibv_pd *pd, struct ibv_qp_init_attr *attr) {
    static struct ibv_qp qp;
    attr->cap.max_inline_data = 32;
    return &qp;
}

ssize_t one_gid(struct ibv_context *context, struct ibv_gid_entry *table, size_t count, uint32_t flags, size_t size) {
    table->port_num = 1;
    return count * size > UINT16_MAX ? -EINVAL : 1;
}
`

func bindOddProvider(t *testing.T) {
	before := lib
	t.Cleanup(func() { lib = before })
	err := Bind(compile(t, oddProvider, "-shared", "-fPIC"), map[string]*Func{"grant_32_inline": &lib.createQP, "one_gid": &lib.queryGIDTable})
	if err != nil {
		t.Fatal(err)
	}
}

func TestInlineCapacityIsWhatTheProviderGrants(t *testing.T) {
	bindOddProvider(t)
	for requested, expected := range map[int]int{156: 32, 16: 16} {
		if _, granted, err := new(PD).CreateQP(nil, nil, 1, requested); err != nil || granted != expected {
			t.Errorf("asked for %d: got %d, %v; expected %d", requested, granted, err, expected)
		}
	}
}

func TestGIDsOfADeviceWithManyPorts(t *testing.T) {
	bindOddProvider(t)
	if gids, err := new(Context).GIDs(1, 8*256); err != nil || len(gids) != 1 {
		t.Errorf("got %v, %v", gids, err)
	}
}
