#include "interpose/event_marks.h"
#include "interpose/driver.h"

#include <stdlib.h>

enum { EVENTS_MAX = 1 << 15 };

struct event_mark {
    struct event_mark *next;
    CUevent event;
    uint32_t stream;
    struct mark_claim claim;
};

// The marks of one stream, which complete in order.
struct mark_lane {
    struct mark_lane *next;
    uint32_t stream;
    struct event_mark *oldest, *newest;
};

static void give_back(struct event_marks *marks, struct event_mark *first, struct event_mark *last)
{
    pthread_mutex_lock(&marks->lock);
    last->next = marks->spare;
    marks->spare = first;
    pthread_mutex_unlock(&marks->lock);
}

static struct event_mark *take(struct event_marks *marks)
{
    pthread_mutex_lock(&marks->lock);
    struct event_mark *mark = marks->spare;
    if (mark)
        marks->spare = mark->next;
    // The collector, on another core, had it last.
    __builtin_prefetch(marks->spare, 1);
    bool create = !mark && marks->created < EVENTS_MAX;
    marks->created += create;
    pthread_mutex_unlock(&marks->lock);
    if (create && (mark = malloc(sizeof(*mark))) &&
        driver.event_create(&mark->event, CU_EVENT_DISABLE_TIMING)) {
        free(mark);
        return NULL;
    }
    return mark;
}

static void append(struct event_mark **oldest, struct event_mark **newest, struct event_mark *mark)
{
    mark->next = NULL;
    *(*oldest ? &(*newest)->next : oldest) = mark;
    *newest = mark;
}

static void give_up(struct mark_claim claim)
{
    for (uint32_t i = 0; i < claim.count; i++)
        progress_note(claim.first + i, PHASE_UNWATCHED, REASON_NO_ROOM);
}

bool event_marks_add(struct event_marks *marks, CUstream stream, uint32_t stream_id,
                     struct mark_claim claim)
{
    struct event_mark *mark = take(marks);
    if (!mark || (!claim.follows && driver.event_record(mark->event, stream))) {
        if (mark)
            give_back(marks, mark, mark);
        give_up(claim);
        return false;
    }
    mark->stream = stream_id;
    mark->claim = claim;
    pthread_mutex_lock(&marks->lock);
    append(&marks->oldest, &marks->newest, mark);
    pthread_mutex_unlock(&marks->lock);
    return true;
}

static struct mark_lane *lane_of(struct event_marks *marks, uint32_t stream)
{
    struct mark_lane **link = &marks->lanes;
    while (*link && (*link)->stream != stream)
        link = &(*link)->next;
    if (!*link && (*link = calloc(1, sizeof(**link))))
        (*link)->stream = stream;
    return *link;
}

bool event_marks_waiting(struct event_marks *marks)
{
    pthread_mutex_lock(&marks->lock);
    struct event_mark *mark = marks->oldest;
    marks->oldest = NULL;
    pthread_mutex_unlock(&marks->lock);
    for (struct event_mark *next; mark; mark = next) {
        next = mark->next;
        struct mark_lane *lane = lane_of(marks, mark->stream);
        if (lane) {
            append(&lane->oldest, &lane->newest, mark);
        } else {
            give_up(mark->claim);
            give_back(marks, mark, mark);
        }
    }
    return marks->lanes != NULL;
}

static struct event_mark *last_event_within(struct event_mark *first, unsigned count,
                                            const struct event_mark *end)
{
    struct event_mark *found = first;
    for (struct event_mark *mark = first; count-- && mark != end; mark = mark->next)
        found = mark->claim.follows ? found : mark;
    return found;
}

// Each query takes a lock of the driver that the job's launches need, so a long lane is searched in
// strides that shrink.
static struct event_mark *last_complete(const struct mark_lane *lane)
{
    struct event_mark *complete = NULL, *incomplete = NULL;
    for (unsigned stride = 256; stride; stride /= 4) {
        for (struct event_mark *probe;
             (probe = complete ? complete->next : lane->oldest) != incomplete;) {
            if (!probe->claim.follows)
                probe = last_event_within(probe, stride, incomplete);
            if (!probe->claim.follows && driver.event_query(probe->event)) {
                incomplete = probe;
                break;
            }
            complete = probe;
        }
    }
    return complete;
}

static void collect_lane(struct event_marks *marks, struct mark_lane *lane)
{
    struct event_mark *first = lane->oldest, *last = last_complete(lane);
    if (!last)
        return;
    lane->oldest = last->next;
    for (const struct event_mark *mark = first; mark != lane->oldest; mark = mark->next)
        for (uint32_t i = 0; i < mark->claim.count; i++)
            progress_note(mark->claim.first + i, mark->claim.phase, mark->claim.reason);
    give_back(marks, first, last);
}

void event_marks_collect(struct event_marks *marks)
{
    for (struct mark_lane **link = &marks->lanes, *lane; (lane = *link);) {
        collect_lane(marks, lane);
        if (lane->oldest) {
            link = &lane->next;
        } else {
            *link = lane->next;
            free(lane);
        }
    }
}

static void free_marks(struct event_mark *mark)
{
    for (struct event_mark *next; mark; mark = next) {
        next = mark->next;
        free(mark);
    }
}

void event_marks_forget(struct event_marks *marks)
{
    event_marks_waiting(marks);
    for (struct mark_lane *lane; (lane = marks->lanes); free(lane)) {
        marks->lanes = lane->next;
        for (const struct event_mark *mark = lane->oldest; mark; mark = mark->next)
            give_up(mark->claim);
        free_marks(lane->oldest);
    }
    pthread_mutex_lock(&marks->lock);
    free_marks(marks->spare);
    marks->spare = NULL;
    pthread_mutex_unlock(&marks->lock);
}
