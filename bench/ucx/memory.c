// The buffers: from the heap, registered, or allocated by the library.
#include "side.h"

char *flags;
ucp_request_param_t local;
ucp_rkey_h rkey;
uint64_t peer_memory;

// Makes the buffers and the flags, zeroed, in one mapping. Operations name its handle, which saves UCX a lookup.
void map_memory(int slots, int by_library) {
    size_t stride = round_up_to_lines(size), length = slots * stride + 2 * LINE;
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS,
        .address = by_library ? NULL : from_heap(length), .length = length, .flags = by_library ? UCP_MEM_MAP_ALLOCATE : 0};
    ucp_mem_attr_t mapped = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    local.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH;
    CHECK(!ucp_mem_map(context, &params, &local.memh) && !ucp_mem_query(local.memh, &mapped));
    char *memory = memset(by_library ? mapped.address : params.address, 0, length);
    for (int i = 0; i < slots; i++) buffers[i] = memory + i * stride;
    flags = memory + slots * stride;
}

void exchange_keys(void) {
    void *mine;
    size_t length;
    static char theirs[8192];
    CHECK(!ucp_rkey_pack(context, local.memh, &mine, &length));
    exchange(&buffers[0], sizeof buffers[0], &peer_memory, sizeof peer_memory);
    exchange(mine, length, theirs, sizeof theirs);
    CHECK(!ucp_ep_rkey_unpack(ep, theirs, &rkey));
}
