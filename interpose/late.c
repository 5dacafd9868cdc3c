#include "interpose/late.h"
#include "interpose/marks.h"
#include "interpose/recorder.h"
#include "interpose/stream.h"

#include <stdlib.h>

void late_keep(struct comm *comm, const struct operation *operations, size_t count)
{
    comm->async_result = NCCL_IN_PROGRESS;
    late_abandon(comm);
    struct operation *late = calloc(count, sizeof(*late));
    if (!late) {
        recorder_out_of_memory();
        return;
    }
    for (size_t i = 0; i < count; i++) {
        late[i] = operations[i];
        late[i].stream_work = late[i].stream ? late[i].stream->work : 0;
    }
    pthread_mutex_lock(&comm->lock);
    comm->late = late;
    comm->late_count = count;
    comm->late_number = late->number;
    pthread_mutex_unlock(&comm->lock);
}

// A per-thread stream has another meaning in the thread that polls.
static bool streams_are_as_left(const struct comm *comm)
{
    for (const struct operation *operation = comm->late; operation < comm->late + comm->late_count;
         operation++) {
        const struct stream *stream = operation->stream;
        if (stream && (stream->work != operation->stream_work ||
                       stream->kind == STREAM_PER_THREAD || !stream->entry.handle))
            return false;
    }
    return true;
}

// The lock is held over the launch, so that a second thread that polls cannot go on before it.
static void settle(struct comm *comm, uint64_t number, bool enqueued)
{
    pthread_mutex_lock(&comm->lock);
    if (number && comm->late_number == number) {
        if (enqueued && streams_are_as_left(comm))
            marks_after(comm->late, comm->late_count);
        else
            marks_abandon(comm->late, comm->late_count, REASON_LATE_ENQUEUE);
        free(comm->late);
        comm->late = NULL;
        comm->late_number = 0;
    }
    pthread_mutex_unlock(&comm->lock);
}

void late_finish(struct comm *comm, uint64_t number)
{
    settle(comm, number, true);
}

void late_abandon(struct comm *comm)
{
    if (comm->late_number)
        settle(comm, comm->late_number, false);
}
