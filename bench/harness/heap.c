// Buffers from the heap.
#include "harness.h"

char *buffers[PIECES];
int buffer_count;

// The memory starts a cache line, or as far into one as at=A,B says for this rank.
char *from_heap(size_t length) {
    unsigned at[2] = {0};
    if (get_option("at")) CHECK(sscanf(get_option("at"), "%u,%u", &at[0], &at[1]) == 2 && at[0] < LINE && at[1] < LINE);
    char *b = aligned_alloc(LINE, round_up_to_lines(length) + LINE);
    CHECK(b);
    return b + at[rank];
}

// The buffers are prefaulted.
void add_buffers(int count, size_t length) {
    while (count--) buffers[buffer_count++] = memset(from_heap(length), 1, length);
}
