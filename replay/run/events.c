// Events. A tape's event number stands for an event only until it is recorded again.
#include "replay/run/player.h"

struct live_event {
    CUevent handle;
    struct gpu *gpu;
    unsigned users; // the plan's event, and the threads that wait for it
};

static void release(struct live_event *event)
{
    if (event && --event->users == 0) {
        cuda.event_destroy(event->handle);
        g_free(event);
    }
}

static CUresult record(struct actor *actor, const struct step *step)
{
    CUstream stream = stream_use(actor, step)->handle;
    struct live_event *event = step->event->object.handle;
    // A thread that still waits for the old recording must not be made to wait for the new one.
    if (!event || event->gpu != actor->current || event->users > 1) {
        release(event);
        event = step->event->object.handle = g_new0(struct live_event, 1);
        *event = (struct live_event){.gpu = actor->current, .users = 1};
        CUresult result = cuda.event_create(&event->handle, CU_EVENT_DISABLE_TIMING);
        if (result)
            return result;
    }
    return cuda.event_record(event->handle, stream);
}

CUresult perform_event_call(struct actor *actor, const struct step *step)
{
    if (step->type == RECORD_EVENT_RECORD)
        return record(actor, step);
    struct live_event *event = step->event->object.handle;
    if (!event)
        return CUDA_SUCCESS;
    if (step->type == RECORD_STREAM_WAIT)
        return cuda.stream_wait(stream_use(actor, step)->handle, event->handle, 0);

    CUresult result;
    event->users++;
    if (step->type == RECORD_EVENT_SYNC)
        result = BLOCKING(actor, cuda.event_sync(event->handle));
    else
        for (unsigned pause = 5;
             (result = cuda.event_query(event->handle)) == CUDA_ERROR_NOT_READY;)
            actor_pause(actor, &pause);
    release(event);
    return result;
}
