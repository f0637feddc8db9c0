// The UCX side of the benchmark, the counterpart of cmd/gocxside.
#include "side.h"

const struct workload *const workload_lists[] = {tag_workloads, concurrent_workloads, active_workloads, rma_workloads, atomic_workloads, batch_workloads, channel_workloads, datatype_workloads, NULL};

void print_version(void) { puts(ucp_get_version_string()); }

// Cycles once through the library's queues, so that a short pass takes no page faults.
static void prefault_queues(void) {
    enum { LENGTH = 4 << 10, ROUNDS = 128 };
    static char mine[LENGTH], theirs[LENGTH];
    for (int i = 0; i < ROUNDS; i++) exchange(mine, LENGTH, theirs, LENGTH);
}

void set_up(void) {
    int one_sided = !!(workload->features & (UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64));
    int mapped = get_option("alloc") || get_option("reg");
    CHECK(mapped || !one_sided);
    start_ranks();
    connect_to_peer(workload->features);
    if (served && !get_option("onecore")) prefault_queues(); // on one core, each round would cost time slices
    if (mapped) map_memory(workload->slots ? workload->slots : window, !!get_option("alloc"));
    else add_buffers(window, size);
    if ((strstr(workload->name, "_bw") || workload->slots) && !get_option("nohint")) local.op_attr_mask |= UCP_OP_ATTR_FLAG_MULTI_SEND; // tune for bandwidth
    if (one_sided) exchange_keys();
}
