/* examples/alltoallv, with MPI_Alltoallv. */
#include "spmd.h"

struct parts {
    uint64_t *words;
    int *counts, *offsets;
};

static struct parts out, in;
static uint64_t steps_done;

static uint64_t first_word(int from, int to)
{
    return (steps_done << 32 | (uint64_t)from << 16 | to) * 0x9e3779b97f4a7c15;
}

static struct parts lay_out(int longest, int sending)
{
    struct parts p = {.counts = zeroed(size, sizeof(int)), .offsets = zeroed(size, sizeof(int))};
    int total = 0;
    for (int rank = 0; rank < size; rank++) {
        int from = sending ? me : rank, to = sending ? rank : me;
        p.offsets[rank] = total;
        total += p.counts[rank] = (3 * from + to + 1) % 5 * longest / 4;
    }
    p.words = zeroed(total, sizeof(uint64_t));
    return p;
}

static void set_up(int longest)
{
    out = lay_out(longest, 1);
    in = lay_out(longest, 0);
}

static void step(void)
{
    steps_done++;
    for (int to = 0; to < size; to++) {
        uint64_t *part = out.words + out.offsets[to], first = first_word(me, to);
        for (int i = 0, n = out.counts[to]; i < n; i++)
            part[i] = first + i;
    }
    MPI_Alltoallv(out.words, out.counts, out.offsets, MPI_UINT64_T, in.words, in.counts, in.offsets, MPI_UINT64_T, MPI_COMM_WORLD);
    for (int from = 0; from < size; from++) {
        uint64_t *part = in.words + in.offsets[from], first = first_word(from, me);
        int i = 0, n = in.counts[from];
        while (i < n && part[i] == first + i)
            i++;
        require(i == n, "a part is wrong");
    }
}

int main(int argc, char **argv) { return run("alltoallv", argc, argv); }
