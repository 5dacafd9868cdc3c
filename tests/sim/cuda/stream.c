// Streams: their order, the default streams, and the hardware queue that they may share.
#include "tests/sim/cuda/core.h"

// A real launch also blocks the host once about this many are waiting.
enum { LAUNCHES_MAX = 1024 };

static pthread_cond_t room = PTHREAD_COND_INITIALIZER;

CUstream stream_new(CUcontext context, unsigned flags, int priority)
{
    CUstream stream = g_new0(struct CUstream_st, 1);
    stream->context = context;
    stream->id = next_id();
    stream->flags = flags;
    stream->priority = priority;
    stream->frontier = g_ptr_array_new();
    g_ptr_array_add(context->streams, stream);
    handle_add(stream, HANDLE_STREAM);
    return stream;
}

static void free_if_unused(CUstream stream)
{
    if (!stream->destroyed || stream->pending > 0 || stream->capture)
        return;
    g_ptr_array_remove_fast(stream->context->streams, stream);
    g_ptr_array_unref(stream->frontier);
    task_unref(stream->last);
    g_free(stream);
}

static CUstream thread_stream(CUcontext context)
{
    // Unlike a thread's id, this key is never used again.
    static __thread gsize key;
    if (!key)
        key = next_id();
    void *as_pointer = GSIZE_TO_POINTER(key);
    CUstream stream = g_hash_table_lookup(context->thread_streams, as_pointer);
    if (!stream) {
        stream = stream_new(context, CU_STREAM_DEFAULT, 0);
        g_hash_table_insert(context->thread_streams, as_pointer, stream);
    }
    return stream;
}

CUresult stream_resolve(CUstream *stream)
{
    if (*stream && *stream != CU_STREAM_LEGACY && *stream != CU_STREAM_PER_THREAD) {
        TRY(handle_check(*stream, HANDLE_STREAM));
        return (*stream)->context->error;
    }
    CUcontext context;
    TRY(context_resolve(NULL, &context));
    bool per_thread = *stream ? *stream == CU_STREAM_PER_THREAD : per_thread_default;
    *stream = per_thread ? thread_stream(context) : context->legacy;
    return CUDA_SUCCESS;
}

static void order_behind(struct task *task, CUstream stream)
{
    CUcontext context = stream->context;
    task_after(task, stream->last);
    if (stream != context->legacy) {
        if (!(stream->flags & CU_STREAM_NON_BLOCKING))
            task_after(task, context->legacy->last);
        return;
    }
    for (guint i = 0; i < context->streams->len; i++) {
        CUstream other = context->streams->pdata[i];
        if (!(other->flags & CU_STREAM_NON_BLOCKING))
            task_after(task, other->last);
    }
}

// With one hardware queue, launches leave it in order, and one that waits for its stream holds up
// all behind it. A programmatic launch that follows a kernel leaves at once and waits on the GPU.
static void pass_hardware_queue(struct task *task, CUstream stream)
{
    static long connections;
    if (!connections)
        connections = sim_setting("CUDA_DEVICE_MAX_CONNECTIONS", 8);
    if (connections != 1)
        return;
    struct task *issue = task_new(NULL);
    task_after(issue, stream->context->issued);
    if (!task->work->programmatic || !stream->after_kernel)
        order_behind(issue, stream);
    task_after(task, issue);
    task_assign(&stream->context->issued, issue);
    task_commit(issue);
    task_unref(issue);
}

void stream_append(CUstream stream, struct task *task)
{
    order_behind(task, stream);
    if (task->work) {
        pass_hardware_queue(task, stream);
        stream->after_kernel = task->work->type == CU_GRAPH_NODE_TYPE_KERNEL;
        stream->launches++;
    }
    task->stream = stream;
    stream->pending++;
    task_assign(&stream->last, task);
}

void stream_task_done(const struct task *task)
{
    CUstream stream = task->stream;
    if (task->work && stream->launches-- == LAUNCHES_MAX)
        pthread_cond_broadcast(&room);
    stream->pending--;
    free_if_unused(stream);
}

CUresult stream_submit(CUstream stream, struct work *work)
{
    if (stream->capture)
        return capture_add(stream, work);
    CUresult result = capture_check_legacy(stream);
    if (result == CUDA_SUCCESS) {
        while (stream->launches >= LAUNCHES_MAX)
            pthread_cond_wait(&room, &driver_mutex);
        struct task *task = task_new(work);
        stream_append(stream, task);
        task_commit(task);
        task_unref(task);
    }
    work_unref(work);
    return result;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority)
{
    ENTER_CONTEXT;
    REQUIRE(stream && flags <= CU_STREAM_NON_BLOCKING);
    *stream = stream_new(context, flags, CLAMP(priority, -5, 0));
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    return cuStreamCreateWithPriority(stream, flags, 0);
}

CUresult cuStreamDestroy(CUstream stream)
{
    ENTER;
    TRY(handle_check(stream, HANDLE_STREAM));
    CUresult result = stream->context->error;
    handle_remove(stream);
    stream->destroyed = true;
    free_if_unused(stream);
    return result;
}

static CUresult observe(CUstream stream, bool wait)
{
    ENTER_STREAM;
    TRY(capture_check_outside(stream));
    TRY(capture_check_unsafe_call());
    CUcontext context = stream->context;
    struct task *end = task_new(NULL);
    if (stream == context->legacy)
        order_behind(end, stream);
    else
        task_after(end, stream->last);
    task_commit(end);
    if (wait)
        task_wait(end);
    bool done = end->done;
    task_unref(end);
    return done ? context->error : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    return observe(stream, true);
}

CUresult cuStreamQuery(CUstream stream)
{
    return observe(stream, false);
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id)
{
    ENTER_STREAM;
    GIVE(id, stream->id);
    return CUDA_SUCCESS;
}

CUresult cuStreamGetFlags(CUstream stream, unsigned *flags)
{
    ENTER_STREAM;
    GIVE(flags, stream->flags);
    return CUDA_SUCCESS;
}

CUresult cuStreamGetPriority(CUstream stream, int *priority)
{
    ENTER_STREAM;
    GIVE(priority, stream->priority);
    return CUDA_SUCCESS;
}

ABI(cuStreamGetDevice, CUstream stream, CUdevice *device)
{
    ENTER_STREAM;
    GIVE(device, stream->context->device);
    return CUDA_SUCCESS;
}

ABI(cuStreamGetCtx_v2, CUstream stream, CUcontext *context, void **green_context)
{
    ENTER_STREAM;
    GIVE(context, stream->context);
    GIVE(green_context, NULL);
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context)
{
    return abi_cuStreamGetCtx_v2(stream, context, NULL);
}
