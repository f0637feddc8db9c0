// Stream-ordered pools that cross processes. Each allocation has its own memfd, and
// the pool is an empty one that only identifies it.
#include "fake.h"

#include <fcntl.h>

#define MAX_POOLS 64

struct CUmemPoolHandle_st {
	CUcontext context; // NULL when free
	int fd;
	bool exported, imported;
	unsigned readers; // a bit for each ordinal
};

// A destroyed pool's handle is the next one handed out.
static struct CUmemPoolHandle_st pools[MAX_POOLS];

struct pointer_data {
	uint64_t pool_inode;
	struct file_reference file;
	uint64_t id;
	uint32_t span, size, offset;
};

_Static_assert(sizeof(struct pointer_data) <= sizeof(CUmemPoolPtrExportData), "export data is 64 bytes");

// Takes over pool.fd.
static CUresult add_pool(CUmemoryPool *added, struct CUmemPoolHandle_st pool)
{
	REQUIRE(pool.fd >= 0, CUDA_ERROR_OUT_OF_MEMORY);
	for (CUmemoryPool p = pools; p < pools + MAX_POOLS; p++) {
		if (!p->context) {
			*p = pool;
			*added = p;
			live[LIVE_POOLS]++;
			return CUDA_SUCCESS;
		}
	}
	close(pool.fd);
	return CUDA_ERROR_OUT_OF_MEMORY;
}

static bool is_created(CUmemoryPool pool) { return pool >= pools && pool < pools + MAX_POOLS && pool->context; }

static CUresult check_pool(CUmemoryPool pool)
{
	if (is_created(pool))
		return CUDA_SUCCESS;
	report_misuse("the pool %p is a default pool, or has been destroyed", (void *)pool);
	return CUDA_ERROR_INVALID_VALUE;
}

bool can_access_pool(CUmemoryPool pool, CUcontext context) { return pool->readers >> context->ordinal & 1; }

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
	CALL();
	CUmemPoolProps expected = {
		.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, .location = properties->location,
	};
	REQUIRE(is_gpu(properties->location) && memcmp(properties, &expected, sizeof expected) == 0, CUDA_ERROR_INVALID_VALUE);
	CUcontext context = &contexts[properties->location.id];
	char name[32];
	snprintf(name, sizeof name, "fake-pool-%d", context->gpu);
	return add_pool(pool, (struct CUmemPoolHandle_st){.context = context, .fd = memfd_create(name, MFD_CLOEXEC), .readers = 1u << context->ordinal});
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
	CALL();
	TRY(check_capture());
	TRY(check_pool(pool));
	TRY(await_kernels(pool->context));
	for (struct region *r = regions; r; r = r->next) {
		if (r->pool == pool) {
			report_misuse("the pool %p is destroyed before its allocation at %#llx", (void *)pool, r->base);
			return CUDA_ERROR_INVALID_VALUE;
		}
	}
	close(pool->fd);
	pool->context = NULL;
	live[LIVE_POOLS]--;
	return CUDA_SUCCESS;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream)
{
	CONTEXT_CALL();
	TRY(check_pool(pool));
	REQUIRE(!pool->imported, CUDA_ERROR_NOT_PERMITTED);
	TRY(allocate_device(POOLED, pool->context, address, size));
	find_region(*address)->pool = pool;
	return CUDA_SUCCESS;
}

CUresult cuMemPoolExportToShareableHandle(void *out, CUmemoryPool pool, CUmemAllocationHandleType type, unsigned long long flags)
{
	CALL();
	TRY(check_pool(pool));
	REQUIRE(!pool->imported && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && flags == 0, CUDA_ERROR_INVALID_VALUE);
	pool->exported = true;
	return export_file(out, pool->fd);
}

CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool *pool, void *descriptor, CUmemAllocationHandleType type, unsigned long long flags)
{
	CALL();
	TRY(check_capture());
	int fd = (intptr_t)descriptor;
	CUcontext context;
	REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && flags == 0, CUDA_ERROR_INVALID_VALUE);
	TRY(find_file_owner(&context, fd, "/memfd:fake-pool-%d"));
	return add_pool(pool, (struct CUmemPoolHandle_st){.context = context, .fd = fcntl(fd, F_DUPFD_CLOEXEC, 0), .imported = true});
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *access, size_t count)
{
	CALL();
	TRY(check_capture());
	TRY(check_pool(pool));
	REQUIRE(count == 1 && is_gpu(access->location) && access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(can_reach(contexts[access->location.id].gpu, pool->context->gpu), CUDA_ERROR_INVALID_DEVICE);
	pool->readers |= 1u << access->location.id;
	return CUDA_SUCCESS;
}

CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData *out, CUdeviceptr address)
{
	CALL();
	struct region *r = find_region(address);
	REQUIRE(r && r->base == address && r->pool && r->pool->exported, CUDA_ERROR_INVALID_VALUE);
	struct pointer_data data = {
		.pool_inode = reference_file(r->pool->fd).inode, .file = reference_file(r->fd), .id = r->id,
		.span = r->span, .size = r->size, .offset = r->base - r->start,
	};
	memset(out, 0, sizeof *out);
	memcpy(out, &data, sizeof data);
	return CUDA_SUCCESS;
}

// A repeated import returns the same address and is not counted, so the first free unmaps it.
CUresult cuMemPoolImportPointer(CUdeviceptr *address, CUmemoryPool pool, CUmemPoolPtrExportData *in)
{
	CALL();
	TRY(check_capture());
	TRY(check_pool(pool));
	struct pointer_data data;
	memcpy(&data, in, sizeof data);
	REQUIRE(pool->imported && data.pool_inode == reference_file(pool->fd).inode, CUDA_ERROR_INVALID_VALUE);
	struct region *r = regions;
	while (r && !(r->pool == pool && r->imported.id == data.id))
		r = r->next;
	if (!r) {
		TRY(map_referenced_file(&r, data.file, POOL_IMPORTED, pool->context, data.span));
		r->pool = pool;
		r->imported.id = data.id;
		r->size = data.size;
		r->base += data.offset;
	}
	*address = r->base;
	return CUDA_SUCCESS;
}
