// A ping-pong in one cache line, which carries each message and then its answer.
#include "floor.h"

static struct { long turn; char data[LINE - WORD]; } *line;

static void prepare(void) {
    CHECK(size <= sizeof line->data && !strcmp(workload->name, "lat"));
    line = map_shared(sizeof *line);
}

static void advance(long send_total, long receive_total) {
    if (sent < send_total) {
        stamp(out[0], touched, sent);
        copy_piece(line->data, out[0], size);
        store(&line->turn, ++sent + received);
    }
    if (received < receive_total) {
        while (load(&line->turn) != sent + received + 1) idle();
        copy_piece(in[0], line->data, size);
        verify(in[0], touched, received++);
    }
}

const struct method line_method = {prepare, heap_buffers, advance};
