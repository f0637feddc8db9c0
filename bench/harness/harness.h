// What the C programs share: ucx_side, fabric_side and floor_side. Each supplies its workloads
// and the few functions at the end of this file. cmd/gocxside is the counterpart in Go.
#pragma once
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(x) do { if (!(x)) { fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #x); exit(1); } } while (0)

enum { LINE = 64, WORD = 8, MAX_WINDOW = 32, PIECES = 1000 };
enum { DATA = 1, ACK = 1 << 30, DONE, SETUP }; // tags

// A workload is what a cell times. Both ranks call every function; only run is timed.
struct workload {
    const char *name;
    void (*run)(long n);
    int trips;              // one-way trips in an iteration
    uint64_t features;      // that the library must have, besides tags
    size_t unit;            // SIZE is a positive multiple of this, unless it is zero
    int slots;              // buffers in the mapped memory, if not one for each message in flight
    void (*setup)(long n);  // once
    void (*before)(void);   // each pass
    void (*after)(long n);  // each pass
};

// main.c
extern const struct workload *workload;
extern int window;     // messages in flight
extern size_t size;
extern size_t touched; // how much of a message is stamped: all or nothing
extern long base;      // the iterations of earlier passes, so that no pass can succeed on another's data
extern int served;     // the driver sets the length of each pass
double run_pass(long n);

// options.c
extern char **options; // ends with NULL
extern int yielding; // a rank with nothing to do gives its CPU up
const char *get_option(const char *word);

// ranks.c
extern int rank;
void start_ranks(void);
void exchange_out_of_band(const void *mine, size_t length, void *theirs, size_t capacity);
void synchronize_ranks(void);
_Noreturn void end_ranks(void);

// heap.c
extern char *buffers[PIECES];
extern int buffer_count;
char *from_heap(size_t length);
void add_buffers(int count, size_t length);

static inline size_t min_size(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t round_up_to_lines(size_t length) { return (length + LINE - 1) / LINE * LINE; }
static inline int next_slot(int slot) { return slot + 1 == window ? 0 : slot + 1; }

// A message may have any alignment.
typedef long __attribute__((aligned(1), may_alias)) word;

// Writes seq to the first word of each cache line.
static inline void stamp(char *b, size_t length, long seq) {
    for (size_t at = 0; at + WORD <= length; at += LINE) *(word *)(b + at) = seq;
}

static inline void verify(const char *b, size_t length, long seq) {
    long wrong = 0;
    for (size_t at = 0; at + WORD <= length; at += LINE) wrong |= *(const word *)(b + at) ^ seq;
    CHECK(!wrong);
}

// Each program's own.
extern const struct workload *const workload_lists[]; // ends with NULL, and each list with a workload that has no name
void print_version(void);
void set_up(void); // calls start_ranks, connects them and makes the buffers
void barrier(void);
void progress(void);
void tear_down(void);
