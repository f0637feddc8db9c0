// The command line of the C programs. Two pinned processes do one workload, and the clock stops
// only when the data has arrived. bench/README.md lists the workloads and the options.
//
//   PROGRAM WORKLOAD SIZE ITERS [OPTION...]  prints nanoseconds per iteration, or half of that for two trips
//   PROGRAM serve                      does so for cmd/bench, whose server.go has the protocol
//   PROGRAM version
#include "harness.h"
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MAX_ARGUMENTS = 32, MAX_LINE = 1024 };
enum { MIN_ITERATIONS_FOR_WARM_UP = 4 }; // a pass of this many iterations or more follows an untimed one of half as many

const struct workload *workload;
int window, served;
size_t size, touched;
long base;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1e9 + t.tv_nsec;
}

static const struct workload *find_workload(const char *name) {
    for (const struct workload *const *list = workload_lists; *list; list++)
        for (const struct workload *w = *list; w->name; w++)
            if (!strcmp(w->name, name)) return w;
    fprintf(stderr, "no such workload: bench/README.md lists them\n");
    exit(1);
}

// Returns the nanoseconds that n iterations took.
double run_pass(long n) {
    if (workload->before) workload->before();
    barrier();
    double start = now();
    workload->run(n);
    barrier();
    double elapsed = now() - start;
    if (workload->after) workload->after(n);
    base += n;
    return elapsed;
}

// Prints the result only once both ranks have checked their data.
static void report_pass(long n) {
    double elapsed = run_pass(n);
    synchronize_ranks();
    if (rank == 0) printf("%.2f\n", elapsed / n / workload->trips);
    fflush(stdout);
}

// Returns the length of the next pass, which rank 0 reads from the driver.
static long next_count(void) {
    char line[MAX_LINE];
    long mine = rank == 0 && fgets(line, sizeof line, stdin) ? atol(line) : 0, theirs;
    exchange_out_of_band(&mine, sizeof mine, &theirs, sizeof theirs);
    return mine + theirs;
}

static _Noreturn void run(char **args) {
    if (!args[0] || !args[1] || !args[2]) fputs("usage: WORKLOAD SIZE ITERS [OPTION...]\n", stderr), exit(1);
    workload = find_workload(args[0]);
    size = atol(args[1]);
    long n = atol(args[2]);
    options = args + 3;
    CHECK(n > 0 && (!workload->unit || (size && size % workload->unit == 0)));
    touched = (get_option("touch") || workload->unit) && !get_option("untouched") ? size : 0;
    window = size <= 1 << 16 ? MAX_WINDOW : size <= 1 << 20 ? 4 : 2;
    yielding = !!get_option("yield");

    set_up();
    if (workload->setup) workload->setup(n);
    long min_iterations = workload->slots ? 1 : window;
    if (served) {
        report_pass(n > min_iterations ? n : min_iterations);
        while ((n = next_count()) > 0) {
            if (n >= MIN_ITERATIONS_FOR_WARM_UP) run_pass(n / 2);
            report_pass(n);
        }
    } else {
        run_pass(n / 10 + min_iterations);
        report_pass(n);
    }
    end_ranks();
}

// Each pair is forked from this process, because loading UCX takes 0.4 s: twenty times as long as a sample.
static void serve_pairs(void) {
    served = 1;
    for (char line[MAX_LINE]; fgets(line, sizeof line, stdin);) {
        if (fork() == 0) {
            char *args[MAX_ARGUMENTS] = {0}, *word = strtok(line, " \n");
            for (; word && strchr(word, '='); word = strtok(NULL, " \n")) CHECK(!putenv(word));
            for (int i = 0; word && i < MAX_ARGUMENTS - 1; word = strtok(NULL, " \n")) args[i++] = word;
            run(args);
        }
        int status;
        CHECK(wait(&status) > 0 && status == 0);
        puts("ended");
        fflush(stdout);
    }
}

int main(int argc, char **argv) {
    if (argc == 2 && !strcmp(argv[1], "version")) print_version();
    else if (argc == 2 && !strcmp(argv[1], "serve")) serve_pairs();
    else run(argv + 1);
}
