/* examples/halo, with MPI_Irecv, MPI_Isend, a vector type for columns, and MPI_Allreduce. */
#include "spmd.h"

struct edge {
    int shared, rank, own, outer, stride;
};

static int n, width, edge_count, rim_count, *rim;
static long steps_done;
static double *grids[2], want_heat, want_plate_heat;
static struct edge edges[4];
static MPI_Datatype row_type, column_type;

static double squares(int first, int count)
{
    double total = 0;
    for (int x = first; x < first + count; x++)
        total += (double)x * x;
    return total;
}

static void set_up(int side)
{
    int columns = 1;
    for (int c = 1; c * c <= size; c++)
        if (size % c == 0)
            columns = c;
    int rows = size / columns, row = me / columns, column = me % columns;
    n = side, width = n + 2;
    want_heat = n * (squares(column * n + 1, n) + squares(row * n + 1, n));
    want_plate_heat = rows * n * squares(1, columns * n) + columns * n * squares(1, rows * n);
    for (int g = 0; g < 2; g++)
        grids[g] = zeroed(width * width, sizeof(double));
    for (int i = 0; i < width * width; i++)
        grids[0][i] = squares(column * n + i % width, 1) + squares(row * n + i / width, 1);

    struct edge sides[] = {
        {row > 0, me - columns, width + 1, 1, 1},
        {row < rows - 1, me + columns, n * width + 1, (n + 1) * width + 1, 1},
        {column > 0, me - 1, width + 1, width, width},
        {column < columns - 1, me + 1, width + n, width + n + 1, width},
    };
    rim = zeroed(4 * n, sizeof(int));
    for (struct edge *s = sides; s < sides + 4; s++) {
        if (s->shared)
            edges[edge_count++] = *s;
        else
            for (int i = 0; i < n; i++)
                rim[rim_count++] = s->outer + i * s->stride;
    }
    MPI_Type_contiguous(n, MPI_DOUBLE, &row_type);
    MPI_Type_vector(n, 1, width, MPI_DOUBLE, &column_type);
    MPI_Type_commit(&row_type);
    MPI_Type_commit(&column_type);
}

static double relax(double *restrict next, const double *restrict old)
{
    double heat = 0;
    for (int start = width + 1; start < (n + 1) * width; start += width)
        for (int i = start; i < start + n; i++)
            heat += next[i] = (old[i - width] + old[i + width] + old[i - 1] + old[i + 1]) / 4;
    return heat;
}

static void step(void)
{
    double *old = grids[steps_done % 2], *next = grids[1 - steps_done % 2];
    MPI_Request requests[8];
    for (int i = 0; i < edge_count; i++) {
        struct edge *e = &edges[i];
        MPI_Datatype type = e->stride == 1 ? row_type : column_type;
        MPI_Irecv(old + e->outer, 1, type, e->rank, 1, MPI_COMM_WORLD, &requests[2 * i]);
        MPI_Isend(old + e->own, 1, type, e->rank, 1, MPI_COMM_WORLD, &requests[2 * i + 1]);
    }
    MPI_Waitall(2 * edge_count, requests, MPI_STATUSES_IGNORE);
    double heat = relax(next, old);
    for (int i = 0; i < rim_count; i++)
        next[rim[i]] = old[rim[i]] + 1;
    steps_done++;
    double plate_heat = sum(heat);
    want_heat += n * n;
    want_plate_heat += (double)n * n * size;
    require(heat == want_heat && plate_heat == want_plate_heat, "the heat is wrong");
}

int main(int argc, char **argv) { return run("halo", argc, argv); }
