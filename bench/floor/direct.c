// One copy between buffers that both ranks have mapped: by the receiver alone (pull), or half by each (halves).
#include "floor.h"

// Each direction counts messages: stamped by the sender, copied by either, and checked by the receiver.
static struct direction { struct counter stamped, pushed, pulled, checked; } *directions; // by sender
static char *sources[2][MAX_WINDOW], *targets[2][MAX_WINDOW];
static size_t pull_length;

static void prepare(void) {
    directions = map_shared(2 * sizeof *directions);
    pull_length = get_option("halves") ? size / 2 / LINE * LINE : size;
    for (int sender = 0; sender < workload->trips; sender++)
        for (int slot = 0; slot <= slot_mask; slot++) sources[sender][slot] = map_shared(size), targets[sender][slot] = map_shared(size);
}

static void connect(void) {
    out = sources[rank], in = targets[!rank];
    for (int slot = 0; slot <= slot_mask; slot++) {
        if (out[slot]) memset(out[slot], 1, size);
        if (in[slot]) memset(in[slot], 1, size);
    }
}

static void step_send(struct direction *d, long total) {
    long next = d->stamped.value;
    if (next < total && next - sent <= slot_mask && next - load(&d->pulled.value) <= slot_mask) {
        stamp(out[next & slot_mask], touched, next);
        store(&d->stamped.value, next + 1);
        if (pull_length == size) sent++;
    }
    if (sent < d->stamped.value && sent - load(&d->checked.value) <= slot_mask) {
        memcpy(targets[rank][sent & slot_mask] + pull_length, out[sent & slot_mask] + pull_length, size - pull_length);
        store(&d->pushed.value, ++sent);
    }
}

static void step_receive(struct direction *d, long total) {
    long next = d->pulled.value;
    if (next < total && next - received <= slot_mask && next < load(&d->stamped.value)) {
        memcpy(in[next & slot_mask], sources[!rank][next & slot_mask], pull_length);
        store(&d->pulled.value, next + 1);
    }
    if (received < d->pulled.value && (pull_length == size || received < load(&d->pushed.value))) {
        verify(in[received & slot_mask], touched, received);
        store(&d->checked.value, ++received);
    }
}

static void advance(long send_total, long receive_total) {
    while (sent < send_total || received < receive_total) {
        if (sent < send_total) step_send(&directions[rank], send_total);
        if (received < receive_total) step_receive(&directions[!rank], receive_total);
        idle();
    }
}

const struct method direct_method = {prepare, connect, advance};
