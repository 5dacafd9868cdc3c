// The table of memory that the GPUs know: who may touch it, and what the driver says about it.
#include "tests/sim/cuda/core.h"

#include <string.h>

static GTree *regions;

static int compare_bases(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static GTree *table(void)
{
    if (!regions)
        regions = g_tree_new(compare_bases);
    return regions;
}

struct region *region_add(struct region region)
{
    struct region *added = g_memdup2(&region, sizeof region);
    added->id = next_id();
    g_tree_insert(table(), added->base, added);
    return added;
}

void region_remove(struct region *region)
{
    g_tree_remove(table(), region->base);
    g_free(region);
}

static size_t extent(const struct region *region, bool whole_pages)
{
    bool paged = whole_pages && !region_on_host(region);
    return paged ? round_to_pages(region->size) : region->size;
}

static struct region *find(const void *address, bool whole_pages)
{
    GTreeNode *above = g_tree_upper_bound(table(), address);
    GTreeNode *node = above ? g_tree_node_previous(above) : g_tree_node_last(table());
    struct region *region = node ? g_tree_node_value(node) : NULL;
    if (region && (uintptr_t)address - (uintptr_t)region->base < extent(region, whole_pages))
        return region;
    return NULL;
}

struct region *region_find(const void *address)
{
    return find(address, false);
}

struct region *region_owned_by(CUcontext context)
{
    for (GTreeNode *node = g_tree_node_first(table()); node; node = g_tree_node_next(node))
        if (((struct region *)g_tree_node_value(node))->context == context)
            return g_tree_node_value(node);
    return NULL;
}

static bool may_use(CUcontext context, const struct region *region)
{
    return region->users & 1U << context->device ||
           (region->kind == REGION_PLAIN && context->peers & 1U << region->device);
}

static bool reaches(CUcontext user, const char *address, size_t bytes, bool whole_pages)
{
    while (bytes > 0) {
        const struct region *region = find(address, whole_pages);
        if (!region || (user && !may_use(user, region)))
            return false;
        size_t rest = extent(region, whole_pages) - (size_t)(address - region->base);
        if (rest >= bytes)
            break;
        if (region->kind != REGION_MAPPED)
            return false;
        address += rest;
        bytes -= rest;
    }
    return true;
}

bool region_covers(const void *address, size_t bytes)
{
    return reaches(NULL, address, bytes, false);
}

static bool touch(CUcontext user, const void *address, size_t bytes, bool whole_pages)
{
    LOCKED;
    if (reaches(user, address, bytes, whole_pages))
        return true;
    task_context()->error = CUDA_ERROR_ILLEGAL_ADDRESS;
    return false;
}

bool sim_touch(const void *address, size_t bytes)
{
    return touch(task_context(), address, bytes, false);
}

bool sim_touch_pages(const void *address, size_t bytes)
{
    return touch(task_context(), address, bytes, true);
}

bool region_touch_by_copy(const void *address, size_t bytes)
{
    return touch(NULL, address, bytes, false);
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
    ENTER_CONTEXT;
    const struct region *region = region_find(host_address(address));
    if (!region)
        return CUDA_ERROR_NOT_FOUND;
    GIVE(base, (uintptr_t)region->base);
    GIVE(size, region->size);
    return CUDA_SUCCESS;
}

#define ANSWER(type, value) (*(type *)out = (type)(value), CUDA_SUCCESS)

// `region` is NULL for memory that the driver does not know, which gets empty answers.
static CUresult describe(void *out, CUpointer_attribute attribute, const struct region *region,
                         char *address)
{
    static const struct region unknown = {.device = CU_DEVICE_INVALID};
    const struct region *known = region ? region : &unknown;
    bool on_host = region && region_on_host(region);
    bool mapped = known->kind == REGION_MAPPED;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return ANSWER(CUcontext, known->context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return ANSWER(unsigned, !region ? 0 : on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return ANSWER(uintptr_t, region ? address : NULL);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return ANSWER(uintptr_t, on_host || !region ? address : NULL);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        return ANSWER(unsigned long long, known->id);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return ANSWER(int, known->device);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return ANSWER(uintptr_t, mapped ? known->reserved_base : known->base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return ANSWER(size_t, mapped ? known->reserved_size : known->size);
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        return ANSWER(uintptr_t, known->base);
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        return ANSWER(size_t, extent(known, true));
    case CU_POINTER_ATTRIBUTE_MAPPED:
        return ANSWER(unsigned, region != NULL);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return ANSWER(unsigned, region && known->kind == REGION_PLAIN);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        return ANSWER(unsigned, 0);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return ANSWER(CUmemoryPool, known->kind == REGION_POOLED ? pool_of(known->device) : NULL);
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS: {
        CUcontext context;
        bool usable = region && !context_resolve(NULL, &context) && may_use(context, region);
        return ANSWER(unsigned, usable ? CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE : 0);
    }
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuPointerGetAttribute(void *out, CUpointer_attribute attribute, CUdeviceptr address)
{
    ENTER;
    const struct region *region = region_find(host_address(address));
    REQUIRE(out && region);
    REQUIRE(attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER || region_on_host(region));
    return describe(out, attribute, region, host_address(address));
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **outs,
                                CUdeviceptr address)
{
    ENTER;
    REQUIRE(attributes && outs);
    const struct region *region = region_find(host_address(address));
    for (unsigned i = 0; i < count; i++)
        TRY(describe(outs[i], attributes[i], region, host_address(address)));
    return CUDA_SUCCESS;
}
