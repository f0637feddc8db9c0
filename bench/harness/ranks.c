// Starts and ends the two ranks, and lets them talk outside the library.
#define _GNU_SOURCE
#include "harness.h"
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

int rank;
static int peer_socket;

// Moves to the nth CPU of those that this process may use.
static void pin(int nth) {
    cpu_set_t allowed, chosen = {0};
    CHECK(!sched_getaffinity(0, sizeof allowed, &allowed));
    CHECK(CPU_COUNT(&allowed) > nth);
    int cpu = 0;
    while (!CPU_ISSET(cpu, &allowed) || nth--) cpu++;
    CPU_SET(cpu, &chosen);
    CHECK(!sched_setaffinity(0, sizeof chosen, &chosen));
}

// Returns in both ranks.
void start_ranks(void) {
    int pair[2];
    CHECK(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair));
    CHECK(!prctl(PR_SET_PDEATHSIG, SIGKILL));
    rank = fork() == 0;
    CHECK(!prctl(PR_SET_PDEATHSIG, SIGKILL)); // a fork clears it
    peer_socket = pair[rank];
    close(pair[!rank]);
    pin(get_option("onecore") ? 0 : rank);
}

void exchange_out_of_band(const void *mine, size_t length, void *theirs, size_t capacity) {
    CHECK(write(peer_socket, mine, length) > 0 && read(peer_socket, theirs, capacity) > 0);
}

// Returns once neither rank needs the other to poll.
void synchronize_ranks(void) {
    char c = 0;
    ssize_t got;
    CHECK(write(peer_socket, &c, 1) == 1);
    while ((got = recv(peer_socket, &c, 1, MSG_DONTWAIT)) < 0) progress(), sched_yield();
    CHECK(got == 1);
}

void end_ranks(void) {
    int status = 0;
    tear_down();
    if (rank == 0) wait(&status);
    _exit(status != 0);
}
