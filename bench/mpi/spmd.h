/* The timed loop of examples/internal/spmd, on MPI. A program defines set_up and step. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static int me, size;

static void set_up(int scale);
static void step(void);

static void require(int holds, const char *otherwise)
{
    if (!holds) {
        fprintf(stderr, "rank %d: %s\n", me, otherwise);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static void *zeroed(size_t count, size_t each)
{
    void *memory = calloc(count + 1, each);
    require(memory != NULL, "out of memory");
    return memory;
}

static double sum(double x)
{
    double total;
    MPI_Allreduce(&x, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return total;
}

/* The arguments are those that mpibench gives the Go program: --time SECONDSs --words|--tile N. */
static int run(const char *name, int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    require(argc == 5, "usage: --time SECONDSs --words|--tile N");
    double limit = atof(argv[2]), seconds;
    set_up(atoi(argv[4]));
    long steps;
    for (steps = 1;; steps *= 2) {
        double start = MPI_Wtime();
        for (long i = 0; i < steps; i++)
            step();
        seconds = sum((MPI_Wtime() - start) / size);
        if (steps > 1 && 3 * seconds >= limit)
            break;
    }
    MPI_Finalize();
    if (me == 0)
        printf("%s: %d ranks, %ld steps, %.3f us a step, all correct\n", name, size, steps, 1e6 * seconds / steps);
    return 0;
}
