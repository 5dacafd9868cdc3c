// Plain, pooled and pinned memory.
#include "tests/sim/cuda/core.h"

#include <sys/mman.h>

struct CUmemPoolHandle_st {
    CUdevice device;
};

static size_t used[DEVICES_MAX];

CUresult memory_charge(CUdevice device, size_t bytes)
{
    if (bytes > device_memory() - used[device])
        return CUDA_ERROR_OUT_OF_MEMORY;
    used[device] += bytes;
    return CUDA_SUCCESS;
}

void memory_refund(CUdevice device, size_t bytes)
{
    used[device] -= bytes;
}

void *map_pages(size_t bytes, int protection, int flags)
{
    size_t size = round_to_pages(bytes);
    if (size < bytes || size > SIZE_MAX - GPU_PAGE)
        return NULL;
    flags |= MAP_ANONYMOUS | MAP_NORESERVE;
    char *wide = mmap(NULL, size + GPU_PAGE, protection, flags, -1, 0);
    if (wide == MAP_FAILED)
        return NULL;
    size_t skipped = -(uintptr_t)wide % GPU_PAGE;
    if (skipped)
        munmap(wide, skipped);
    munmap(wide + skipped + size, GPU_PAGE - skipped);
    // A huge page would make the smallest allocation cost 2 MiB of the host's memory.
    if (bytes < GPU_PAGE)
        madvise(wide + skipped, size, MADV_NOHUGEPAGE);
    return wide + skipped;
}

static CUresult allocate(CUcontext context, enum region_kind kind, size_t size, char **base)
{
    struct region region = {
        .kind = kind,
        .size = size,
        .context = kind == REGION_POOLED ? NULL : context,
        .device = context->device,
        .users = kind == REGION_PINNED ? ~0U : 1U << context->device,
    };
    size_t charge = kind == REGION_PINNED ? 0 : size;
    TRY(memory_charge(region.device, charge));
    region.base = map_pages(size, PROT_READ | PROT_WRITE, MAP_PRIVATE);
    if (!region.base) {
        memory_refund(region.device, charge);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *base = region_add(region)->base;
    return CUDA_SUCCESS;
}

static void release(struct region *region)
{
    if (!region_on_host(region))
        memory_refund(region->device, region->size);
    if (region->kind != REGION_REGISTERED)
        munmap(region->base, round_to_pages(region->size));
    region_remove(region);
}

void memory_free_all(CUcontext context)
{
    for (struct region *region; (region = region_owned_by(context));)
        release(region);
}

static struct region *find_start(const void *base, unsigned kinds)
{
    struct region *region = region_find(base);
    return region && region->base == base && kinds & 1U << region->kind ? region : NULL;
}

// Freeing waits for the whole context.
static CUresult drain_and_release(const void *base, unsigned kinds)
{
    ENTER_CONTEXT;
    if (!base)
        return CUDA_SUCCESS;
    TRY(capture_check_unsafe_call());
    struct region *region = find_start(base, kinds);
    REQUIRE(region);
    if (region->context)
        context_drain(region->context);
    region = find_start(base, kinds);
    REQUIRE(region);
    release(region);
    return context->error;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes)
{
    ENTER_CONTEXT;
    REQUIRE(address && bytes > 0);
    TRY(capture_check_unsafe_call());
    char *base;
    TRY(allocate(context, REGION_PLAIN, bytes, &base));
    *address = (uintptr_t)base;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags)
{
    (void)address, (void)bytes, (void)flags;
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuMemFree(CUdeviceptr address)
{
    return drain_and_release(host_address(address), 1 << REGION_PLAIN | 1 << REGION_POOLED);
}

CUresult cuMemGetInfo(size_t *available, size_t *total)
{
    ENTER_CONTEXT;
    GIVE(available, device_memory() - used[context->device]);
    GIVE(total, device_memory());
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags)
{
    ENTER_CONTEXT;
    REQUIRE(address && flags < 2 * CU_MEMHOSTALLOC_WRITECOMBINED);
    TRY(capture_check_unsafe_call());
    char *base = NULL;
    if (bytes > 0)
        TRY(allocate(context, REGION_PINNED, bytes, &base));
    *address = base;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost(void **address, size_t bytes)
{
    return cuMemHostAlloc(address, bytes, 0);
}

CUresult cuMemFreeHost(void *address)
{
    return drain_and_release(address, 1 << REGION_PINNED);
}

CUresult cuMemHostRegister(void *address, size_t bytes, unsigned flags)
{
    (void)flags;
    ENTER_CONTEXT;
    REQUIRE(address && bytes > 0);
    TRY(capture_check_unsafe_call());
    if (region_find(address) || region_find((char *)address + bytes - 1))
        return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    region_add((struct region){.kind = REGION_REGISTERED,
                               .base = address,
                               .size = bytes,
                               .context = context,
                               .device = context->device,
                               .users = ~0U});
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *address)
{
    CUresult result = drain_and_release(address, 1 << REGION_REGISTERED);
    return result == CUDA_ERROR_INVALID_VALUE ? CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED : result;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *device_address, void *address, unsigned flags)
{
    ENTER_CONTEXT;
    const struct region *region = region_find(address);
    REQUIRE(device_address && flags == 0 && region && region_on_host(region));
    *device_address = (uintptr_t)address;
    return CUDA_SUCCESS;
}

CUmemoryPool pool_of(CUdevice device)
{
    static struct CUmemPoolHandle_st pools[DEVICES_MAX];
    pools[device].device = device;
    return &pools[device];
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device)
{
    ENTER;
    REQUIRE(pool);
    TRY(device_check(device));
    *pool = pool_of(device);
    return CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream)
{
    ENTER_STREAM;
    REQUIRE(address);
    char *base = NULL;
    if (bytes > 0)
        TRY(allocate(stream->context, REGION_POOLED, bytes, &base));
    *address = (uintptr_t)base;
    if (!stream->capture)
        return CUDA_SUCCESS;
    return capture_add(
        stream, work_new(CU_GRAPH_NODE_TYPE_MEM_ALLOC, stream->context, (struct sim_work){0}));
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool pool,
                                 CUstream stream)
{
    REQUIRE(pool);
    return cuMemAllocAsync(address, bytes, stream);
}

static void release_in_stream(void *base)
{
    LOCKED;
    struct region *region = region_find(base);
    if (region)
        release(region);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    ENTER_STREAM;
    if (!address)
        return CUDA_SUCCESS;
    REQUIRE(find_start(host_address(address), 1 << REGION_PLAIN | 1 << REGION_POOLED));
    // A graph's memory keeps its address from launch to launch.
    struct sim_work action = {.run = stream->capture ? NULL : release_in_stream,
                              .data = host_address(address)};
    return stream_submit(stream, work_new(CU_GRAPH_NODE_TYPE_MEM_FREE, stream->context, action));
}
