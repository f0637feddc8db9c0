// The address space: allocation, and what a pointer points to.
#include "fake.h"

#include <fcntl.h>

#define ARENA_SIZE (65536 * MIB)
#define POISONED_BYTES MIB
#define BLOCK_SIZE (2 * MIB) // shared by allocations of less than 1 MiB
#define BLOCK_ALIGNMENT 512

struct region *regions;

static CUdeviceptr arena; // every device address lies here
static uint64_t last_id;

static const enum resource resources[] = {
	[DEVICE] = LIVE_ALLOCATIONS, [POOLED] = LIVE_ALLOCATIONS, [MANAGED] = LIVE_ALLOCATIONS,
	[IMPORTED] = LIVE_IPC_MAPPINGS, [POOL_IMPORTED] = LIVE_IPC_MAPPINGS, [PINNED] = LIVE_PINNED, [REGISTERED] = LIVE_PINNED,
	[RESERVED] = LIVE_RESERVATIONS, [VIRTUAL] = LIVE_VIRTUAL_MAPPINGS,
};

static bool is_on_host(const struct region *r) { return r->kind == PINNED || r->kind == REGISTERED; }

static void update_counts(const struct region *r, long sign)
{
	live[resources[r->kind]] += sign;
	if (is_on_host(r))
		live[LIVE_PINNED_BYTES] += sign * r->span;
	if (r->kind == DEVICE || r->kind == POOLED)
		r->context->used += sign * (r->in_block ? r->size : r->span);
}

// The list is in order of address.
struct region *add_region(enum kind kind, CUcontext context, CUdeviceptr start, size_t span)
{
	struct region **link = &regions;
	while (*link && (*link)->start <= start)
		link = &(*link)->next;
	struct region *r = malloc(sizeof *r);
	*r = (struct region){
		.next = *link, .kind = kind, .context = context, .id = ++last_id, .fd = -1,
		.base = start, .size = span, .start = start, .span = span,
	};
	update_counts(r, 1);
	return *link = r;
}

// Takes the lowest free address, so that a freed one is reused at once.
struct region *add_device_region(enum kind kind, CUcontext context, size_t span, size_t alignment)
{
	if (!arena) {
		void *range = mmap(NULL, ARENA_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
		REQUIRE(range != MAP_FAILED, NULL);
		arena = (CUdeviceptr)range;
	}
	CUdeviceptr start = ROUND_UP(arena, alignment);
	for (struct region *r = regions; r; r = r->next)
		if (r->start < start + span && start < r->start + r->span)
			start = ROUND_UP(r->start + r->span, alignment);
	REQUIRE(span < ARENA_SIZE && start + span <= arena + ARENA_SIZE, NULL);
	return add_region(kind, context, start, span);
}

void remove_region(struct region *r)
{
	struct region **link = &regions;
	while (*link != r)
		link = &(*link)->next;
	*link = r->next;
	update_counts(r, -1);
	if (r->view && r->kind != REGISTERED)
		munmap(r->view, r->span);
	if (r->fd >= 0)
		close(r->fd);
	free(r);
}

// Maps the file as the region's memory, or removes the region.
bool attach(struct region *r, int fd)
{
	void *view = mmap(NULL, r->span, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (view == MAP_FAILED) {
		remove_region(r);
		return false;
	}
	r->view = view;
	return true;
}

// Returns -1 if the device is full. New memory is not zero.
int new_device_file(CUcontext context, size_t size)
{
	static char poison[POISONED_BYTES];
	if (!poison[0])
		memset(poison, 0xdb, sizeof poison);
	REQUIRE(size <= GPU_MEMORY - context->used, -1);
	char name[32];
	snprintf(name, sizeof name, "fake-gpu-%d", context->gpu);
	int fd = memfd_create(name, MFD_CLOEXEC);
	if (fd >= 0 && (ftruncate(fd, size) || write(fd, poison, size < sizeof poison ? size : sizeof poison) < 0)) {
		close(fd);
		return -1;
	}
	return fd;
}

static struct region *find_range(CUdeviceptr address, bool reservation)
{
	for (struct region *r = regions; r && r->start <= address; r = r->next)
		if ((r->kind == RESERVED) == reservation && address - r->base < r->size)
			return r;
	return NULL;
}

struct region *find_region(CUdeviceptr address) { return find_range(address, false); }

struct region *find_reservation(CUdeviceptr address) { return find_range(address, true); }

bool is_device_address(CUdeviceptr address) { return arena && address - arena < ARENA_SIZE; }

// A range may run from one region into the next only within a reservation.
bool is_accessible(CUcontext context, CUdeviceptr address, size_t size)
{
	struct region *reservation = find_reservation(address);
	for (;;) {
		struct region *r = find_region(address);
		REQUIRE(r && find_reservation(address) == reservation, false);
		REQUIRE(r->kind != VIRTUAL || r->virtual.readers >> context->ordinal & 1, false);
		REQUIRE(r->kind != POOL_IMPORTED || can_access_pool(r->pool, context), false);
		size_t left = r->base + r->size - address;
		if (size <= left)
			return true;
		REQUIRE(reservation, false);
		address += left;
		size -= left;
	}
}

void free_context_memory(CUcontext context)
{
	for (struct region *r = regions, *next; r; r = next) {
		next = r->next;
		if (r->context == context && r->kind != VIRTUAL && r->kind != POOLED)
			remove_region(r);
	}
}

// Returns the lowest address in the block of member at which size bytes are free, or zero.
// None is at the block's start, so that the base of an allocation is not that of its mapping.
static CUdeviceptr find_gap(const struct region *member, size_t size)
{
	CUdeviceptr base = member->start + BLOCK_ALIGNMENT;
	for (bool moved = true; moved;) {
		moved = false;
		for (const struct region *r = member; r && r->start == member->start; r = r->next) {
			if (r->base < base + size && base < r->base + r->size) {
				base = ROUND_UP(r->base + r->size, BLOCK_ALIGNMENT);
				moved = true;
			}
		}
	}
	return base + size <= member->start + BLOCK_SIZE ? base : 0;
}

// Each allocation has a descriptor and a view of its own, so a block lasts until the last is freed.
static CUresult allocate_in_block(CUcontext context, CUdeviceptr *address, size_t size)
{
	struct region *member;
	CUdeviceptr base = 0, full = 0;
	for (member = regions; member; member = member->next) {
		if (!member->in_block || member->context != context || member->start == full)
			continue;
		if ((base = find_gap(member, size)))
			break;
		full = member->start;
	}
	int fd = member ? fcntl(member->fd, F_DUPFD_CLOEXEC, 0) : new_device_file(context, BLOCK_SIZE);
	REQUIRE(fd >= 0, CUDA_ERROR_OUT_OF_MEMORY);
	struct region *r = member ? add_region(DEVICE, context, member->start, BLOCK_SIZE) : add_device_region(DEVICE, context, BLOCK_SIZE, BLOCK_SIZE);
	if (!r || !attach(r, fd)) {
		close(fd);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	context->used -= BLOCK_SIZE - size;
	r->in_block = true;
	r->fd = fd;
	r->size = size;
	*address = r->base = member ? base : r->start + BLOCK_ALIGNMENT;
	memset(r->view + (r->base - r->start), 0xdb, size);
	return CUDA_SUCCESS;
}

CUresult allocate_device(enum kind kind, CUcontext context, CUdeviceptr *address, size_t size)
{
	REQUIRE(size > 0, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(size <= GPU_MEMORY, CUDA_ERROR_OUT_OF_MEMORY);
	if (kind == DEVICE && size < MIB)
		return allocate_in_block(context, address, size);
	// A pool's small allocations start mid-page too.
	size_t offset = size < MIB ? 512 : 0, span = ROUND_UP(offset + size, GPU_PAGE);
	int fd = new_device_file(context, span);
	REQUIRE(fd >= 0, CUDA_ERROR_OUT_OF_MEMORY);
	struct region *r = add_device_region(kind, context, span, GPU_PAGE);
	if (!r || !attach(r, fd)) {
		close(fd);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	r->fd = fd;
	r->size = size;
	*address = r->base += offset;
	return CUDA_SUCCESS;
}

static CUresult allocate_host(enum kind kind, CUcontext context, CUdeviceptr *address, size_t size)
{
	REQUIRE(size > 0, CUDA_ERROR_INVALID_VALUE);
	void *view = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	REQUIRE(view != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
	memset(view, 0xdb, size < POISONED_BYTES ? size : POISONED_BYTES);
	*address = (CUdeviceptr)view;
	add_region(kind, context, *address, size)->view = view;
	return CUDA_SUCCESS;
}

// It does not wait for copies: the manual says only that it may.
static CUresult free_region(const char *call, CUdeviceptr address, unsigned kinds)
{
	struct region *r = find_region(address);
	if (!r || r->base != address || !(kinds >> r->kind & 1)) {
		report_misuse("%s of %#llx, which is not the start of such an allocation", call, address);
		return CUDA_ERROR_INVALID_VALUE;
	}
	remove_region(r);
	return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total)
{
	CONTEXT_CALL();
	*free_bytes = GPU_MEMORY - context->used;
	*total = GPU_MEMORY;
	return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size)
{
	CONTEXT_CALL();
	TRY(check_capture());
	return allocate_device(DEVICE, context, address, size);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream)
{
	CONTEXT_CALL();
	return allocate_device(POOLED, context, address, size);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned int flags)
{
	CONTEXT_CALL();
	TRY(check_capture());
	REQUIRE(flags == CU_MEM_ATTACH_GLOBAL, CUDA_ERROR_INVALID_VALUE);
	if (size > GPU_MEMORY - context->used)
		report_misuse("%zu bytes of managed memory are more than the device has free", size);
	return allocate_host(MANAGED, context, address, size);
}

CUresult cuMemFree(CUdeviceptr address)
{
	CONTEXT_CALL();
	TRY(check_capture());
	TRY(await_kernels(context));
	return free_region(__func__, address, 1 << DEVICE | 1 << POOLED | 1 << POOL_IMPORTED | 1 << MANAGED);
}

CUresult cuMemHostAlloc(void **memory, size_t size, unsigned int flags)
{
	CONTEXT_CALL();
	TRY(check_capture());
	REQUIRE(flags == (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP), CUDA_ERROR_INVALID_VALUE);
	CUdeviceptr address;
	TRY(allocate_host(PINNED, context, &address, size));
	*memory = (void *)address;
	return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *memory)
{
	CONTEXT_CALL();
	TRY(check_capture());
	TRY(await_kernels(context));
	return free_region(__func__, (CUdeviceptr)memory, 1 << PINNED);
}

CUresult cuMemHostRegister(void *memory, size_t size, unsigned int flags)
{
	CONTEXT_CALL();
	TRY(check_capture());
	TRY(await_kernels(context)); // NVIDIA does not promise otherwise
	CUdeviceptr address = (CUdeviceptr)memory, page = address & -(CUdeviceptr)getpagesize();
	REQUIRE(size > 0 && flags == (CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP), CUDA_ERROR_INVALID_VALUE);
	for (struct region *r = regions; r; r = r->next)
		if (r->start < address + size && address < r->start + r->span)
			return r->kind == REGISTERED ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED : CUDA_ERROR_INVALID_VALUE;
	// Like pinning, this fails on pages that are unmapped or read-only.
	REQUIRE(madvise((void *)page, address + size - page, MADV_POPULATE_WRITE) == 0, CUDA_ERROR_INVALID_VALUE);
	add_region(REGISTERED, context, address, size)->view = memory;
	return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *memory)
{
	CONTEXT_CALL();
	TRY(check_capture());
	TRY(await_kernels(context));
	REQUIRE(find_region((CUdeviceptr)memory), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
	return free_region(__func__, (CUdeviceptr)memory, 1 << REGISTERED);
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
	CONTEXT_CALL();
	struct region *r = find_region(address);
	REQUIRE(r, CUDA_ERROR_NOT_FOUND);
	*base = r->base;
	*size = r->size;
	return CUDA_SUCCESS;
}

// An address that the driver does not know gets zeros, and no error.
static CUresult get_attribute(void *value, CUpointer_attribute attribute, const struct region *r)
{
	const struct region *range = r && r->kind == VIRTUAL ? find_reservation(r->base) : r;
	switch (attribute) {
	case CU_POINTER_ATTRIBUTE_CONTEXT:
		*(CUcontext *)value = r && r->kind != VIRTUAL && r->kind != POOLED ? r->context : NULL;
		break;
	case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
		*(unsigned *)value = !r ? 0 : is_on_host(r) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
		break;
	case CU_POINTER_ATTRIBUTE_BUFFER_ID:
		*(unsigned long long *)value = r ? r->id : 0;
		break;
	case CU_POINTER_ATTRIBUTE_IS_MANAGED:
		*(unsigned *)value = r && r->kind == MANAGED;
		break;
	case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
		*(int *)value = r ? r->context->ordinal : CU_DEVICE_INVALID;
		break;
	case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
		*(bool *)value = r && r->kind == DEVICE && r->id % 2; // some drivers wrongly say no
		break;
	case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
		*(unsigned *)value = r && r->sync_memops;
		break;
	case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
		*(CUdeviceptr *)value = range ? range->base : 0;
		break;
	case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
		*(size_t *)value = range ? range->size : 0;
		break;
	case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
		*(uint64_t *)value = r && (r->pool || (r->kind == VIRTUAL && is_exportable(r->virtual.physical))) ?
			CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : CU_MEM_HANDLE_TYPE_NONE;
		break;
	case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
		*(CUmemoryPool *)value = r && r->kind == POOLED ? r->pool ?: (CUmemoryPool)r->context : NULL;
		break;
	default:
		return CUDA_ERROR_INVALID_VALUE;
	}
	return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned int count, CUpointer_attribute *attributes, void **values, CUdeviceptr address)
{
	CALL();
	const struct region *r = find_region(address);
	for (unsigned i = 0; i < count; i++)
		TRY(get_attribute(values[i], attributes[i], r));
	return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
	CONTEXT_CALL();
	TRY(check_capture());
	TRY(await_kernels(context));
	TRY(await_stream(context->default_stream));
	struct region *r = find_region(address);
	REQUIRE(r && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS && *(const unsigned *)value <= 1, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(r->kind != VIRTUAL && r->kind != POOLED, CUDA_ERROR_NOT_SUPPORTED);
	r->sync_memops = *(const unsigned *)value;
	return CUDA_SUCCESS;
}
