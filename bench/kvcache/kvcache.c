// The counterpart of examples/kvcache on UCX: change both or neither. It prints a line for each
// move. It gets and puts the blocks in every way that works on this memory.
//
//   kvcache_ucx BLOCKS BLOCK_SIZE alloc|reg
#include "../ucx/side.h"
#include <time.h>

enum { HEARD = SETUP + 1, READY, MAX_LIVE = 1024 };

// A method posts gets and puts, of which some may be in progress. The one with none
// copies through the pointer that UCX gives for memory that it has mapped: twice, since the first time faults the pages in.
static const struct method {
    const char *suffix;
    long in_flight;
    uint32_t flags;
} methods[] = {{"", 32, 0}, {"-multi", MAX_LIVE, UCP_OP_ATTR_FLAG_MULTI_SEND}, {"-pointer", 0, 0}, {"-pointer", 0, 0}};

size_t size; // of a pool
static long blocks, block_size, notices, *table;
static char *mapped;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1e9 + t.tv_nsec;
}

static uint64_t first_word(long block, long moves) { return ((uint64_t)moves << 40) + block * block_size; }

static void fill(long slot, uint64_t first) {
    uint64_t *words = (uint64_t *)(buffers[0] + slot * block_size);
    for (long i = 0; i < block_size / WORD; i++) words[i] = first + WORD * i;
}

// Checks that each slot has its block as it was after that many moves, and writes the next version.
static void advance(long moves) {
    for (long slot = 0; slot < blocks; slot++) {
        uint64_t *words = (uint64_t *)(buffers[0] + slot * block_size), first = first_word(table[slot], moves), wrong = 0;
        for (long i = 0; i < block_size / WORD; i++) wrong |= words[i] ^ (first + WORD * i);
        CHECK(!wrong);
        fill(slot, first_word(table[slot], moves + 1));
    }
}

static ucs_status_t on_notice(void *arg, const void *header, size_t header_length, void *data, size_t length, const ucp_am_recv_param_t *param) {
    notices++;
    return UCS_OK;
}

static void move(const struct method *method, int put) {
    void *in_flight[MAX_LIVE] = {0};
    ucp_request_param_t param = local;
    param.op_attr_mask |= method->flags;
    double start = now();
    for (long slot = 0; slot < blocks; slot++) {
        char *mine = buffers[0] + slot * block_size;
        long offset = table[slot] * block_size;
        if (!method->in_flight) {
            memcpy(put ? mapped + offset : mine, put ? mine : mapped + offset, block_size);
            continue;
        }
        wait_request(in_flight[slot % method->in_flight]);
        in_flight[slot % method->in_flight] = put ? ucp_put_nbx(ep, mine, block_size, peer_memory + offset, rkey, &param)
                                     : ucp_get_nbx(ep, mine, block_size, peer_memory + offset, rkey, &param);
    }
    for (long i = 0; i < method->in_flight; i++) wait_request(in_flight[i]);
    if (put) flush();
    wait_request(ucp_am_send_nbx(ep, 0, NULL, 0, NULL, 0, &plain));
    wait_request(post_recv(NULL, 0, HEARD, -1));
    printf("%s%s %.2f GB/s\n", put ? "put" : "get", method->suffix, size / (now() - start));
}

int main(int argc, char **argv) {
    CHECK(argc == 4);
    blocks = atol(argv[1]), block_size = atol(argv[2]), size = blocks * block_size;
    long allocated = !strcmp(argv[3], "alloc"), way_count = allocated ? 4 : 2;
    CHECK(blocks > 0 && block_size > 0 && block_size % WORD == 0 && (table = calloc(blocks, sizeof *table)));
    start_ranks();
    connect_to_peer(UCP_FEATURE_RMA | UCP_FEATURE_AM);
    CHECK(!ucp_worker_set_am_recv_handler(worker, &(ucp_am_handler_param_t){
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB, .cb = on_notice}));
    map_memory(1, allocated);
    for (long slot = 0; slot < blocks; slot++) {
        long other = rank == 0 ? random() % (slot + 1) : slot; // rank 1 owns the blocks, in order
        table[slot] = table[other], table[other] = slot;
        fill(slot, first_word(slot, rank - 1));
    }
    exchange_keys();
    CHECK(!allocated || !ucp_rkey_ptr(rkey, peer_memory, (void **)&mapped));

    for (long moves = 0; moves < 2 * way_count; moves++) {
        int put = moves % 2;
        if (rank == 0) {
            move(&methods[moves / 2], put);
            if (put) wait_request(post_recv(NULL, 0, READY, -1));
            else advance(moves);
        } else {
            while (notices <= moves) ucp_worker_progress(worker);
            wait_request(post_send(NULL, 0, HEARD));
            if (put) advance(moves), wait_request(post_send(NULL, 0, READY));
        }
    }
    fflush(stdout);
    synchronize_ranks();
    end_ranks();
}
