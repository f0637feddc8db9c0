// The state of the software NIC. One thread owns all of it.
//
// Ring formats come from the vendor's header, never from gocx.
#pragma once
#define _GNU_SOURCE
#include <infiniband/mlx5dv.h>
#include <stdbool.h>
#include <sys/queue.h>

#include "link.h"

enum {
    REGISTER_SIZE = 512, // a BlueFlame register: two buffers, used in turn
    REGISTER_OFFSET = 0x800,
    REGISTERS_PER_PAGE = 2,
    MAX_ENTRY = 1024,
    MAX_SEGMENTS = MAX_ENTRY / 16,
    MAX_QUEUE = 1 << 15,
    MAX_MESSAGE = 1 << 30,
    MAX_READS = 16,
};

// A context is one open device in one process.
struct context {
    LIST_ENTRY(context) link;
    int socket, lid;
    int memory, events;
    char *registers;
    LIST_HEAD(, object) objects;
    LIST_HEAD(, cq) cqs;
    LIST_HEAD(, bf_register) bf_registers;
};

enum kind { PD, MR, CQ, SRQ, QP };

// Every object starts with this. Its handle is also its number and its key's index.
struct object {
    LIST_ENTRY(object) link;
    enum kind kind;
    uint32_t handle, users, events;
    uint64_t user_handle;
    struct context *context;
    struct object *pd;
};

struct mr {
    struct object object;
    uint64_t start, length, iova;
    uint32_t key, access;
};

struct cq {
    struct object object;
    LIST_ENTRY(cq) link;
    uint64_t ring, record;
    uint32_t count, size, produced, consumed;
    int channel;
    uint32_t notices; // events sent to the channel; the low bits are the next request's sequence number
    bool armed, solicited_only, overrun;
};

// A receive queue. A queue pair's own is a ring; a shared one is a linked list.
struct rq {
    uint64_t ring, record;
    uint32_t count, stride;
    uint16_t consumed, next;
};

struct srq {
    struct object object;
    struct rq rq;
};

// A bf register is a BlueFlame register in use.
struct bf_register {
    LIST_ENTRY(bf_register) link;
    LIST_HEAD(, qp) qps;
    char *address;
};

struct qp {
    struct object object;
    LIST_ENTRY(qp) on_bf_register, on_busy;
    struct bf_register *bf_register;
    struct cq *send_cq, *recv_cq;
    struct srq *srq;
    struct rq rq;
    uint32_t user_index;
    bool scatters, busy;

    // The send ring, counted in 64-byte blocks. Software may reuse what was reported.
    uint64_t ring, record;
    uint32_t count;
    uint16_t posted, executed, reported;
    uint64_t waiting_since;

    enum ibv_qp_state state;
    uint32_t peer, access, send_psn, recv_psn;
    uint16_t peer_lid;
    uint8_t mtu, timeout, retries, rnr_retries;
};

// A scatter or gather list, whose keys have been checked.
struct pieces {
    struct context *context;
    int count;
    uint64_t length;
    struct piece {
        uint64_t address, length;
    } piece[MAX_SEGMENTS];
};

// main.c
extern LIST_HEAD(contexts, context) contexts;
uint64_t now(void);

// objects.c
void *new_object(struct context *, enum kind, size_t size, struct object *pd, uint64_t user_handle);
void *find_object(const struct context *, enum kind, uint32_t handle); // in any context, if that is NULL
void free_object(struct object *);
bool peek(const struct context *, uint64_t address, void *to, size_t length);
bool poke(const struct context *, uint64_t address, const void *from, size_t length);
bool read_record(const struct context *, uint64_t address, uint32_t *value);
bool add_piece(struct pieces *, const struct object *pd, uint32_t key, uint64_t address, uint64_t length, uint32_t access);
bool move_pieces(const struct pieces *, uint64_t offset, void *data, uint64_t length, bool store);

// commands.c
int run_command(struct context *, const void *message, int channel);
void destroy_object(struct object *);

// completions.c
int reopen_events(int fd);
void raise_event(struct object *, enum ibv_event_type);
uint32_t forget_events(int fd, size_t size, uint64_t user_handle);
void complete(struct cq *, struct mlx5_cqe64 *, const void *scattered, size_t length, bool solicited);
void complete_error(struct qp *, int kind, uint8_t opcode, uint16_t counter, uint8_t syndrome, uint8_t vendor);
bool poll_arm_bell(struct context *);

// doorbells.c
void attach_bell(struct qp *, uint32_t index);
void detach_bell(struct qp *);
void wake(struct qp *);
void rest(struct qp *);
bool run_rings(void);

// requester.c
bool execute_next(struct qp *);
void break_qp(struct qp *);

// responder.c
enum { SUCCESS = 0, NOT_READY = -1 }; // or else a syndrome
struct request {
    uint8_t opcode;
    bool solicited, drops_data;
    __be32 immediate;
    struct mlx5_wqe_raddr_seg remote;
    struct mlx5_wqe_atomic_seg atomic;
    struct pieces local;
    // The payload is here, and not in local, if it was inline or goes to a completion.
    bool in_data;
    char data[MAX_ENTRY];
};
int respond(struct qp *responder, struct request *);
bool flush_receives(struct qp *);

// control.c
struct fault {
    int opcode, syndrome, vendor;
};
extern bool paused;
bool take_fault(uint8_t opcode, struct fault *);
bool chooses_scatter(void);
void violation(const char *format, ...) __attribute__((format(printf, 1, 2)));
bool report_violations(void);
bool serve_control(int socket);
