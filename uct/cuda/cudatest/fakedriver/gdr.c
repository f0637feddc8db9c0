// libgdrapi. It needs the table of allocations, so it is part of the same shared object.
#include "fake.h"

#include <errno.h>
#include <sys/stat.h>

// No distribution that CI uses packages gdrapi.h. Where it is installed, it checks the definitions.
#if __has_include(<gdrapi.h>)
#include <gdrapi.h>
#else
typedef struct gdr *gdr_t;
typedef struct { unsigned long h; } gdr_mh_t;
#endif

#define MAX_PINS 4096
#define BAR1_SIZE (256 * MIB)

struct gdr {
	int pins;
};

// A pin holds the pages, so after a free it goes on reaching the old ones.
struct pin {
	gdr_t owner; // NULL when free
	CUdeviceptr address;
	ino_t inode; // of the memory, which the allocations of a block share
	char *pages;
	size_t size;
	bool mapped;
};

static struct pin pins[MAX_PINS];
static size_t bar1_used;

// An injected CUDA_ERROR_OUT_OF_MEMORY becomes ENOMEM, and any other code EINVAL.
#define GDR_CALL() COUNT(); REQUIRE(!injected, injected == CUDA_ERROR_OUT_OF_MEMORY ? ENOMEM : EINVAL)

static struct pin *find_pin(gdr_mh_t handle)
{
	struct pin *pin = (struct pin *)handle.h;
	if (pin >= pins && pin < pins + MAX_PINS && pin->owner)
		return pin;
	report_misuse("the gdr handle %#lx does not exist", handle.h);
	return NULL;
}

static ino_t get_inode(const struct region *r)
{
	struct stat status;
	return r && fstat(r->fd, &status) == 0 ? status.st_ino : 0;
}

gdr_t gdr_open(void)
{
	COUNT();
	REQUIRE(!injected, NULL);
	live[LIVE_GDR_HANDLES]++;
	return calloc(1, sizeof(struct gdr));
}

// Pins that are left stay counted, as leaks.
int gdr_close(gdr_t g)
{
	GDR_CALL();
	live[LIVE_GDR_HANDLES]--;
	if (g->pins == 0)
		free(g);
	return 0;
}

int gdr_pin_buffer(gdr_t g, unsigned long address, size_t size, uint64_t token, uint32_t space, gdr_mh_t *handle)
{
	GDR_CALL();
	REQUIRE(size > 0 && address % GPU_PAGE == 0 && token == 0 && space == 0, EINVAL);
	struct region *r = regions;
	while (r && (r->kind != DEVICE || address - r->start >= r->span))
		r = r->next;
	REQUIRE(r && size <= r->start + r->span - address, EINVAL);
	struct pin *pin = pins;
	while (pin < pins + MAX_PINS && pin->owner)
		pin++;
	REQUIRE(pin < pins + MAX_PINS && size <= BAR1_SIZE - bar1_used, ENOMEM);
	void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, r->fd, address - r->start);
	REQUIRE(pages != MAP_FAILED, ENOMEM);
	*pin = (struct pin){.owner = g, .address = address, .inode = get_inode(r), .pages = pages, .size = size};
	handle->h = (unsigned long)pin;
	g->pins++;
	bar1_used += size;
	live[LIVE_GDR_PINS]++;
	return 0;
}

int gdr_unpin_buffer(gdr_t g, gdr_mh_t handle)
{
	GDR_CALL();
	struct pin *pin = find_pin(handle);
	REQUIRE(pin && pin->owner == g, EINVAL);
	munmap(pin->pages, pin->size);
	pin->owner = NULL;
	g->pins--;
	bar1_used -= pin->size;
	live[LIVE_GDR_PINS]--;
	return 0;
}

int gdr_map(gdr_t g, gdr_mh_t handle, void **mapping, size_t size)
{
	GDR_CALL();
	struct pin *pin = find_pin(handle);
	REQUIRE(pin && pin->owner == g && size == pin->size, EINVAL);
	REQUIRE(!pin->mapped, EAGAIN);
	pin->mapped = true;
	*mapping = pin->pages;
	return 0;
}

int gdr_unmap(gdr_t g, gdr_mh_t handle, void *mapping, size_t size)
{
	GDR_CALL();
	struct pin *pin = find_pin(handle);
	REQUIRE(pin && pin->owner == g && pin->mapped && mapping == pin->pages && size == pin->size, EINVAL);
	pin->mapped = false;
	return 0;
}

static int copy(gdr_mh_t handle, const char *mapped, void *dst, const void *src, size_t size)
{
	struct pin *pin = find_pin(handle);
	REQUIRE(pin && pin->mapped, EINVAL);
	if (mapped < pin->pages || mapped + size > pin->pages + pin->size) {
		report_misuse("a gdr copy of %zu bytes leaves its mapping", size);
		return EINVAL;
	}
	CUdeviceptr address = pin->address + (mapped - pin->pages);
	if (get_inode(find_region(address)) != pin->inode)
		report_misuse("a gdr copy uses the pin of the freed allocation at %#llx", address);
	memcpy(dst, src, size);
	return 0;
}

int gdr_copy_to_mapping(gdr_mh_t handle, void *dst, const void *src, size_t size)
{
	GDR_CALL();
	return copy(handle, dst, dst, src, size);
}

int gdr_copy_from_mapping(gdr_mh_t handle, void *dst, const void *src, size_t size)
{
	GDR_CALL();
	return copy(handle, src, dst, src, size);
}
