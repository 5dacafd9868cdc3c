#include "tools/analysis/queued.h"

// A host runs only so far ahead of its GPU.
enum { RECENT_MAX = 64 };

// A match that all its ranks made and none was seen to finish.
struct open_match {
    uint32_t owners, count;
    bool held_up;
    struct {
        size_t rank;
        uint64_t position;
    } calls[];
};

struct rank_queue {
    uint64_t stuck_from; // the position of its first call that cannot finish, or UNKNOWN_NUMBER
    bool held_up;        // in a call that everyone made
    uint64_t count;
    struct recent {
        struct open_match *match;
        uint64_t position;
    } recent[RECENT_MAX];
};

struct queued {
    size_t rank_count;
    bool waits_for_unseen;
    struct rank_queue ranks[];
};

struct queued *queued_new(const struct run *run)
{
    // With one series of calls there is nothing to be queued behind.
    if (!run->process_count || run->processes[0]->origin != PROCESS_IMPORTED ||
        run_lane_count(run) < 2)
        return NULL;
    struct queued *queued = g_malloc0(sizeof *queued + run->rank_count * sizeof *queued->ranks);
    queued->rank_count = run->rank_count;
    for (size_t i = 0; i < run->rank_count; i++)
        queued->ranks[i].stuck_from = UNKNOWN_NUMBER;
    return queued;
}

static void release(struct open_match *match)
{
    if (match && --match->owners == 0)
        g_free(match);
}

void queued_free(struct queued *queued)
{
    for (size_t i = 0; queued && i < queued->rank_count; i++)
        for (size_t j = 0; j < RECENT_MAX; j++)
            release(queued->ranks[i].recent[j].match);
    g_free(queued);
}

static void note_stuck(struct queued *queued, const struct match *match)
{
    bool absent = false, unseen = false;
    for (uint32_t slot = 0; slot < match->size; slot++) {
        absent |= !match->calls[slot] && match_never_made(match, slot);
        unseen |= !member_observed(lane_member(match->lane, slot));
    }
    for (uint32_t i = 0; i < match->present; i++) {
        const struct call *call = match->made[i];
        uint64_t *stuck_from = &queued->ranks[call->rank->index].stuck_from;
        if (absent || (unseen && call_is_unfinished(call))) {
            *stuck_from = MIN(*stuck_from, call->position);
            queued->waits_for_unseen |= !absent;
        }
    }
}

void queued_see_match(struct queued *queued, const struct match *match)
{
    for (uint32_t i = 0; i < match->present; i++)
        if (!queued || match->made[i]->state == CALL_FINISHED)
            return;
    if (match->present < match->size) {
        note_stuck(queued, match);
        return;
    }
    struct open_match *open = g_malloc(sizeof *open + match->size * sizeof *open->calls);
    *open = (struct open_match){.owners = match->size, .count = match->size};
    for (uint32_t i = 0; i < match->size; i++) {
        const struct call *call = match->calls[i];
        struct rank_queue *rank = &queued->ranks[call->rank->index];
        struct recent *recent = &rank->recent[rank->count++ % RECENT_MAX];
        open->calls[i].rank = call->rank->index;
        open->calls[i].position = call->position;
        release(recent->match);
        *recent = (struct recent){open, call->position};
    }
}

// `work` holds the ranks whose stuck_from has moved.
static void hold_up(struct queued *queued, struct open_match *match, const struct rank_queue *by,
                    GPtrArray *work)
{
    match->held_up = true;
    for (uint32_t i = 0; i < match->count; i++) {
        struct rank_queue *rank = &queued->ranks[match->calls[i].rank];
        rank->held_up |= rank != by;
        if (match->calls[i].position < rank->stuck_from) {
            rank->stuck_from = match->calls[i].position;
            g_ptr_array_add(work, rank);
        }
    }
}

static void spread(struct queued *queued)
{
    g_autoptr(GPtrArray) work = g_ptr_array_new();
    for (size_t i = 0; i < queued->rank_count; i++)
        g_ptr_array_add(work, &queued->ranks[i]);
    while (work->len) {
        const struct rank_queue *rank = g_ptr_array_steal_index(work, work->len - 1);
        for (size_t i = 0; i < RECENT_MAX; i++) {
            const struct recent *recent = &rank->recent[i];
            if (recent->match && !recent->match->held_up && recent->position > rank->stuck_from)
                hold_up(queued, recent->match, rank, work);
        }
    }
}

static bool is_held_up(const struct queued *queued, const GArray *absentees, guint index)
{
    return queued->ranks[g_array_index(absentees, struct absentee, index).rank->index].held_up;
}

void queued_excuse(struct queued *queued, GArray *absentees)
{
    if (!queued)
        return;
    spread(queued);
    bool has_cause = queued->waits_for_unseen;
    for (guint i = 0; i < absentees->len; i++)
        has_cause |= !is_held_up(queued, absentees, i);
    for (guint i = absentees->len; has_cause && i-- > 0;)
        if (is_held_up(queued, absentees, i))
            g_array_remove_index(absentees, i);
}
