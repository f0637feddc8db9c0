// Devices, their primary contexts, and each thread's stack of contexts.
#include "fake.h"

#define MAX_DEPTH 32

int gpus;
bool host_pointers_usable = true;
struct CUctx_st contexts[MAX_GPUS];

static __thread CUcontext stack[MAX_DEPTH];
static __thread int depth;

#define VALID_DEVICE(device) REQUIRE((device) >= 0 && (device) < gpus, CUDA_ERROR_INVALID_DEVICE)

CUresult current_context(CUcontext *context)
{
	REQUIRE(depth > 0, CUDA_ERROR_INVALID_CONTEXT);
	*context = stack[depth - 1];
	REQUIRE((*context)->references > 0, CUDA_ERROR_CONTEXT_IS_DESTROYED);
	return (*context)->fault;
}

bool can_reach(int gpu, int other) { return gpu == other || get_setting("CUDA_FAKE_PEER", 1); }

// As with the driver, the list ends at its first invalid item.
static void find_gpus(void)
{
	long installed = get_setting("CUDA_FAKE_GPUS", 2);
	const char *list = getenv("CUDA_VISIBLE_DEVICES") ?: "0,1,2,3";
	int gpu, length;
	while (gpus < MAX_GPUS && sscanf(list, "%d%n", &gpu, &length) == 1 && gpu >= 0 && gpu < installed) {
		contexts[gpus] = (struct CUctx_st){.ordinal = gpus, .gpu = gpu};
		gpus++;
		list += length + (list[length] == ',');
	}
}

CUresult cuInit(unsigned int flags)
{
	COUNT();
	TRY(injected);
	REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE);
	if (gpus == 0) {
		find_gpus();
		REQUIRE(gpus > 0, CUDA_ERROR_NO_DEVICE);
		start_engine();
	}
	return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
	COUNT();
	TRY(injected);
	*version = DRIVER_VERSION;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
	CALL();
	*count = gpus;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
	CALL();
	VALID_DEVICE(ordinal);
	*device = ordinal;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device)
{
	CALL();
	VALID_DEVICE(device);
	snprintf(name, length, "Fake GPU");
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device)
{
	CALL();
	VALID_DEVICE(device);
	memset(uuid->bytes, 0xa0 + contexts[device].gpu, sizeof uuid->bytes);
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *id, int length, CUdevice device)
{
	CALL();
	VALID_DEVICE(device);
	snprintf(id, length, "0000:%02X:00.0", 0xe0 + contexts[device].gpu);
	return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device)
{
	CALL();
	VALID_DEVICE(device);
	*bytes = GPU_MEMORY;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
	CALL();
	VALID_DEVICE(device);
	switch (attribute) {
	case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
	case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
	case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
	case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
	case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
		*value = 1;
		return CUDA_SUCCESS;
	case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
		*value = host_pointers_usable;
		return CUDA_SUCCESS;
	default:
		return CUDA_ERROR_INVALID_VALUE;
	}
}

void fake_set_host_pointers_usable(bool usable)
{
	LOCK();
	host_pointers_usable = usable;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *retained, CUdevice device)
{
	CALL();
	VALID_DEVICE(device);
	TRY(check_capture());
	CUcontext context = *retained = &contexts[device];
	if (context->references++ == 0)
		context->default_stream = new_stream(context);
	live[LIVE_CONTEXT_REFERENCES]++;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
	CALL();
	VALID_DEVICE(device);
	TRY(check_capture());
	CUcontext context = &contexts[device];
	if (context->references == 0) {
		report_misuse("the context of device %d is released more often than retained", device);
		return CUDA_ERROR_INVALID_CONTEXT;
	}
	live[LIVE_CONTEXT_REFERENCES]--;
	if (--context->references == 0) {
		free_context_streams(context);
		free_context_memory(context);
		free_context_modules(context);
		context->flags = 0;
		context->fault = CUDA_SUCCESS;
	}
	return CUDA_SUCCESS;
}

CUresult cuCtxGetFlags(unsigned int *flags)
{
	CONTEXT_CALL();
	*flags = context->flags;
	return CUDA_SUCCESS;
}

// It replaces every flag, and does not wait for the synchronous copies that are still queued.
CUresult cuCtxSetFlags(unsigned int flags)
{
	CONTEXT_CALL();
	REQUIRE((flags & ~CU_CTX_FLAGS_MASK) == 0, CUDA_ERROR_INVALID_VALUE);
	context->flags = flags;
	return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
	CALL();
	REQUIRE(context >= contexts && context < contexts + gpus, CUDA_ERROR_INVALID_CONTEXT);
	if (depth == MAX_DEPTH) {
		report_misuse("a thread pushes contexts and does not pop them");
		return CUDA_ERROR_INVALID_VALUE;
	}
	stack[depth++] = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *popped)
{
	COUNT();
	if (depth == 0) {
		report_misuse("a thread pops a context that it did not push");
		return CUDA_ERROR_INVALID_CONTEXT;
	}
	// An injected failure pops too, or the next test on this thread would inherit the context.
	*popped = stack[--depth];
	return injected;
}

#define RESULT(code, description) {code, #code, description}

static const struct { CUresult code; const char *name, *description; } results[] = {
	RESULT(CUDA_ERROR_INVALID_VALUE, "bad value"),
	RESULT(CUDA_ERROR_OUT_OF_MEMORY, "no memory left"),
	RESULT(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded"),
	RESULT(CUDA_ERROR_DEINITIALIZED, "the driver is gone"),
	RESULT(CUDA_ERROR_STUB_LIBRARY, "only a stub"),
	RESULT(CUDA_ERROR_NO_DEVICE, "no GPU found"),
	RESULT(CUDA_ERROR_INVALID_DEVICE, "no such GPU"),
	RESULT(CUDA_ERROR_INVALID_CONTEXT, "wrong context, or none"),
	RESULT(CUDA_ERROR_MAP_FAILED, "cannot map"),
	RESULT(CUDA_ERROR_ALREADY_MAPPED, "mapped already"),
	RESULT(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "the GPUs cannot reach each other"),
	RESULT(CUDA_ERROR_OPERATING_SYSTEM, "a system call failed"),
	RESULT(CUDA_ERROR_INVALID_HANDLE, "bad handle"),
	RESULT(CUDA_ERROR_NOT_FOUND, "not found"),
	RESULT(CUDA_ERROR_NOT_READY, "not complete"),
	RESULT(CUDA_ERROR_ILLEGAL_ADDRESS, "the GPU faulted"),
	RESULT(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context is gone"),
	RESULT(CUDA_ERROR_TOO_MANY_PEERS, "too many peers"),
	RESULT(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "registered already"),
	RESULT(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "never registered"),
	RESULT(CUDA_ERROR_NOT_PERMITTED, "not permitted"),
	RESULT(CUDA_ERROR_NOT_SUPPORTED, "not supported"),
	RESULT(CUDA_ERROR_INVALID_PTX, "the PTX does not compile"),
	RESULT(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not permitted during a capture"),
	RESULT(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture was invalidated"),
	RESULT(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capturing stream"),
	RESULT(CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capturing stream"),
	RESULT(CUDA_ERROR_SYSTEM_NOT_READY, "the fabric is not up"),
	RESULT(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "library and module differ"),
};

static CUresult describe(CUresult code, const char **text, bool name)
{
	*text = NULL;
	for (size_t i = 0; i < sizeof results / sizeof *results; i++)
		if (results[i].code == code)
			*text = name ? results[i].name : results[i].description;
	return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult code, const char **text) { return describe(code, text, true); }

CUresult cuGetErrorString(CUresult code, const char **text) { return describe(code, text, false); }
