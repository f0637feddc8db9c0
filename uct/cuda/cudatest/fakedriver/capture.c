// Stream capture in global mode, which is what PyTorch uses. No graph is built.
#include "fake.h"

#define MAX_CAPTURES 8

static CUstream captures[MAX_CAPTURES];
static __thread CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUresult invalidate_capture(CUstream stream, CUresult result)
{
	if (stream->capture)
		stream->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
	return result;
}

CUresult check_capture(void)
{
	CUresult status = CUDA_SUCCESS;
	for (int i = 0; i < MAX_CAPTURES && thread_mode != CU_STREAM_CAPTURE_MODE_RELAXED; i++)
		if (captures[i])
			status = invalidate_capture(captures[i], CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
	return status;
}

static CUstream find_blocking_capture(CUcontext context)
{
	for (int i = 0; i < MAX_CAPTURES; i++)
		if (captures[i] && captures[i]->context == context && captures[i]->blocking)
			return captures[i];
	return NULL;
}

CUresult check_legacy_stream(CUcontext context)
{
	CUstream capturing = find_blocking_capture(context);
	return capturing ? invalidate_capture(capturing, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) : CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
	COUNT();
	// An injected failure still leaves relaxed mode, or the next test on this thread would inherit it.
	REQUIRE(!injected || *mode != CU_STREAM_CAPTURE_MODE_RELAXED, injected);
	CUstreamCaptureMode previous = thread_mode;
	thread_mode = *mode;
	*mode = previous;
	return injected;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
	CONTEXT_CALL();
	if (!stream || stream == CU_STREAM_LEGACY)
		REQUIRE(!find_blocking_capture(context), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
	TRY(find_stream(&stream, context));
	*status = stream->capture;
	return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
	CONTEXT_CALL();
	TRY(find_own_stream(&stream, context));
	REQUIRE(mode == CU_STREAM_CAPTURE_MODE_GLOBAL && stream != context->default_stream && !stream->capture, CUDA_ERROR_INVALID_VALUE);
	for (int i = 0; i < MAX_CAPTURES; i++) {
		if (!captures[i]) {
			captures[i] = stream;
			stream->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
			return CUDA_SUCCESS;
		}
	}
	return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
	CONTEXT_CALL();
	for (int i = 0; i < MAX_CAPTURES; i++) {
		if (stream && captures[i] == stream) {
			bool valid = stream->capture == CU_STREAM_CAPTURE_STATUS_ACTIVE;
			captures[i] = NULL;
			stream->capture = CU_STREAM_CAPTURE_STATUS_NONE;
			*graph = valid ? (CUgraph)stream : NULL;
			return valid ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
		}
	}
	return CUDA_ERROR_ILLEGAL_STATE;
}

CUresult cuGraphDestroy(CUgraph graph)
{
	CALL();
	return graph ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
