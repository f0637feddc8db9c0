// A fake libcuda and libgdrapi, for tests. Wherever the driver's manual leaves
// room, it does what is least convenient for the caller.
//
// One mutex guards everything. Device memory is a memfd that only the fake driver maps;
// the address that the caller gets lies in a range with no access.
#pragma once

#define _GNU_SOURCE
#include <cuda.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define INTERNAL __attribute__((visibility("hidden")))

#define MIB (1ul << 20)
#define MAX_GPUS 4
#define GPU_MEMORY ((size_t)get_setting("CUDA_FAKE_MEMORY_MIB", 2048) * MIB)
#define GPU_PAGE (64ul << 10)
#define GRANULARITY (2 * MIB)
#define ROUND_UP(n, unit) (((n) + (unit) - 1) / (unit) * (unit))

// The variants without the newest calls are built with a lower version.
#ifndef DRIVER_VERSION
#define DRIVER_VERSION CUDA_VERSION
#endif

// control.c

// Each entry point has one of these, all in one section.
struct entry {
	const char *name;
	long calls;
	long skip, failures; // after skip more calls, this many fail; negative is all
	long code;
} __attribute__((aligned(64)));

// What a test can leak.
enum resource {
	LIVE_CONTEXT_REFERENCES, LIVE_STREAMS, LIVE_EVENTS, LIVE_ALLOCATIONS, LIVE_PINNED, LIVE_PINNED_BYTES,
	LIVE_IPC_MAPPINGS, LIVE_POOLS, LIVE_PHYSICAL, LIVE_RESERVATIONS, LIVE_VIRTUAL_MAPPINGS, LIVE_GDR_HANDLES,
	LIVE_GDR_PINS, LIVE_MODULES, RESOURCES,
};

// Uses of the driver that are correct but slow.
enum statistic { BLOCKING_EVENT_RECORDS, BLOCKING_EVENT_QUERIES, SPINNING_WAITS, STATISTICS };

INTERNAL extern pthread_mutex_t mutex;
INTERNAL extern long live[RESOURCES], statistics[STATISTICS];
INTERNAL extern __thread enum bypass { BYPASS_NOTHING, BYPASS_FAILURES, BYPASS_EVERYTHING } bypass;
INTERNAL int count_call(struct entry *entry);
INTERNAL void unlock(const int *unused);
INTERNAL void report_misuse(const char *format, ...) __attribute__((format(printf, 1, 2)));
INTERNAL long get_setting(const char *name, long fallback);
INTERNAL void open_descriptor_once(bool *opened);

// LOCK holds the mutex to the end of the block.
#define LOCK() __attribute__((cleanup(unlock))) const int locked = pthread_mutex_lock(&mutex)

// COUNT locks, counts the call and declares injected: the failure to return, or 0.
#define COUNT() \
	static struct entry entry __attribute__((section("entries"), used)) = {.name = __func__}; \
	LOCK(); \
	const int injected = count_call(&entry)

#define REQUIRE(condition, failure) do { if (!(condition)) return failure; } while (0)
#define TRY(call) do { CUresult result = (call); if (result) return result; } while (0)

// CALL starts a driver function, and CONTEXT_CALL one that needs a context, which it declares.
#define CALL() COUNT(); TRY(injected); REQUIRE(gpus > 0, CUDA_ERROR_NOT_INITIALIZED)
#define CONTEXT_CALL() CALL(); CUcontext context; TRY(current_context(&context))

// device.c

struct CUctx_st {
	int ordinal;
	int gpu; // the same in every process, whatever CUDA_VISIBLE_DEVICES says
	int references;
	unsigned flags;
	size_t used;
	CUresult fault; // once set, every call in the context returns it
	CUstream default_stream;
};

INTERNAL extern int gpus;
INTERNAL extern struct CUctx_st contexts[MAX_GPUS];
INTERNAL CUresult current_context(CUcontext *context);
INTERNAL bool can_reach(int gpu, int other);
INTERNAL extern bool host_pointers_usable;

// memory.c

enum kind { DEVICE, POOLED, IMPORTED, POOL_IMPORTED, MANAGED, PINNED, REGISTERED, RESERVED, VIRTUAL };

struct region {
	struct region *next;
	enum kind kind;
	CUdeviceptr base; // what the caller was given
	size_t size;
	CUdeviceptr start; // the whole pages around that
	size_t span;
	char *view; // where the fake driver reaches start
	int fd;     // or -1
	uint64_t id;
	CUcontext context;
	CUmemoryPool pool; // NULL for a default pool
	bool sync_memops;
	bool in_block; // a small allocation: start, span and the file are those of a block that others share
	union {
		struct { int opens; uint64_t process, id; CUdeviceptr start; } imported;
		struct { struct physical *physical; unsigned readers; } virtual; // a bit for each ordinal
	};
};

INTERNAL extern struct region *regions;
INTERNAL struct region *add_region(enum kind kind, CUcontext context, CUdeviceptr start, size_t span);
INTERNAL struct region *add_device_region(enum kind kind, CUcontext context, size_t span, size_t alignment);
INTERNAL CUresult allocate_device(enum kind kind, CUcontext context, CUdeviceptr *address, size_t size);
INTERNAL void remove_region(struct region *region);
INTERNAL bool attach(struct region *region, int fd);
INTERNAL int new_device_file(CUcontext context, size_t size);
INTERNAL struct region *find_region(CUdeviceptr address);
INTERNAL struct region *find_reservation(CUdeviceptr address);
INTERNAL bool is_device_address(CUdeviceptr address);
INTERNAL bool is_accessible(CUcontext context, CUdeviceptr address, size_t size);
INTERNAL void free_context_memory(CUcontext context);

// share.c

// Names a memfd to another process, which opens it through /proc.
struct file_reference {
	uint64_t inode;
	int32_t pid, fd;
};

INTERNAL struct file_reference reference_file(int fd);
INTERNAL CUresult map_referenced_file(struct region **mapped, struct file_reference file, enum kind kind, CUcontext context, size_t span);
INTERNAL CUresult export_file(void *out, int fd);
INTERNAL CUresult find_file_owner(CUcontext *owner, int fd, const char *name_format);
INTERNAL bool is_gpu(CUmemLocation location);
INTERNAL bool is_exportable(const struct physical *physical);

// pool.c

INTERNAL bool can_access_pool(CUmemoryPool pool, CUcontext context);

// stream.c

// A position in a stream. A slot's counts go on rising when it is reused, so a point is never stale.
struct point {
	CUstream stream;
	uint64_t count;
};

struct work {
	struct work *next;
	enum { COPY, FILL, SPIN, WAIT, TIMESTAMP } type;
	CUdeviceptr dst, src; // SPIN runs until the word at src is not zero
	size_t size;          // what is left: the end is written first
	uint64_t value;       // the byte of a FILL, or the timeout of a SPIN in nanoseconds
	struct point awaited; // by a WAIT
	CUevent event;        // of a TIMESTAMP
	int64_t due, started;
	bool bypass, pageable;
};

struct CUstream_st {
	CUcontext context;
	bool open, blocking;
	CUstreamCaptureStatus capture;
	uint64_t queued, finished;
	uint64_t last_kernel; // the value of queued after the latest SPIN
	struct work *first, *last;
};

INTERNAL void start_engine(void);
INTERNAL CUresult find_stream(CUstream *stream, CUcontext context);
INTERNAL CUresult find_own_stream(CUstream *stream, CUcontext context);
INTERNAL void enqueue(CUstream stream, struct work work);
INTERNAL CUresult await_stream(CUstream stream);
// Waits for the context's kernels. It unlocks the mutex meanwhile, so look regions up afterwards.
INTERNAL CUresult await_kernels(CUcontext context);
INTERNAL CUstream new_stream(CUcontext context);
INTERNAL CUresult drain_context(CUcontext context);
INTERNAL void free_context_streams(CUcontext context);

// capture.c

// Starts a call that a global capture forbids. Unless the thread is in relaxed mode, it invalidates every capture.
INTERNAL CUresult check_capture(void);
// Starts a use of the legacy stream, which invalidates the capture of a blocking stream.
INTERNAL CUresult check_legacy_stream(CUcontext context);
INTERNAL CUresult invalidate_capture(CUstream stream, CUresult result);

// kernel.c

INTERNAL void free_context_modules(CUcontext context);
