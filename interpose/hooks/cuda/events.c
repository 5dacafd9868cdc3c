// Hooks the calls that order streams through events.
#include "interpose/base/inlining.h"
#include "interpose/hooks/cuda/cuda_hook.h"
#include "interpose/kernels/watch.h"
#include "interpose/track/capture.h"
#include "interpose/track/event.h"
#include "interpose/track/launches.h"

// Within a capture an event only links the graph's own nodes, unless it is marked as external.
CALL_PATH static void note_record(CUevent handle, CUstream stream_handle, bool external)
{
    struct stream *stream = stream_of(stream_handle, NULL);
    struct event *event = stream ? event_of(handle) : NULL;
    if (!event)
        return;
    struct capture *capture = capture_of_cuda_call(stream);
    if (!capture || external) {
        event->capture = 0;
    } else if (event->capture != capture_id(capture)) {
        event->capture = capture_id(capture);
        event->stand_in = capture_event_id(capture);
    }
    struct record record;
    call_init(&record, RECORD_EVENT_RECORD);
    record_set(&record, FIELD_EVENT, event->capture ? event->stand_in : event->id);
    if (!capture)
        pending_add(&event->pending);
    if (external)
        kernels_doubt_graphs();
    kernels_note_record(event, stream, capture);
    capture_or_queue(&record, stream, capture, external ? event : NULL);
}

static CUresult record_with_flags(CUresult (*real)(CUevent, CUstream, unsigned), CUstream zero,
                                  CUevent event, CUstream stream, unsigned flags)
{
    event_prefetch(event);
    CUresult result = CALL_REAL(real(event, stream, flags));
    if (!result)
        note_record(event, stream ?: zero, flags & CU_EVENT_RECORD_EXTERNAL);
    return result;
}

static CUresult record_plainly(CUresult (*real)(CUevent, CUstream), CUstream zero, CUevent event,
                               CUstream stream)
{
    event_prefetch(event);
    CUresult result = CALL_REAL(real(event, stream));
    if (!result)
        note_record(event, stream ?: zero, false);
    return result;
}

static CUresult wait_for(CUresult (*real)(CUstream, CUevent, unsigned), CUstream zero,
                         CUstream stream_handle, CUevent handle, unsigned flags)
{
    // Looked up first, as the wait may draw the stream into a capture, where it cannot be asked.
    struct stream *stream = stream_of(stream_handle ?: zero, NULL);
    launches_note();
    CUresult result = CALL_REAL(real(stream_handle, handle, flags));
    struct event *event =
        flags & CU_EVENT_WAIT_EXTERNAL && !result ? event_of(handle) : event_find(handle);
    // Another process may have recorded it, after waiting for any work of this one.
    if (!event)
        kernels_doubt_order();
    if (result || !stream || !event)
        return result;
    struct capture *capture = capture_of_cuda_call(stream);
    bool internal = capture && event->capture == capture_id(capture);
    struct record record;
    call_init(&record, RECORD_STREAM_WAIT);
    record_set(&record, FIELD_EVENT, internal ? event->stand_in : event->id);
    if (capture && !internal)
        kernels_doubt_graphs();
    kernels_note_wait(stream, event, capture, (uint32_t)record_get(&record, FIELD_STACK, 0));
    capture_or_queue(&record, stream, capture, NULL);
    return result;
}

static CUresult destroy(CUresult (*real)(CUevent), CUevent handle)
{
    event_forget(handle);
    return real(handle);
}

// clang-format off
CUDA_STREAM_HOOK(cuEventRecord, _ptsz, "cuEventRecord", 2000, record_plainly, (CUevent event, CUstream stream), (event, stream))
CUDA_STREAM_HOOK(cuEventRecordWithFlags, _ptsz, "cuEventRecordWithFlags", 11010, record_with_flags, (CUevent event, CUstream stream, unsigned flags), (event, stream, flags))
CUDA_STREAM_HOOK(cuStreamWaitEvent, _ptsz, "cuStreamWaitEvent", 3020, wait_for, (CUstream stream, CUevent event, unsigned flags), (stream, event, flags))
CUDA_END_HOOK(cuEventDestroy_v2, "cuEventDestroy", 4000, destroy, (CUevent event), (event))
// clang-format on
