// The channels of tagged messages with a datatype, the same on both sides.
#include "side.h"

enum { PARTS = 4, BLOCK = LINE, STRIDE = 2 * BLOCK, TRIALS = 2, LONGEST_TRIAL = 50000 };

static size_t blocks, block_size, stride;

// What a send or a receive names, in one datatype.
static struct layout {
    ucp_request_param_t param;
    void *buffer[MAX_WINDOW];
    size_t count;
} layout;

static void *layout_send(int slot) { return ucp_tag_send_nbx(ep, layout.buffer[slot], layout.count, DATA, &layout.param); }
static void *layout_recv(int slot) { return ucp_tag_recv_nbx(worker, layout.buffer[slot], layout.count, DATA, -1, &layout.param); }

static void stamp_blocks(int slot, long seq) {
    size_t length = block_size, step = stride;
    for (char *b = buffers[slot], *end = b + blocks * step; b < end; b += step) stamp(b, length, seq);
}

static void verify_blocks(int slot, long seq) {
    size_t length = block_size, step = stride;
    for (char *b = buffers[slot], *end = b + blocks * step; b < end; b += step) verify(b, length, seq);
}

// Makes each buffer hold blocks of length bytes, with a line between them.
static void use_blocks(size_t length) {
    CHECK(!local.memh);
    block_size = length, blocks = size / length, stride = length + LINE;
    buffer_count = 0;
    add_buffers(window, blocks * stride);
    channel = (struct channel){layout_send, layout_recv, wait_request, stamp_blocks, verify_blocks};
}

static struct layout new_layout(ucp_datatype_t datatype, size_t count) {
    return (struct layout){{.op_attr_mask = local.op_attr_mask | UCP_OP_ATTR_FIELD_DATATYPE, .datatype = datatype}, .count = count};
}

static struct layout iov_layout(void) {
    struct layout f = new_layout(ucp_dt_make_iov(), blocks);
    for (int slot = 0; slot < window; slot++) {
        ucp_dt_iov_t *iov = f.buffer[slot] = calloc(blocks, sizeof *iov);
        CHECK(iov);
        for (size_t i = 0; i < blocks; i++) iov[i] = (ucp_dt_iov_t){buffers[slot] + i * stride, block_size};
    }
    return f;
}

// The state of a generic datatype is just its buffer.
static void *start_pack(void *context, const void *buffer, size_t count) { return (void *)buffer; }
static void *start_unpack(void *context, void *buffer, size_t count) { return buffer; }
static size_t packed_size(void *state) { return size; }
static void end_packing(void *state) {}

static struct layout generic_layout(size_t (*pack)(void *, size_t, void *, size_t), ucs_status_t (*unpack)(void *, size_t, const void *, size_t)) {
    ucp_datatype_t datatype;
    CHECK(!ucp_dt_create_generic(&(ucp_generic_dt_ops_t){start_pack, start_unpack, packed_size, pack, unpack, end_packing}, NULL, &datatype));
    struct layout f = new_layout(datatype, 1);
    memcpy(f.buffer, buffers, sizeof f.buffer);
    return f;
}

static size_t pack_whole(void *state, size_t offset, void *to, size_t capacity) {
    size_t length = min_size(capacity, size - offset);
    memcpy(to, (char *)state + offset, length);
    return length;
}

static ucs_status_t unpack_whole(void *state, size_t offset, const void *from, size_t length) {
    memcpy((char *)state + offset, from, length);
    return UCS_OK;
}

// A whole block is copied with a constant length, which the compiler inlines.
static inline void copy_strided(char *strided, size_t offset, char *packed, size_t length, int packing) {
    for (size_t n; length > 0; offset += n, packed += n, length -= n) {
        char *block = strided + offset / BLOCK * STRIDE + offset % BLOCK;
        char *to = packing ? packed : block, *from = packing ? block : packed;
        n = min_size(BLOCK - offset % BLOCK, length);
        if (n == BLOCK) memcpy(to, from, BLOCK);
        else memcpy(to, from, n);
    }
}

static size_t pack_strided(void *state, size_t offset, void *to, size_t capacity) {
    size_t length = min_size(capacity, size - offset);
    copy_strided(state, offset, to, length, 1);
    return length;
}

static ucs_status_t unpack_strided(void *state, size_t offset, const void *from, size_t length) {
    copy_strided(state, offset, (char *)from, length, 0);
    return UCS_OK;
}

static void use_iov(long n) { use_blocks(size / PARTS), layout = iov_layout(); }
static void use_packer(long n) { use_blocks(size), layout = generic_layout(pack_whole, unpack_whole); }

// UCX has no strided datatype, so this tries both substitutes, and keeps the one that rank 0 found faster.
static void use_strided(long n) {
    use_blocks(BLOCK);
    struct layout forms[2] = {generic_layout(pack_strided, unpack_strided), iov_layout()};
    double best = 0;
    int mine = 0, theirs;
    for (int trial = 0; trial < 2 * TRIALS; trial++) {
        layout = forms[trial % 2];
        double elapsed = run_pass(min_size(n / 2 + 1, LONGEST_TRIAL));
        if (trial == 0 || elapsed < best) best = elapsed, mine = trial % 2;
    }
    exchange(&mine, sizeof mine, &theirs, sizeof theirs);
    layout = forms[rank == 0 ? mine : theirs];
}

const struct workload datatype_workloads[] = {
    CHANNEL_WORKLOADS("iov", 0, PARTS * WORD, use_iov),
    CHANNEL_WORKLOADS("strided", 0, BLOCK, use_strided),
    CHANNEL_WORKLOADS("packed", 0, WORD, use_packer),
    {0}};
