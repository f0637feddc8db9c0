// Streams, events, and the thread that simulates the GPU.
//
// Work runs late, in order within a stream and in no order between streams. A copy looks its
// addresses up only when it runs, so memory that was freed or unmapped meanwhile faults the context.
#include "fake.h"

#include <signal.h>
#include <time.h>

#define MAX_STREAMS 4096
#define MAX_EVENTS 65536
#define STEP_BYTES (256ul << 10) // moved in one hold of the mutex
#define SPIN_POLL_NS 200000
#define NEVER INT64_MAX

struct CUevent_st {
	CUcontext context; // NULL when free
	unsigned flags;
	struct point point;
	int64_t timestamp; // of a timing event; zero until the stream reaches it
	CUstream captured_in; // if it was last recorded during a capture
};

static struct CUstream_st streams[MAX_STREAMS];
static struct CUevent_st events[MAX_EVENTS];
static int streams_used;
static int holds;
static long max_delay;
static bool timing_enabled;
static pthread_cond_t work_added = PTHREAD_COND_INITIALIZER, work_finished = PTHREAD_COND_INITIALIZER;

static int64_t get_time(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000000000 + t.tv_nsec;
}

static unsigned next_random(void)
{
	static unsigned seed = 1;
	return rand_r(&seed);
}

static bool is_reached(struct point point) { return !point.stream || point.stream->finished >= point.count; }

static struct point get_end(CUstream stream) { return (struct point){stream, stream->queued}; }

static CUresult await_point(CUcontext context, struct point point)
{
	while (!is_reached(point))
		pthread_cond_wait(&work_finished, &mutex);
	return context->fault;
}

CUresult await_stream(CUstream stream) { return await_point(stream->context, get_end(stream)); }

CUresult await_kernels(CUcontext context)
{
	for (int i = 0; i < streams_used; i++)
		if (streams[i].context == context)
			await_point(context, (struct point){&streams[i], streams[i].last_kernel});
	return context->fault;
}

// Returns the fake driver's view of the last *size bytes before end, fewer at a region's start.
static char *get_view(const struct work *work, CUdeviceptr end, size_t *size)
{
	struct region *r = find_region(end - 1);
	if (!r)
		return work->pageable && !is_device_address(end - 1) ? (char *)end : NULL;
	if (*size > end - r->base)
		*size = end - r->base;
	return r->view + (end - r->start);
}

static bool copy_step(struct work *work)
{
	// A short copy goes in two steps too, so that there is a moment when it is half done.
	size_t size = work->size > STEP_BYTES ? STEP_BYTES : work->size > 64 ? work->size - 32 : work->size;
	char *dst = get_view(work, work->dst + work->size, &size);
	char *src = work->type == COPY ? get_view(work, work->src + work->size, &size) : dst;
	REQUIRE(dst && src, false);
	if (work->type == COPY)
		memmove(dst - size, src - size, size);
	else
		memset(dst - size, work->value, size);
	work->size -= size;
	return true;
}

// Polls the kernel's flag, and sets its size to zero when it ends.
static bool spin_once(struct work *work)
{
	size_t size = sizeof(uint32_t);
	char *end = get_view(work, work->src + size, &size);
	REQUIRE(end, false);
	work->started = work->started ?: get_time();
	work->due = get_time() + SPIN_POLL_NS;
	if (*(volatile uint32_t *)(end - size) || get_time() - work->started >= (int64_t)work->value)
		work->size = 0;
	return true;
}

static void finish_first(CUstream stream)
{
	struct work *work = stream->first;
	stream->first = work->next;
	stream->finished++;
	free(work);
	pthread_cond_broadcast(&work_finished);
}

// Returns when the stream can next take a step. A faulted context drops its work.
static int64_t get_due_time(CUstream stream)
{
	struct work *work = stream->first;
	if (work && stream->context->fault)
		return 0;
	if (work && work->type == WAIT)
		return is_reached(work->awaited) ? 0 : NEVER;
	return !work || (holds && !work->bypass) ? NEVER : work->due;
}

static void run_step(CUstream stream)
{
	struct work *work = stream->first;
	if (!stream->context->fault && work->size > 0 && !(work->type == SPIN ? spin_once(work) : copy_step(work))) {
		report_misuse("memory at %#llx or %#llx went away under a queued copy", work->dst, work->src);
		stream->context->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
	}
	if (work->type == TIMESTAMP)
		work->event->timestamp = get_time();
	if (stream->context->fault || work->size == 0)
		finish_first(stream);
}

static void *run_engine(void *unused)
{
	for (;;) {
		LOCK();
		CUstream next = NULL;
		for (int i = 0; i < streams_used; i++)
			if (get_due_time(&streams[i]) < (next ? get_due_time(next) : NEVER))
				next = &streams[i];
		if (!next)
			pthread_cond_wait(&work_added, &mutex);
		else if (get_due_time(next) <= get_time())
			run_step(next);
		else
			pthread_cond_clockwait(&work_added, &mutex, CLOCK_MONOTONIC,
				&(struct timespec){get_due_time(next) / 1000000000, get_due_time(next) % 1000000000});
	}
	return NULL;
}

void start_engine(void)
{
	max_delay = get_setting("CUDA_FAKE_DELAY_US", 200) * 1000;
	timing_enabled = get_setting("CUDA_FAKE_TIMING", 0);
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	pthread_t thread;
	if (pthread_create(&thread, NULL, run_engine, NULL))
		abort();
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

// What a capture takes never runs.
void enqueue(CUstream stream, struct work work)
{
	if (stream->capture)
		return;
	work.bypass = bypass == BYPASS_EVERYTHING;
	work.due = get_time() + (work.bypass ? 0 : max_delay / 4 + next_random() % (max_delay * 3 / 4 + 1));
	struct work *copy = malloc(sizeof *copy);
	*copy = work;
	*(stream->first ? &stream->last->next : &stream->first) = copy;
	stream->last = copy;
	stream->queued++;
	if (work.type == SPIN)
		stream->last_kernel = stream->queued;
	pthread_cond_signal(&work_added);
}

// Stops or restarts the engine. Holds nest.
void fake_hold(bool on)
{
	LOCK();
	holds += on ? 1 : -1;
	pthread_cond_signal(&work_added);
}

// Faults a device's context as a bad kernel would, or with CUDA_SUCCESS clears the fault.
void fake_fault(int ordinal, CUresult fault)
{
	LOCK();
	if (contexts[ordinal].fault)
		drain_context(&contexts[ordinal]);
	contexts[ordinal].fault = fault;
	pthread_cond_signal(&work_added);
}

CUstream new_stream(CUcontext context)
{
	for (int i = 0; i < MAX_STREAMS; i++) {
		if (!streams[i].open && !streams[i].first) {
			streams[i].open = true;
			streams[i].blocking = false;
			streams[i].context = context;
			streams_used += i == streams_used;
			return &streams[i];
		}
	}
	return NULL;
}

CUresult drain_context(CUcontext context)
{
	for (int i = 0; i < streams_used; i++)
		if (streams[i].context == context)
			await_point(context, get_end(&streams[i]));
	return context->fault;
}

void free_context_streams(CUcontext context)
{
	for (CUstream stream = streams; stream < streams + streams_used; stream++) {
		if (stream->context != context)
			continue;
		while (stream->first)
			finish_first(stream);
		live[LIVE_STREAMS] -= stream->open && stream != context->default_stream;
		stream->open = false;
	}
	for (CUevent event = events; event < events + MAX_EVENTS; event++) {
		if (event->context == context) {
			event->context = NULL;
			live[LIVE_EVENTS]--;
		}
	}
	pthread_cond_signal(&work_added);
}

CUresult find_stream(CUstream *stream, CUcontext context)
{
	if (!*stream || *stream == CU_STREAM_LEGACY)
		TRY(check_legacy_stream(context));
	if (!*stream || *stream == CU_STREAM_LEGACY || *stream == CU_STREAM_PER_THREAD)
		*stream = context->default_stream;
	if (*stream >= streams && *stream < streams + MAX_STREAMS && (*stream)->open)
		return (*stream)->context->fault;
	report_misuse("the stream %p does not exist", (void *)*stream);
	return CUDA_ERROR_INVALID_HANDLE;
}

CUresult find_own_stream(CUstream *stream, CUcontext context)
{
	TRY(find_stream(stream, context));
	return (*stream)->context == context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

static CUresult check_event(CUevent event)
{
	if (event >= events && event < events + MAX_EVENTS && event->context)
		return event->context->fault;
	report_misuse("the event %p does not exist", (void *)event);
	return CUDA_ERROR_INVALID_HANDLE;
}

// Starts a query of the event, or a wait for it.
static CUresult check_event_status(CUevent event)
{
	TRY(check_event(event));
	REQUIRE(!event->captured_in, invalidate_capture(event->captured_in, CUDA_ERROR_CAPTURED_EVENT));
	return check_capture();
}

// Starts a query of the stream, or a wait for it.
static CUresult check_stream_status(CUstream *stream, CUcontext context)
{
	TRY(find_stream(stream, context));
	REQUIRE(!(*stream)->capture, invalidate_capture(*stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
	return check_capture();
}

// A blocking stream differs only in a capture: its work is not ordered against the legacy stream's.
CUresult cuStreamCreate(CUstream *stream, unsigned int flags)
{
	CONTEXT_CALL();
	static bool descriptor_opened;
	REQUIRE(flags == CU_STREAM_NON_BLOCKING || bypass, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(*stream = new_stream(context), CUDA_ERROR_OUT_OF_MEMORY);
	(*stream)->blocking = flags != CU_STREAM_NON_BLOCKING;
	if (!bypass)
		open_descriptor_once(&descriptor_opened);
	live[LIVE_STREAMS]++;
	return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream)
{
	CONTEXT_CALL();
	TRY(find_stream(&stream, context));
	REQUIRE(stream != context->default_stream, CUDA_ERROR_INVALID_HANDLE);
	stream->open = false;
	live[LIVE_STREAMS]--;
	return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
	CONTEXT_CALL();
	TRY(check_stream_status(&stream, context));
	return await_stream(stream);
}

CUresult cuStreamQuery(CUstream stream)
{
	CONTEXT_CALL();
	TRY(check_stream_status(&stream, context));
	return is_reached(get_end(stream)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned int flags)
{
	CONTEXT_CALL();
	TRY(find_stream(&stream, context));
	TRY(check_event(event));
	REQUIRE(flags == 0 && !event->captured_in, CUDA_ERROR_INVALID_VALUE);
	enqueue(stream, (struct work){.type = WAIT, .awaited = event->point});
	return CUDA_SUCCESS;
}

void fake_set_timing(bool enabled)
{
	LOCK();
	timing_enabled = enabled;
}

static bool is_timing_enabled(void)
{
	LOCK();
	return timing_enabled;
}

// The fake driver's timings are arbitrary, and costs measured from them would change the protocols that a
// test covers. So it refuses timing events, without counting the call, unless they have been enabled.
CUresult cuEventCreate(CUevent *created, unsigned int flags)
{
	REQUIRE(flags & CU_EVENT_DISABLE_TIMING || is_timing_enabled(), CUDA_ERROR_NOT_SUPPORTED);
	CONTEXT_CALL();
	REQUIRE((flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) == 0, CUDA_ERROR_INVALID_VALUE);
	for (CUevent event = events; event < events + MAX_EVENTS; event++) {
		if (!event->context) {
			*event = (struct CUevent_st){.context = context, .flags = flags};
			*created = event;
			live[LIVE_EVENTS]++;
			return CUDA_SUCCESS;
		}
	}
	return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuEventDestroy(CUevent event)
{
	CONTEXT_CALL();
	TRY(check_event(event));
	event->context = NULL;
	live[LIVE_EVENTS]--;
	return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
	CONTEXT_CALL();
	TRY(find_stream(&stream, context));
	TRY(check_event(event));
	REQUIRE(event->context == stream->context, CUDA_ERROR_INVALID_HANDLE);
	if (!(event->flags & CU_EVENT_DISABLE_TIMING)) {
		event->timestamp = 0;
		enqueue(stream, (struct work){.type = TIMESTAMP, .event = event});
	}
	event->point = get_end(stream);
	event->captured_in = stream->capture ? stream : NULL;
	statistics[BLOCKING_EVENT_RECORDS] += event->flags & CU_EVENT_BLOCKING_SYNC && !bypass;
	return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
	CALL();
	TRY(check_event_status(event));
	statistics[BLOCKING_EVENT_QUERIES] += event->flags & CU_EVENT_BLOCKING_SYNC && !bypass;
	return is_reached(event->point) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

// Drivers before CUDA 12.8 have only this first version.
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
	CONTEXT_CALL();
	TRY(check_event_status(start));
	TRY(check_event_status(end));
	REQUIRE(!((start->flags | end->flags) & CU_EVENT_DISABLE_TIMING), CUDA_ERROR_INVALID_HANDLE);
	REQUIRE(start->timestamp && end->timestamp, CUDA_ERROR_NOT_READY);
	*milliseconds = (end->timestamp - start->timestamp) / 1e6;
	return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event)
{
	CALL();
	static bool descriptor_opened;
	TRY(check_event_status(event));
	if (event->flags & CU_EVENT_BLOCKING_SYNC)
		open_descriptor_once(&descriptor_opened);
	else
		statistics[SPINNING_WAITS] += !bypass;
	return await_point(event->context, event->point);
}
