// The floor, an empirical lower bound: the same messages with no library, so with no tags, wake-ups
// or checks, and minimal flow control. An option names the method: line, ring, pull, halves or socket.
#pragma once
#include "../harness/harness.h"
#include <sched.h>

// Messages are numbered through all passes. A method sends from out, and receives into in.
extern long sent, received;
extern char **out, **in;
extern int slot_mask; // a ping-pong keeps to one buffer, and a stream uses the window

// A method moves messages until sent and received have reached their totals.
struct method {
    void (*prepare)(void); // before the fork
    void (*connect)(void); // after; makes the buffers
    void (*advance)(long send_total, long receive_total);
};
extern const struct method line_method, ring_method, direct_method, socket_method;

void *map_shared(size_t length);
void heap_buffers(void);

// A counter has one writer, and a pair of lines to itself because of the prefetcher.
struct counter { _Alignas(2 * LINE) long value; };

static inline long load(const long *p) { return __atomic_load_n(p, __ATOMIC_ACQUIRE); }
static inline void store(long *p, long value) { __atomic_store_n(p, value, __ATOMIC_RELEASE); }

static inline void copy_piece(char *to, const char *from, size_t length) {
    if (length == WORD) memcpy(to, from, WORD); // needs no call
    else memcpy(to, from, length);
}

static inline void idle(void) { if (yielding) sched_yield(); }
