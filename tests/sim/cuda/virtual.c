// The virtual memory API. Physical memory is a shared mapping, which mremap() can show again
// inside a reservation.
#include "tests/sim/cuda/core.h"

#include <sys/mman.h>

// An rc box: the handle and each mapping hold it.
struct physical {
    char *pages;
    size_t size;
    CUdevice device;
};

struct reservation {
    char *base;
    size_t size;
};

static GList *reservations;

static struct reservation *find_reservation(const char *base, size_t size)
{
    for (GList *link = reservations; link; link = link->next) {
        struct reservation *reservation = link->data;
        size_t offset = (uintptr_t)base - (uintptr_t)reservation->base;
        if (offset < reservation->size && size <= reservation->size - offset)
            return reservation;
    }
    return NULL;
}

static void physical_clear(void *box)
{
    struct physical *physical = box;
    handle_remove(physical);
    munmap(physical->pages, physical->size);
    memory_refund(physical->device, physical->size);
}

static bool is_whole_pages(size_t size)
{
    return size > 0 && size % GPU_PAGE == 0;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option)
{
    (void)option;
    ENTER;
    REQUIRE(granularity && properties);
    *granularity = GPU_PAGE;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags)
{
    (void)hint;
    ENTER;
    REQUIRE(address && is_whole_pages(size) && alignment <= GPU_PAGE && flags == 0);
    struct reservation reservation = {map_pages(size, PROT_NONE, MAP_PRIVATE), size};
    if (!reservation.base)
        return CUDA_ERROR_OUT_OF_MEMORY;
    reservations = g_list_prepend(reservations, g_memdup2(&reservation, sizeof reservation));
    *address = (uintptr_t)reservation.base;
    return CUDA_SUCCESS;
}

static bool is_unmapped(const char *base, size_t size)
{
    for (size_t offset = 0; offset < size; offset += GPU_PAGE)
        if (region_find(base + offset))
            return false;
    return true;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size)
{
    ENTER;
    struct reservation *reservation = find_reservation(host_address(address), size);
    REQUIRE(reservation && reservation->size == size && is_unmapped(reservation->base, size));
    munmap(reservation->base, size);
    reservations = g_list_remove(reservations, reservation);
    g_free(reservation);
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    ENTER;
    REQUIRE(handle && is_whole_pages(size) && properties && flags == 0);
    REQUIRE(properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    struct physical made = {.size = size, .device = properties->location.id};
    TRY(device_check(made.device));
    TRY(memory_charge(made.device, size));
    made.pages = map_pages(size, PROT_READ | PROT_WRITE, MAP_SHARED);
    if (!made.pages) {
        memory_refund(made.device, size);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    struct physical *physical = g_rc_box_dup(sizeof made, &made);
    handle_add(physical, HANDLE_PHYSICAL);
    *handle = (uintptr_t)physical;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    ENTER;
    REQUIRE(!handle_check(host_address(handle), HANDLE_PHYSICAL));
    g_rc_box_release_full(host_address(handle), physical_clear);
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    ENTER;
    const struct region *region = region_find(address);
    REQUIRE(handle && region && region->physical);
    *handle = (uintptr_t)g_rc_box_acquire(region->physical);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    ENTER;
    char *base = host_address(address);
    struct physical *physical = (struct physical *)host_address(handle);
    const struct reservation *reservation = find_reservation(base, size);
    REQUIRE(reservation && !handle_check(physical, HANDLE_PHYSICAL) && offset == 0 && flags == 0);
    REQUIRE(address % GPU_PAGE == 0 && is_whole_pages(size) && size <= physical->size);
    REQUIRE(is_unmapped(base, size));
    if (mremap(physical->pages, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, base) == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    region_add((struct region){.kind = REGION_MAPPED,
                               .base = base,
                               .size = size,
                               .device = physical->device,
                               .physical = g_rc_box_acquire(physical),
                               .reserved_base = reservation->base,
                               .reserved_size = reservation->size});
    return CUDA_SUCCESS;
}

static CUresult find_mapping(const char *base, struct region **region)
{
    *region = region_find(base);
    REQUIRE(*region && (*region)->kind == REGION_MAPPED && (*region)->base == base);
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *rights,
                        size_t count)
{
    ENTER;
    REQUIRE(rights);
    struct region *region;
    for (size_t offset = 0; offset < size; offset += region->size) {
        TRY(find_mapping(host_address(address + offset), &region));
        for (size_t i = 0; i < count; i++) {
            TRY(device_check(rights[i].location.id));
            region->users &= ~(1U << rights[i].location.id);
            if (rights[i].flags != CU_MEM_ACCESS_FLAGS_PROT_NONE)
                region->users |= 1U << rights[i].location.id;
        }
    }
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
    ENTER;
    CUcontext context;
    if (context_resolve(NULL, &context) == CUDA_SUCCESS)
        context_drain(context);
    for (size_t offset = 0; offset < size;) {
        struct region *region;
        TRY(find_mapping(host_address(address + offset), &region));
        REQUIRE(region->size <= size - offset);
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED;
        if (mmap(region->base, region->size, PROT_NONE, flags, -1, 0) == MAP_FAILED)
            return CUDA_ERROR_OUT_OF_MEMORY;
        offset += region->size;
        g_rc_box_release_full(region->physical, physical_clear);
        region_remove(region);
    }
    return CUDA_SUCCESS;
}
