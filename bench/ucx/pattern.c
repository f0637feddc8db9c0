// The ping-pong and the stream of the two-sided features, over whichever channel the workload has set up.
#include "side.h"

struct channel channel;

// The receive is posted after the send, because a probe returns only when there is a message.
void channel_lat(long n) {
    for (long seq = base; seq < base + n; seq++) {
        void *sent = rank == 0 ? (channel.stamp(0, seq), channel.send(0)) : NULL;
        void *received = channel.recv(1);
        channel.wait_request(sent);
        channel.wait_request(received);
        channel.verify(1, seq);
        if (rank == 1) channel.stamp(0, seq), channel.wait_request(channel.send(0));
    }
}

void channel_bw(long n) {
    void *in_flight[MAX_WINDOW] = {0};
    for (long i = 0, slot = 0; i < n + window; i++, slot = next_slot(slot)) {
        channel.wait_request(in_flight[slot]);
        if (rank == 1 && i >= window) channel.verify(slot, base + i - window);
        if (i >= n) continue;
        if (rank == 0) channel.stamp(slot, base + i);
        in_flight[slot] = rank == 0 ? channel.send(slot) : channel.recv(slot);
    }
}
