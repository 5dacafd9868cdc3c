// GPU progress by untimed events: the cheap mark, for operations without checksums.
#pragma once

#include "interpose/progress.h"

#include <cuda.h>
#include <pthread.h>

struct event_mark;
struct mark_lane;

// Of one context. All zeros is empty.
struct event_marks {
    pthread_mutex_t lock;
    struct event_mark *spare, *oldest, *newest;
    unsigned created;
    struct mark_lane *lanes; // the collector's own
};

// What one event stands for: a phase of `count` operations, numbered from `first`.
struct mark_claim {
    uint64_t first;
    uint32_t count;
    enum phase phase;
    int reason;
    // Holds as soon as the mark before it on the stream does, so it needs no event.
    bool follows;
};

// Records an event on the stream, whose context is current. If that fails, the operations are
// noted as unwatched.
bool event_marks_add(struct event_marks *marks, CUstream stream, uint32_t stream_id,
                     struct mark_claim claim);

// Whether there is anything for event_marks_collect(), which needs the context current.
bool event_marks_waiting(struct event_marks *marks);
void event_marks_collect(struct event_marks *marks);

// For when the context, and so its events, are gone.
void event_marks_forget(struct event_marks *marks);
