// The floor's workloads.
#include "floor.h"
#include <sys/mman.h>

long sent, received;
char **out, **in;
int slot_mask;

static const struct method *method;
static struct counter *arrivals; // at the barrier, by rank

void print_version(void) { puts(__VERSION__); }

void *map_shared(size_t length) {
    void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

// Only a stream in both directions needs two windows.
void heap_buffers(void) {
    int both_ways = !strcmp(workload->name, "bibw");
    add_buffers(both_ways ? 2 * window : window, size);
    out = buffers, in = buffers + (both_ways ? window : slot_mask ? 0 : 1);
}

void set_up(void) {
    method = get_option("socket") ? &socket_method : get_option("pull") || get_option("halves") ? &direct_method : get_option("line") ? &line_method : &ring_method;
    slot_mask = strcmp(workload->name, "lat") ? window - 1 : 0;
    arrivals = map_shared(2 * sizeof *arrivals);
    method->prepare();
    start_ranks();
    method->connect();
}

void barrier(void) {
    long round = arrivals[rank].value + 1;
    store(&arrivals[rank].value, round);
    while (load(&arrivals[!rank].value) < round) idle();
}

// A method has finished its part when it returns, and the kernel frees everything at the end.
void progress(void) {}
void tear_down(void) {}

static void lat(long n) {
    while (n--) {
        if (rank == 1) method->advance(sent, received + 1);
        method->advance(sent + 1, received + (rank == 0));
    }
}

static void bw(long n) { method->advance(sent + n * (rank == 0), received + n * (rank == 1)); }
static void bibw(long n) { method->advance(sent + n, received + n); }

// What a put or a get on mapped memory comes down to.
static void copy(long n) {
    for (long i = 0; rank == 0 && i < n; i++) {
        memcpy(buffers[1], buffers[0], size);
        __asm__ volatile("" ::: "memory"); // each copy must happen
    }
}

static void atomic(long n) {
    static long word;
    for (long i = 0; rank == 0 && i < n; i++) __atomic_fetch_add(&word, 1, __ATOMIC_SEQ_CST);
}

static const struct workload workloads[] = {{"lat", lat, 2}, {"bw", bw, 1}, {"bibw", bibw, 2}, {"copy", copy, 1}, {"atomic", atomic, 1}, {0}};
const struct workload *const workload_lists[] = {workloads, NULL};
