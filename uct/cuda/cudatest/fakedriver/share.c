// Memory that crosses processes: legacy IPC handles, virtual memory and dma-bufs.
#include "fake.h"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>

#define MAX_PHYSICAL 4096

// A handle names a whole block, and an allocation's offset in it.
struct ipc_handle {
	uint64_t process;
	struct file_reference file;
	uint64_t id;
	CUdeviceptr start;
	uint32_t span, offset;
	int64_t gpu;
	uint64_t checksum; // last, so that a truncated handle is refused
};

_Static_assert(sizeof(struct ipc_handle) == sizeof(CUipcMemHandle), "a handle is 64 bytes");

struct physical {
	int references, mappings; // free when both are zero
	int fd;
	size_t size;
	CUcontext context;
	bool exportable, imported;
};

static struct physical physicals[MAX_PHYSICAL];

static uint64_t get_process_token(void)
{
	static uint64_t token;
	if (!token && getrandom(&token, sizeof token, 0) < 0)
		abort();
	return token;
}

static uint64_t checksum(const CUipcMemHandle *handle)
{
	uint64_t sum = 1;
	for (size_t i = 0; i < sizeof *handle - sizeof sum; i++)
		sum = sum * 257 + handle->reserved[i];
	return sum;
}

static struct stat get_status(int fd)
{
	struct stat status = {0};
	fstat(fd, &status);
	return status;
}

struct file_reference reference_file(int fd)
{
	return (struct file_reference){.inode = get_status(fd).st_ino, .pid = getpid(), .fd = fd};
}

CUresult map_referenced_file(struct region **mapped, struct file_reference file, enum kind kind, CUcontext context, size_t span)
{
	// The descriptor may by now be anything, so check it before opening it.
	char path[64];
	struct stat status;
	snprintf(path, sizeof path, "/proc/%d/fd/%d", file.pid, file.fd);
	REQUIRE(stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_ino == file.inode, CUDA_ERROR_INVALID_HANDLE);
	int fd = open(path, O_RDWR | O_CLOEXEC);
	*mapped = get_status(fd).st_ino == file.inode ? add_device_region(kind, context, span, GPU_PAGE) : NULL;
	bool attached = *mapped && attach(*mapped, fd);
	if (fd >= 0)
		close(fd);
	return attached ? CUDA_SUCCESS : CUDA_ERROR_MAP_FAILED;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
	CONTEXT_CALL();
	TRY(check_capture());
	struct region *r = find_region(address);
	REQUIRE(r && r->kind == DEVICE && r->base == address, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(r->context == context, CUDA_ERROR_INVALID_CONTEXT);
	struct ipc_handle h = {
		.process = get_process_token(), .file = reference_file(r->fd), .id = r->id, .start = r->start,
		.span = r->span, .offset = r->base - r->start, .gpu = context->gpu,
	};
	memcpy(handle, &h, sizeof h);
	h.checksum = checksum(handle);
	memcpy(handle, &h, sizeof h);
	return CUDA_SUCCESS;
}

// The allocations of one block share a counted mapping. It outlives the exporter's free, and goes on
// showing the old contents. While it is open, a new block at that exporter address cannot be opened.
CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned int flags)
{
	CONTEXT_CALL();
	TRY(check_capture());
	static bool descriptor_opened;
	open_descriptor_once(&descriptor_opened);
	if (get_setting("CUDA_FAKE_OPEN_WAITS", 0))
		TRY(await_kernels(context));
	struct ipc_handle h;
	memcpy(&h, &handle, sizeof h);
	REQUIRE(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS && h.checksum == checksum(&handle), CUDA_ERROR_INVALID_VALUE);
	REQUIRE(h.process != get_process_token(), CUDA_ERROR_INVALID_CONTEXT);
	REQUIRE(can_reach(context->gpu, h.gpu), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
	struct region *r;
	for (r = regions; r; r = r->next) {
		if (r->kind != IMPORTED || r->context != context || r->imported.process != h.process)
			continue;
		if (r->imported.id == h.file.inode)
			break;
		REQUIRE(r->imported.start >= h.start + h.span || h.start >= r->imported.start + r->span, CUDA_ERROR_ALREADY_MAPPED);
	}
	if (!r) {
		TRY(map_referenced_file(&r, h.file, IMPORTED, context, h.span));
		r->imported = (typeof(r->imported)){.process = h.process, .id = h.file.inode, .start = h.start};
	}
	r->imported.opens++;
	*address = r->base + h.offset;
	return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
	CONTEXT_CALL();
	TRY(check_capture());
	TRY(await_kernels(context));
	struct region *r = find_region(address);
	if (!r || r->kind != IMPORTED || r->context != context) {
		report_misuse("%s of %#llx, which this context has not opened", __func__, address);
		return CUDA_ERROR_INVALID_VALUE;
	}
	if (--r->imported.opens == 0)
		remove_region(r);
	return CUDA_SUCCESS;
}

// Virtual memory belongs to no context, so the calls that free it wait for every device's kernels.
static void await_all_kernels(void)
{
	for (CUcontext context = contexts; context < contexts + gpus; context++)
		await_kernels(context);
}

bool is_exportable(const struct physical *physical) { return physical->exportable; }

// Takes over fd.
static CUresult add_physical(CUmemGenericAllocationHandle *handle, struct physical physical)
{
	REQUIRE(physical.fd >= 0, CUDA_ERROR_OUT_OF_MEMORY);
	for (struct physical *p = physicals; p < physicals + MAX_PHYSICAL; p++) {
		if (p->references == 0 && p->mappings == 0) {
			*p = physical;
			p->references = 1;
			p->context->used += p->imported ? 0 : p->size;
			live[LIVE_PHYSICAL]++;
			*handle = (uintptr_t)p;
			return CUDA_SUCCESS;
		}
	}
	close(physical.fd);
	return CUDA_ERROR_OUT_OF_MEMORY;
}

static void collect(struct physical *p)
{
	if (p->references == 0 && p->mappings == 0) {
		p->context->used -= p->imported ? 0 : p->size;
		close(p->fd);
	}
}

static CUresult find_physical(struct physical **found, CUmemGenericAllocationHandle handle)
{
	struct physical *p = *found = (struct physical *)handle;
	if (p >= physicals && p < physicals + MAX_PHYSICAL && p->references > 0)
		return CUDA_SUCCESS;
	report_misuse("the allocation handle %#llx has been released", handle);
	return CUDA_ERROR_INVALID_VALUE;
}

bool is_gpu(CUmemLocation location)
{
	return location.type == CU_MEM_LOCATION_TYPE_DEVICE && location.id >= 0 && location.id < gpus;
}

static CUresult check_properties(const CUmemAllocationProp *properties)
{
	static const CUmemAllocationProp zero;
	REQUIRE(properties->type == CU_MEM_ALLOCATION_TYPE_PINNED && is_gpu(properties->location) &&
		properties->requestedHandleTypes <= CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && !properties->win32HandleMetaData &&
		memcmp(&properties->allocFlags, &zero.allocFlags, sizeof zero.allocFlags) == 0, CUDA_ERROR_INVALID_VALUE);
	return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *size, const CUmemAllocationProp *properties, CUmemAllocationGranularity_flags option)
{
	CALL();
	REQUIRE(option == CU_MEM_ALLOC_GRANULARITY_MINIMUM, CUDA_ERROR_INVALID_VALUE);
	*size = GRANULARITY;
	return check_properties(properties);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *properties, unsigned long long flags)
{
	CALL();
	TRY(check_properties(properties));
	REQUIRE(size > 0 && size % GRANULARITY == 0 && flags == 0, CUDA_ERROR_INVALID_VALUE);
	CUcontext owner = &contexts[properties->location.id];
	return add_physical(handle, (struct physical){
		.fd = new_device_file(owner, size), .size = size, .context = owner, .exportable = properties->requestedHandleTypes,
	});
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
	CALL();
	struct region *r = find_region((CUdeviceptr)address);
	REQUIRE(r && r->kind == VIRTUAL, CUDA_ERROR_INVALID_VALUE);
	r->virtual.physical->references++;
	live[LIVE_PHYSICAL]++;
	*handle = (uintptr_t)r->virtual.physical;
	return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
	CALL();
	struct physical *p;
	TRY(find_physical(&p, handle));
	if (p->references == 1 && p->mappings == 0)
		await_all_kernels();
	p->references--;
	live[LIVE_PHYSICAL]--;
	collect(p);
	return CUDA_SUCCESS;
}

CUresult export_file(void *out, int fd)
{
	return (*(int *)out = dup(fd)) >= 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemExportToShareableHandle(void *out, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type, unsigned long long flags)
{
	CALL();
	struct physical *p;
	TRY(find_physical(&p, handle));
	REQUIRE(p->exportable && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && flags == 0, CUDA_ERROR_INVALID_VALUE);
	return export_file(out, p->fd);
}

CUresult find_file_owner(CUcontext *owner, int fd, const char *name_format)
{
	int gpu;
	char path[64], name[64] = "";
	snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
	REQUIRE(readlink(path, name, sizeof name - 1) > 0 && sscanf(name, name_format, &gpu) == 1, CUDA_ERROR_INVALID_VALUE);
	for (*owner = contexts; *owner < contexts + gpus; ++*owner)
		if ((*owner)->gpu == gpu)
			return CUDA_SUCCESS;
	return CUDA_ERROR_INVALID_DEVICE;
}

// The driver's descriptor is an open device file, which has to be passed: opening it again
// through /proc gives nothing to import. Here the file offset marks the original.
CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *descriptor, CUmemAllocationHandleType type)
{
	CALL();
	TRY(check_capture());
	int fd = (intptr_t)descriptor;
	CUcontext owner;
	REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && lseek(fd, 0, SEEK_CUR) > 0, CUDA_ERROR_INVALID_VALUE);
	TRY(find_file_owner(&owner, fd, "/memfd:fake-gpu-%d"));
	return add_physical(handle, (struct physical){
		.fd = fcntl(fd, F_DUPFD_CLOEXEC, 0), .size = get_status(fd).st_size, .context = owner, .imported = true,
	});
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint, unsigned long long flags)
{
	CALL();
	REQUIRE(size > 0 && size % GRANULARITY == 0 && alignment == 0 && hint == 0 && flags == 0, CUDA_ERROR_INVALID_VALUE);
	struct region *r = add_device_region(RESERVED, NULL, size, GRANULARITY);
	REQUIRE(r, CUDA_ERROR_OUT_OF_MEMORY);
	*address = r->base;
	return CUDA_SUCCESS;
}

static bool any_mapped(CUdeviceptr address, size_t size)
{
	for (struct region *r = regions; r; r = r->next)
		if (r->kind == VIRTUAL && r->base < address + size && address < r->base + r->size)
			return true;
	return false;
}

// Reports whether the range consists of whole mappings, with no gap.
static bool all_mapped(CUdeviceptr address, size_t size)
{
	struct region *r;
	CUdeviceptr end = address + size;
	while (address < end && (r = find_region(address)) && r->kind == VIRTUAL && r->base == address)
		address += r->size;
	return size > 0 && address == end;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size)
{
	CALL();
	await_all_kernels();
	struct region *r = find_reservation(address);
	REQUIRE(r && r->base == address && r->size == size && !any_mapped(address, size), CUDA_ERROR_INVALID_VALUE);
	remove_region(r);
	return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle, unsigned long long flags)
{
	CALL();
	struct physical *p;
	TRY(find_physical(&p, handle));
	struct region *reservation = find_reservation(address);
	REQUIRE(reservation && size <= reservation->base + reservation->size - address && address % GRANULARITY == 0 &&
		!any_mapped(address, size) && flags == 0, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(offset == 0 && size == p->size, CUDA_ERROR_NOT_SUPPORTED);
	struct region *r = add_region(VIRTUAL, p->context, address, size);
	REQUIRE(attach(r, p->fd), CUDA_ERROR_OUT_OF_MEMORY);
	r->virtual = (typeof(r->virtual)){.physical = p};
	p->mappings++;
	return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count)
{
	CALL();
	TRY(check_capture());
	REQUIRE(all_mapped(address, size) && count == 1 && is_gpu(access->location) &&
		access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE, CUDA_ERROR_INVALID_VALUE);
	for (CUdeviceptr end = address + size; address < end;) {
		struct region *r = find_region(address);
		REQUIRE(can_reach(contexts[access->location.id].gpu, r->context->gpu), CUDA_ERROR_INVALID_DEVICE);
		r->virtual.readers |= 1u << access->location.id;
		address += r->size;
	}
	return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
	CALL();
	TRY(check_capture());
	await_all_kernels();
	REQUIRE(all_mapped(address, size), CUDA_ERROR_INVALID_VALUE);
	for (CUdeviceptr end = address + size; address < end;) {
		struct region *r = find_region(address);
		address += r->size;
		r->virtual.physical->mappings--;
		collect(r->virtual.physical);
		remove_region(r);
	}
	return CUDA_SUCCESS;
}

// The descriptor holds the memory, but no device would take it for a dma-buf.
CUresult cuMemGetHandleForAddressRange(void *out, CUdeviceptr address, size_t size, CUmemRangeHandleType type, unsigned long long flags)
{
	CONTEXT_CALL();
	REQUIRE(type == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD && flags == 0 && size > 0 &&
		(address | size) % getpagesize() == 0, CUDA_ERROR_INVALID_VALUE);
	for (struct region *r = regions; r; r = r->next) {
		if (address - r->start >= r->span)
			continue;
		if (r->kind == DEVICE && size <= r->start + r->span - address)
			return export_file(out, r->fd);
		if (r->kind == VIRTUAL && is_accessible(context, address, size))
			return export_file(out, r->virtual.physical->fd);
	}
	return CUDA_ERROR_INVALID_VALUE;
}
