// The channels of contiguous messages: tags, synchronous sends, probes, byte streams and the event loop.
#include "side.h"
#include <errno.h>
#include <sys/epoll.h>

static void *tag_send(int slot) { return ucp_tag_send_nbx(ep, buffers[slot], size, DATA, &local); }
static void *tag_recv(int slot) { return ucp_tag_recv_nbx(worker, buffers[slot], size, DATA, -1, &local); }
static void stamp_slot(int slot, long seq) { stamp(buffers[slot], touched, seq); }
static void verify_slot(int slot, long seq) { verify(buffers[slot], touched, seq); }

static void use_tags(long n) { channel = (struct channel){tag_send, tag_recv, wait_request, stamp_slot, verify_slot}; }

static void *sync_send(int slot) { return ucp_tag_send_sync_nbx(ep, buffers[slot], size, DATA, &local); }

static void use_sync(long n) { use_tags(n), channel.send = sync_send; }

static void *probe_recv(int slot) {
    ucp_tag_recv_info_t info;
    ucp_tag_message_h message;
    while (!(message = ucp_tag_probe_nb(worker, DATA, -1, 1, &info))) ucp_worker_progress(worker);
    CHECK(info.length == size);
    return ucp_tag_msg_recv_nbx(worker, buffers[slot], size, message, &local);
}

static void use_probe(long n) { use_tags(n), channel.recv = probe_recv; }

static const ucp_request_param_t wait_for_all = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_STREAM_RECV_FLAG_WAITALL};

static void *stream_send(int slot) { return ucp_stream_send_nbx(ep, buffers[slot], size, &local); }
static void *stream_recv(int slot) { return ucp_stream_recv_nbx(ep, buffers[slot], size, &(size_t){0}, &wait_for_all); }

static void use_stream(long n) { use_tags(n), channel.send = stream_send, channel.recv = stream_recv; }

static int epoll;

// Sleeps as soon as the worker has nothing to do.
static void wait_in_epoll(void *request) {
    while (UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS) {
        if (ucp_worker_progress(worker)) continue;
        ucs_status_t armed = ucp_worker_arm(worker);
        if (armed == UCS_ERR_BUSY) continue;
        CHECK(armed == UCS_OK);
        CHECK(epoll_wait(epoll, &(struct epoll_event){0}, 1, -1) == 1 || errno == EINTR);
    }
    wait_request(request);
}

static void use_epoll(long n) {
    int descriptor;
    CHECK(!ucp_worker_get_efd(worker, &descriptor) && (epoll = epoll_create1(0)) >= 0);
    CHECK(!epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor, &(struct epoll_event){.events = EPOLLIN}));
    use_tags(n), channel.wait_request = wait_in_epoll;
}

const struct workload channel_workloads[] = {
    CHANNEL_WORKLOADS("tag", 0, WORD, use_tags),
    CHANNEL_WORKLOADS("sync", 0, WORD, use_sync),
    CHANNEL_WORKLOADS("probe", 0, WORD, use_probe),
    CHANNEL_WORKLOADS("stream", UCP_FEATURE_STREAM, WORD, use_stream),
    CHANNEL_WORKLOADS("epoll", UCP_FEATURE_WAKEUP, WORD, use_epoll),
    {0}};
