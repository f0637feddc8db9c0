// Two copies through a ring. A record is a number and a piece of a message, so
// that a short message crosses in the one cache line that its receiver polls.
#include "floor.h"

enum { PIECE = 16 << 10, LARGEST_RING = 512 << 10, MOST_RECORDS = 1024 };
enum { PREFETCH_UP_TO = 8 * LINE, AHEAD = 16 }; // the lines of short records are prefetched for writing so many records early
enum { BACK_OFF = 4000 }; // iterations of an empty loop: a reader that follows too closely steals each cache line from the writer

static struct ring {
    struct counter taken;
    char records[LARGEST_RING];
} *rings; // by sender

static size_t stride, header;
static long capacity; // in records; a power of two

static void prepare(void) {
    rings = map_shared(2 * sizeof *rings);
    header = size > 4 * LINE ? LINE : WORD; // long pieces start a line
    stride = header + size <= LINE / 4 ? LINE / 4 : round_up_to_lines(header + min_size(size, PIECE));
    for (capacity = MOST_RECORDS; capacity * stride > LARGEST_RING;) capacity /= 2;
}

static void connect(void) {
    for (size_t at = 0; at < 2 * sizeof *rings; at += LINE) (void)((volatile char *)rings)[at]; // prefaults the pages
    heap_buffers();
}

static inline long *record(struct ring *r, long number) { return (long *)(r->records + (number & (capacity - 1)) * stride); }

static long written, room_until, taken;
static size_t send_offset, receive_offset;

static inline int write_piece(struct ring *r) {
    if (written == room_until && (room_until = load(&r->taken.value) + capacity) == written) return 0;
    char *b = out[sent & slot_mask];
    if (send_offset == 0) stamp(b, touched, sent);
    size_t length = min_size(size - send_offset, PIECE);
    long *to = record(r, written);
    if (stride <= PREFETCH_UP_TO && written + AHEAD < room_until)
        for (size_t at = 0; at < stride; at += LINE) __builtin_prefetch((char *)record(r, written + AHEAD) + at, 1);
    copy_piece((char *)to + header, b + send_offset, length);
    store(to, ++written);
    if ((send_offset += length) == size) send_offset = 0, sent++;
    return 1;
}

static inline int read_piece(struct ring *r) {
    long *from = record(r, taken);
    if (load(from) != taken + 1) return 0;
    char *b = in[received & slot_mask];
    size_t length = min_size(size - receive_offset, PIECE);
    copy_piece(b + receive_offset, (char *)from + header, length);
    if ((++taken & (capacity / 4 - 1)) == 0) store(&r->taken.value, taken);
    if ((receive_offset += length) == size) verify(b, touched, received), receive_offset = 0, received++;
    return 1;
}

// Short records go a window at a time, so that the two directions share no line for long.
static void advance(long send_total, long receive_total) {
    struct ring *mine = &rings[rank], *theirs = &rings[!rank];
    int backoff_spins = slot_mask && sent == send_total && stride < PIECE / 8 ? BACK_OFF : 0;
    while (sent < send_total || received < receive_total) {
        int wrote = 0, read = 0;
        while (wrote < MAX_WINDOW && sent < send_total && write_piece(mine)) wrote++;
        while (read < MAX_WINDOW && received < receive_total && read_piece(theirs)) read++;
        if (wrote || read) continue;
        idle();
        for (volatile int i = 0; i < backoff_spins; i++) {}
    }
}

const struct method ring_method = {prepare, connect, advance};
