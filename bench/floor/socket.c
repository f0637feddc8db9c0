// A polled TCP socket on loopback. One system call moves up to a window of short messages, from and into their buffers.
#include "floor.h"
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

enum { LARGEST_BATCH = 256 << 10 };

static int ends[2];
static size_t piece; // the most that one call moves of a long message: socket=BYTES

static void prepare(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    piece = *get_option("socket") ? atol(get_option("socket")) : size;
    CHECK(piece >= min_size(size, LARGEST_BATCH));
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(size > 0 && !bind(listener, (void *)&address, sizeof address) && !listen(listener, 1));
    CHECK(!getsockname(listener, (void *)&address, &(socklen_t){sizeof address}));
    CHECK(!connect(ends[0] = socket(AF_INET, SOCK_STREAM, 0), (void *)&address, sizeof address));
    ends[1] = accept(listener, NULL, NULL);
    for (int i = 0; i < 2; i++) CHECK(!setsockopt(ends[i], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
}

// Returns how many messages from first on go in one call.
static long batch(long first, long total) { return min_size(min_size(total - first, slot_mask + 1), 1 + LARGEST_BATCH / (size + 1)); }

// Moves what it can of count messages, less offset bytes, and returns the new offset from the first one's start.
static size_t move(char **slots, long first, long count, size_t offset, int sending) {
    struct iovec parts[MAX_WINDOW];
    for (long i = 0; i < count; i++) parts[i] = (struct iovec){slots[(first + i) & slot_mask] + (i ? 0 : offset), min_size(size - (i ? 0 : offset), piece)};
    struct msghdr m = {.msg_iov = parts, .msg_iovlen = count};
    ssize_t n;
    if (count > 1) n = sending ? sendmsg(ends[rank], &m, MSG_DONTWAIT) : recvmsg(ends[rank], &m, MSG_DONTWAIT);
    else n = sending ? send(ends[rank], parts->iov_base, parts->iov_len, MSG_DONTWAIT) : recv(ends[rank], parts->iov_base, parts->iov_len, MSG_DONTWAIT);
    CHECK(n > 0 || (n < 0 && errno == EAGAIN));
    if (n < 0) idle();
    return n < 0 ? offset : offset + n;
}

static void advance(long send_total, long receive_total) {
    size_t send_offset = 0, receive_offset = 0;
    for (long stamped = sent; sent < send_total || received < receive_total;) {
        if (sent < send_total) {
            long count = batch(sent, send_total);
            for (; stamped < sent + count; stamped++) stamp(out[stamped & slot_mask], touched, stamped);
            for (send_offset = move(out, sent, count, send_offset, 1); send_offset >= size; send_offset -= size) sent++;
        }
        if (received < receive_total) {
            receive_offset = move(in, received, batch(received, receive_total), receive_offset, 0);
            for (; receive_offset >= size; receive_offset -= size, received++) verify(in[received & slot_mask], touched, received);
        }
    }
}

const struct method socket_method = {prepare, heap_buffers, advance};
