// Stream capture, and the calls that it forbids.
#include "tests/sim/cuda/core.h"

struct capture {
    uint64_t id;
    CUstreamCaptureMode mode;
    pthread_t thread;
    bool invalidated;
    CUgraph graph;
    // The stream that began it comes first.
    GPtrArray *streams;
};

static GList *captures;
static __thread CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static CUresult invalidate(struct capture *capture, CUresult reason)
{
    capture->invalidated = true;
    return reason;
}

static struct capture *find_capture(uint64_t id)
{
    for (GList *link = captures; link; link = link->next)
        if (((struct capture *)link->data)->id == id)
            return link->data;
    return NULL;
}

CUresult capture_check_unsafe_call(void)
{
    CUresult result = CUDA_SUCCESS;
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return result;
    for (GList *link = captures; link; link = link->next) {
        struct capture *capture = link->data;
        bool own = pthread_equal(capture->thread, pthread_self());
        if (own ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                      thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL)
            result = invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return result;
}

CUresult capture_check_context(CUcontext context)
{
    CUresult result = CUDA_SUCCESS;
    for (guint i = 0; captures && i < context->streams->len; i++) {
        CUstream stream = context->streams->pdata[i];
        if (stream->capture)
            result = invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return result;
}

// The capture that `stream` would depend on by being the legacy stream.
static struct capture *implied_capture(CUstream stream)
{
    if (!captures || stream != stream->context->legacy)
        return NULL;
    for (guint i = 0; i < stream->context->streams->len; i++) {
        CUstream other = stream->context->streams->pdata[i];
        if (other->capture && !(other->flags & CU_STREAM_NON_BLOCKING))
            return other->capture;
    }
    return NULL;
}

CUresult capture_check_legacy(CUstream stream)
{
    struct capture *capture = implied_capture(stream);
    return capture ? invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) : CUDA_SUCCESS;
}

CUresult capture_check_outside(CUstream stream)
{
    if (stream->capture)
        return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return capture_check_legacy(stream);
}

CUresult capture_check_event(CUevent event)
{
    if (!event->capture_id)
        return CUDA_SUCCESS;
    struct capture *capture = find_capture(event->capture_id);
    return capture ? invalidate(capture, CUDA_ERROR_CAPTURED_EVENT) : CUDA_ERROR_INVALID_VALUE;
}

static void add_to_frontier(GPtrArray *frontier, const CUgraphNode *nodes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!g_ptr_array_find(frontier, nodes[i], NULL))
            g_ptr_array_add(frontier, nodes[i]);
}

CUresult capture_add(CUstream stream, struct work *work)
{
    if (stream->capture->invalidated) {
        work_unref(work);
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    }
    GPtrArray *frontier = stream->frontier;
    CUgraphNode node =
        graph_add(stream->capture->graph, work, (CUgraphNode *)frontier->pdata, frontier->len);
    g_ptr_array_set_size(frontier, 0);
    g_ptr_array_add(frontier, node);
    return CUDA_SUCCESS;
}

CUresult capture_record(CUstream stream, CUevent event)
{
    if (stream->capture->invalidated)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    event->capture_id = stream->capture->id;
    g_ptr_array_set_size(event->frontier, 0);
    g_ptr_array_extend(event->frontier, stream->frontier, NULL, NULL);
    return CUDA_SUCCESS;
}

static void join(struct capture *capture, CUstream stream)
{
    stream->capture = capture;
    g_ptr_array_set_size(stream->frontier, 0);
    g_ptr_array_add(capture->streams, stream);
}

CUresult capture_wait(CUstream stream, CUevent event)
{
    if (!event->capture_id)
        return event->recorded ? invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION)
                               : CUDA_SUCCESS;
    struct capture *capture = find_capture(event->capture_id);
    REQUIRE(capture);
    if (stream == stream->context->legacy)
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (stream->capture && stream->capture != capture)
        return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
    if (!stream->capture)
        join(capture, stream);
    add_to_frontier(stream->frontier, (CUgraphNode *)event->frontier->pdata, event->frontier->len);
    return capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    ENTER_STREAM;
    REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    if (stream == stream->context->legacy)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    struct capture *capture = g_new(struct capture, 1);
    *capture =
        (struct capture){next_id(), mode, pthread_self(), false, graph_new(), g_ptr_array_new()};
    captures = g_list_prepend(captures, capture);
    join(capture, stream);
    return CUDA_SUCCESS;
}

ABI(cuStreamBeginCapture, CUstream stream)
{
    return cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

static void mark(bool *marks, const GPtrArray *nodes)
{
    for (guint i = 0; i < nodes->len; i++)
        marks[((CUgraphNode)nodes->pdata[i])->index] = true;
}

// Whether the first stream has waited for the work of all the others.
static bool is_joined(const struct capture *capture)
{
    const GPtrArray *nodes = capture->graph->nodes;
    bool *awaited = g_new0(bool, nodes->len + 1);
    mark(awaited, ((CUstream)capture->streams->pdata[0])->frontier);
    for (guint i = nodes->len; i-- > 0;)
        if (awaited[i])
            mark(awaited, ((CUgraphNode)nodes->pdata[i])->dependencies);
    bool joined = true;
    for (guint i = 1; i < capture->streams->len; i++) {
        const GPtrArray *frontier = ((CUstream)capture->streams->pdata[i])->frontier;
        for (guint k = 0; k < frontier->len; k++)
            joined &= awaited[((CUgraphNode)frontier->pdata[k])->index];
    }
    g_free(awaited);
    return joined;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    ENTER_STREAM;
    struct capture *capture = stream->capture;
    if (!capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    if (capture->streams->pdata[0] != stream)
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        !pthread_equal(capture->thread, pthread_self()))
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);

    CUresult result = capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                      : is_joined(capture) ? CUDA_SUCCESS
                                           : CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
    GIVE(graph, result == CUDA_SUCCESS ? capture->graph : NULL);
    if (result != CUDA_SUCCESS || !graph)
        graph_free(capture->graph);
    for (guint i = 0; i < capture->streams->len; i++)
        ((CUstream)capture->streams->pdata[i])->capture = NULL;
    captures = g_list_remove(captures, capture);
    g_ptr_array_unref(capture->streams);
    g_free(capture);
    return result;
}

ABI(cuStreamGetCaptureInfo_v3, CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
    CUgraph *graph, const CUgraphNode **dependencies, const void **edges, size_t *count)
{
    ENTER_STREAM;
    REQUIRE(status);
    if (implied_capture(stream))
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    const struct capture *capture = stream->capture;
    *status = !capture               ? CU_STREAM_CAPTURE_STATUS_NONE
              : capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                     : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (*status == CU_STREAM_CAPTURE_STATUS_ACTIVE) {
        GIVE(id, capture->id);
        GIVE(graph, capture->graph);
        GIVE(dependencies, (CUgraphNode *)stream->frontier->pdata);
        GIVE(edges, NULL);
        GIVE(count, stream->frontier->len);
    }
    return CUDA_SUCCESS;
}

ABI(cuStreamGetCaptureInfo_v2, CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
    CUgraph *graph, const CUgraphNode **dependencies, size_t *count)
{
    return abi_cuStreamGetCaptureInfo_v3(stream, status, id, graph, dependencies, NULL, count);
}

ABI(cuStreamGetCaptureInfo, CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id)
{
    return abi_cuStreamGetCaptureInfo_v2(stream, status, id, NULL, NULL, NULL);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    return abi_cuStreamGetCaptureInfo(stream, status, NULL);
}

ABI(cuStreamUpdateCaptureDependencies, CUstream stream, CUgraphNode *dependencies, size_t count,
    unsigned flags)
{
    ENTER_STREAM;
    if (!stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    // The caller may pass the frontier's own array back.
    g_autoptr(GPtrArray) old = stream->frontier;
    stream->frontier = flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES
                           ? g_ptr_array_new()
                           : g_ptr_array_copy(old, NULL, NULL);
    add_to_frontier(stream->frontier, dependencies, count);
    return CUDA_SUCCESS;
}

ABI(cuStreamUpdateCaptureDependencies_v2, CUstream stream, CUgraphNode *dependencies,
    const void *edges, size_t count, unsigned flags)
{
    (void)edges;
    return abi_cuStreamUpdateCaptureDependencies(stream, dependencies, count, flags);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    ENTER;
    REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}
