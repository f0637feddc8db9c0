// The calls that queue copies and fills.
#include "fake.h"

// The manual gives no limit, but very long batches are reported to crash the driver.
#define MAX_BATCH 1024

static bool overlap(CUdeviceptr a, size_t a_size, CUdeviceptr b, size_t b_size) { return a < b + b_size && b < a + a_size; }

static bool is_pageable(CUdeviceptr address) { return address && !is_device_address(address) && !find_region(address); }

// A copy with pageable memory blocks, as it does with the driver.
static CUresult copy(CUstream stream, CUdeviceptr dst, CUdeviceptr src, size_t size)
{
	CUcontext context = stream->context;
	REQUIRE(is_pageable(dst) || is_accessible(context, dst, size), CUDA_ERROR_INVALID_VALUE);
	REQUIRE(is_pageable(src) || is_accessible(context, src, size), CUDA_ERROR_INVALID_VALUE);
	if (overlap(dst, size, src, size)) {
		report_misuse("a copy of %zu bytes from %#llx to %#llx overlaps itself", size, src, dst);
		return CUDA_ERROR_INVALID_VALUE;
	}
	bool pageable = is_pageable(dst) || is_pageable(src);
	enqueue(stream, (struct work){.type = COPY, .dst = dst, .src = src, .size = size, .pageable = pageable});
	return pageable ? await_stream(stream) : CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream)
{
	CONTEXT_CALL();
	TRY(find_own_stream(&stream, context));
	return size > 0 ? copy(stream, dst, src, size) : CUDA_SUCCESS;
}

static bool syncs_memops(CUcontext context, CUdeviceptr address)
{
	struct region *r = find_region(address);
	return context->flags & CU_CTX_SYNC_MEMOPS || (r && r->sync_memops);
}

// Despite its name, it returns before it has written, unless SYNC_MEMOPS is set.
CUresult cuMemcpyDtoD(CUdeviceptr dst, CUdeviceptr src, size_t size)
{
	CONTEXT_CALL();
	TRY(check_legacy_stream(context));
	TRY(copy(context->default_stream, dst, src, size));
	return syncs_memops(context, dst) ? await_stream(context->default_stream) : CUDA_SUCCESS;
}

#if DRIVER_VERSION >= 12080
static bool is_registered(CUdeviceptr address)
{
	struct region *r = find_region(address);
	return r && r->kind == REGISTERED;
}

// Returns what the manual forbids in the batch, or NULL.
static const char *find_batch_defect(const CUdeviceptr *dsts, const CUdeviceptr *srcs, const size_t *sizes, size_t count)
{
	REQUIRE(count <= MAX_BATCH, "is too long");
	for (size_t i = 0; i < count; i++) {
		REQUIRE(host_pointers_usable || !(is_registered(dsts[i]) || is_registered(srcs[i])), "has a host address that the device cannot use");
		for (size_t j = 0; j < count; j++) {
			REQUIRE(i == j || !overlap(dsts[i], sizes[i], dsts[j], sizes[j]), "writes a byte twice");
			REQUIRE(!overlap(dsts[i], sizes[i], srcs[j], sizes[j]), "writes a byte that it reads");
		}
	}
	return NULL;
}

#if DRIVER_VERSION >= 13000
CUresult cuMemcpyBatchAsync(CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes, size_t count,
	CUmemcpyAttributes *attributes, size_t *firsts, size_t sets, CUstream stream)
{
	size_t *failed = &(size_t){0};
#else
#undef cuMemcpyBatchAsync
CUresult cuMemcpyBatchAsync(CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes, size_t count,
	CUmemcpyAttributes *attributes, size_t *firsts, size_t sets, size_t *failed, CUstream stream)
{
#endif
	static const CUmemcpyAttributes in_order = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
	CONTEXT_CALL();
	*failed = SIZE_MAX;
	REQUIRE(stream && stream != CU_STREAM_LEGACY && count > 0, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(sets == 1 && firsts[0] == 0 && memcmp(attributes, &in_order, sizeof in_order) == 0, CUDA_ERROR_INVALID_VALUE);
	TRY(find_own_stream(&stream, context));
	const char *defect = find_batch_defect(dsts, srcs, sizes, count);
	if (defect) {
		report_misuse("a batch of %zu copies %s", count, defect);
		return CUDA_ERROR_INVALID_VALUE;
	}
	// A batch has no order, so it runs backwards. A bad copy leaves the later ones queued.
	while (count-- > 0) {
		*failed = count;
		REQUIRE(sizes[count] > 0, CUDA_ERROR_INVALID_VALUE);
		TRY(copy(stream, dsts[count], srcs[count], sizes[count]));
	}
	return CUDA_SUCCESS;
}
#endif

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char value, size_t size, CUstream stream)
{
	CONTEXT_CALL();
	TRY(find_own_stream(&stream, context));
	REQUIRE(is_accessible(context, dst, size), CUDA_ERROR_INVALID_VALUE);
	enqueue(stream, (struct work){.type = FILL, .dst = dst, .size = size, .value = value});
	return CUDA_SUCCESS;
}
