// Events. They are rc boxes, as a graph's event nodes outlive the handle.
#include "tests/sim/cuda/core.h"

static void event_clear(void *box)
{
    CUevent event = box;
    task_unref(event->recorded);
    g_ptr_array_unref(event->frontier);
}

void event_unref(CUevent event)
{
    g_rc_box_release_full(event, event_clear);
}

void event_mark(CUevent event, struct task *task)
{
    event->capture_id = 0;
    task_assign(&event->recorded, task);
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    ENTER_CONTEXT;
    REQUIRE(event && flags < 2 * CU_EVENT_INTERPROCESS);
    *event = g_rc_box_new0(struct CUevent_st);
    (*event)->context = context;
    (*event)->flags = flags;
    (*event)->frontier = g_ptr_array_new();
    handle_add(*event, HANDLE_EVENT);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
    ENTER;
    TRY(handle_check(event, HANDLE_EVENT));
    CUresult result = event->context->error;
    handle_remove(event);
    event_unref(event);
    return result;
}

static struct work *event_work(CUgraphNodeType type, CUevent event)
{
    struct work *work = work_new(type, event->context, (struct sim_work){0});
    work->event = g_rc_box_acquire(event);
    return work;
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags)
{
    ENTER_STREAM;
    TRY(handle_check(event, HANDLE_EVENT));
    if (event->context != stream->context)
        return CUDA_ERROR_INVALID_HANDLE;
    if (flags & CU_EVENT_RECORD_EXTERNAL)
        return stream->capture
                   ? capture_add(stream, event_work(CU_GRAPH_NODE_TYPE_EVENT_RECORD, event))
                   : CUDA_ERROR_ILLEGAL_STATE;
    if (stream->capture)
        return capture_record(stream, event);
    TRY(capture_check_legacy(stream));

    // Only a timed event takes a place in the hardware queue.
    bool timed = !(event->flags & CU_EVENT_DISABLE_TIMING);
    struct work *work = event_work(CU_GRAPH_NODE_TYPE_EVENT_RECORD, event);
    struct task *task = task_new(timed ? work : NULL);
    work_unref(work);
    stream_append(stream, task);
    event_mark(event, task);
    task_commit(task);
    task_unref(task);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    return cuEventRecordWithFlags(event, stream, CU_EVENT_RECORD_DEFAULT);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    ENTER_STREAM;
    TRY(handle_check(event, HANDLE_EVENT));
    if (flags & CU_EVENT_WAIT_EXTERNAL)
        return stream->capture
                   ? capture_add(stream, event_work(CU_GRAPH_NODE_TYPE_WAIT_EVENT, event))
                   : CUDA_ERROR_ILLEGAL_STATE;
    if (stream->capture || event->capture_id)
        return capture_wait(stream, event);
    TRY(capture_check_legacy(stream));
    struct task *task = task_new(NULL);
    task_after(task, event->recorded);
    if (event->recorded && !event->recorded->done)
        stream->after_kernel = false;
    stream_append(stream, task);
    task_commit(task);
    task_unref(task);
    return CUDA_SUCCESS;
}

static CUresult observe(CUevent event, bool wait)
{
    ENTER;
    TRY(handle_check(event, HANDLE_EVENT));
    TRY(capture_check_event(event));
    TRY(capture_check_unsafe_call());
    CUcontext context = event->context;
    TRY(context->error);
    if (!wait)
        return event->recorded && !event->recorded->done ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
    task_wait(event->recorded);
    return context->error;
}

CUresult cuEventQuery(CUevent event)
{
    return observe(event, false);
}

CUresult cuEventSynchronize(CUevent event)
{
    return observe(event, true);
}

static CUresult check_timed(CUevent event)
{
    TRY(handle_check(event, HANDLE_EVENT));
    TRY(capture_check_event(event));
    if (!event->recorded || event->flags & CU_EVENT_DISABLE_TIMING)
        return CUDA_ERROR_INVALID_HANDLE;
    return event->recorded->done ? event->context->error : CUDA_ERROR_NOT_READY;
}

ABI(cuEventElapsedTime_v2, float *milliseconds, CUevent start, CUevent end)
{
    ENTER;
    REQUIRE(milliseconds);
    TRY(check_timed(start));
    TRY(check_timed(end));
    *milliseconds = (float)(int64_t)(end->recorded->done_at - start->recorded->done_at) / 1e6F;
    return CUDA_SUCCESS;
}

ABI(cuEventElapsedTime, float *milliseconds, CUevent start, CUevent end)
{
    return abi_cuEventElapsedTime_v2(milliseconds, start, end);
}

static CUresult add_event_node(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                               size_t count, CUgraphNodeType type, CUevent event)
{
    ENTER;
    REQUIRE(node && !handle_check(graph, HANDLE_GRAPH));
    TRY(handle_check(event, HANDLE_EVENT));
    *node = graph_add(graph, event_work(type, event), dependencies, count);
    return CUDA_SUCCESS;
}

CUresult cuGraphAddEventRecordNode(CUgraphNode *node, CUgraph graph,
                                   const CUgraphNode *dependencies, size_t count, CUevent event)
{
    return add_event_node(node, graph, dependencies, count, CU_GRAPH_NODE_TYPE_EVENT_RECORD, event);
}

CUresult cuGraphAddEventWaitNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                                 size_t count, CUevent event)
{
    return add_event_node(node, graph, dependencies, count, CU_GRAPH_NODE_TYPE_WAIT_EVENT, event);
}
