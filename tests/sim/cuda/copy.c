// Copies and memsets, and when they make the host wait.
#include "tests/sim/cuda/core.h"

#include <string.h>

// Up to this size the driver takes a copy of pageable input and returns.
enum { STAGED_MAX = 64 << 10 };

// What the entry point says that each end is.
enum { ANY = 0, TO_DEVICE = 1, FROM_DEVICE = 2 };

struct copy {
    char *to;
    const char *from;
    size_t bytes;
    bool to_pageable;
    bool from_pageable;
    char staged[];
};

static void run_copy(void *data)
{
    const struct copy *copy = data;
    if ((copy->to_pageable || region_touch_by_copy(copy->to, copy->bytes)) &&
        (copy->from_pageable || region_touch_by_copy(copy->from, copy->bytes)))
        memmove(copy->to, copy->from, copy->bytes);
}

static CUresult submit(CUstream stream, CUgraphNodeType type, struct sim_work action, bool wait)
{
    CUcontext context = stream->context;
    TRY(stream_submit(stream, work_new(type, context, action)));
    if (wait && !stream->capture)
        task_wait(stream->last);
    return context->error;
}

static CUresult copy(void *to, const void *from, size_t bytes, unsigned ends, CUstream stream,
                     bool asynchronous)
{
    ENTER_STREAM;
    if (bytes == 0)
        return CUDA_SUCCESS;
    const struct region *target = region_find(to);
    const struct region *source = region_find(from);
    REQUIRE(target ? region_covers(to, bytes) : to && !(ends & TO_DEVICE));
    REQUIRE(source ? region_covers(from, bytes) : from && !(ends & FROM_DEVICE));
    if (!asynchronous)
        TRY(capture_check_outside(stream));

    bool to_host = !target || region_on_host(target);
    bool from_host = !source || region_on_host(source);
    bool staged = asynchronous && !source && !to_host && bytes <= STAGED_MAX && !stream->capture;
    bool wait = asynchronous ? !staged && (!target || !source || (to_host && from_host))
                             : to_host || from_host;
    struct copy *work = g_malloc(sizeof *work + (staged ? bytes : 0));
    *work = (struct copy){to, from, bytes, !target, !source};
    if (staged)
        work->from = memcpy(work->staged, from, bytes);
    return submit(stream, CU_GRAPH_NODE_TYPE_MEMCPY,
                  (struct sim_work){run_copy, g_free, work, NULL}, wait);
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes)
{
    return copy(host_address(to), host_address(from), bytes, ANY, NULL, false);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    return copy(host_address(to), host_address(from), bytes, ANY, stream, true);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes)
{
    return copy(host_address(to), from, bytes, TO_DEVICE, NULL, false);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
{
    return copy(host_address(to), from, bytes, TO_DEVICE, stream, true);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes)
{
    return copy(to, host_address(from), bytes, FROM_DEVICE, NULL, false);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    return copy(to, host_address(from), bytes, FROM_DEVICE, stream, true);
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes)
{
    return copy(host_address(to), host_address(from), bytes, TO_DEVICE | FROM_DEVICE, NULL, false);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    return copy(host_address(to), host_address(from), bytes, TO_DEVICE | FROM_DEVICE, stream, true);
}

CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                      CUcontext from_context, size_t bytes)
{
    REQUIRE(to_context && from_context);
    return cuMemcpyDtoD(to, from, bytes);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t bytes, CUstream stream)
{
    REQUIRE(to_context && from_context);
    return cuMemcpyDtoDAsync(to, from, bytes, stream);
}

struct fill {
    char *to;
    size_t bytes;
    size_t width;
    uint32_t value;
};

static void run_fill(void *data)
{
    const struct fill *fill = data;
    if (!region_touch_by_copy(fill->to, fill->bytes))
        return;
    memcpy(fill->to, &fill->value, fill->width);
    for (size_t done = fill->width; done < fill->bytes; done *= 2)
        memcpy(fill->to + done, fill->to, MIN(done, fill->bytes - done));
}

static CUresult fill(CUdeviceptr to, uint32_t value, size_t width, size_t count, CUstream stream,
                     bool asynchronous)
{
    ENTER_STREAM;
    if (count == 0)
        return CUDA_SUCCESS;
    struct fill work = {host_address(to), count * width, width, value};
    REQUIRE(to % width == 0 && count <= SIZE_MAX / width && region_covers(work.to, work.bytes));
    struct sim_work action = {run_fill, g_free, g_memdup2(&work, sizeof work), NULL};
    bool wait = !asynchronous && region_on_host(region_find(work.to));
    return submit(stream, CU_GRAPH_NODE_TYPE_MEMSET, action, wait);
}

#define MEMSET(name, name_async, type)                                             \
    CUresult name(CUdeviceptr to, type value, size_t count)                        \
    {                                                                              \
        return fill(to, value, sizeof value, count, NULL, false);                  \
    }                                                                              \
    CUresult name_async(CUdeviceptr to, type value, size_t count, CUstream stream) \
    {                                                                              \
        return fill(to, value, sizeof value, count, stream, true);                 \
    }

MEMSET(cuMemsetD8, cuMemsetD8Async, unsigned char)
MEMSET(cuMemsetD16, cuMemsetD16Async, unsigned short)
MEMSET(cuMemsetD32, cuMemsetD32Async, unsigned)
