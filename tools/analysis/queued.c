#include "tools/analysis/queued.h"

#include "tools/analysis/words.h"

// A host runs only so far ahead of its GPU.
enum { RECENT_MAX = 64 };
// A log does not show what finished, so any of a rank's last calls may be waiting.
enum { LAST_CALLS = 16 };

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
    bool held_up;        // in a call that everyone made, or that a rank with no tape is part of
    uint64_t last_operation;
    const struct call *with_unseen; // its latest call of that second sort; held, or NULL
    uint64_t count;
    struct recent {
        struct open_match *match;
        uint64_t position;
    } recent[RECENT_MAX];
};

struct queued {
    size_t rank_count;
    const struct call *waiter; // one that may wait for a rank with no tape; held, or NULL
    GArray *excused;           // a rank set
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
    queued->excused = rank_set_new();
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
    if (!queued)
        return;
    for (size_t i = 0; i < queued->rank_count; i++) {
        call_release(queued->ranks[i].with_unseen);
        for (size_t j = 0; j < RECENT_MAX; j++)
            release(queued->ranks[i].recent[j].match);
    }
    call_release(queued->waiter);
    g_array_unref(queued->excused);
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
        struct rank_queue *rank = &queued->ranks[call->rank->index];
        if (absent || (unseen && call_is_unfinished(call)))
            rank->stuck_from = MIN(rank->stuck_from, call->position);
        if (unseen && !absent && call_is_unfinished(call)) {
            rank->held_up = true;
            queued->waiter = queued->waiter ?: call_hold(call);
        } else if (unseen && !call->process->watched &&
                   (!rank->with_unseen || rank->with_unseen->position < call->position)) {
            call_release(rank->with_unseen);
            rank->with_unseen = call_hold(call);
        }
    }
}

void queued_see_match(struct queued *queued, const struct match *match)
{
    for (uint32_t i = 0; i < match->present; i++) {
        const struct call *call = match->made[i];
        if (!queued || call->state == CALL_FINISHED)
            return;
        uint64_t *last = &queued->ranks[call->rank->index].last_operation;
        *last = MAX(*last, call->operation);
    }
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

static void suppose_wait(struct queued *queued, struct rank_queue *rank)
{
    const struct call *call = rank->with_unseen;
    if (!call || rank->last_operation - call->operation >= LAST_CALLS)
        return;
    rank->held_up = true;
    rank->stuck_from = MIN(rank->stuck_from, call->position);
    queued->waiter = queued->waiter ?: call_hold(call);
}

void queued_excuse(struct queued *queued, GArray *absentees)
{
    if (!queued)
        return;
    for (size_t i = 0; absentees->len && i < queued->rank_count; i++)
        suppose_wait(queued, &queued->ranks[i]);
    spread(queued);
    bool has_cause = queued->waiter != NULL;
    for (guint i = 0; i < absentees->len; i++)
        has_cause |= !is_held_up(queued, absentees, i);
    for (guint i = absentees->len; has_cause && i-- > 0;) {
        if (!is_held_up(queued, absentees, i))
            continue;
        rank_set_add(queued->excused, g_array_index(absentees, struct absentee, i).rank);
        g_array_remove_index(absentees, i);
    }
}

void queued_report_unseen(const struct queued *queued, struct inquiry *inquiry)
{
    if (!queued || !queued->waiter || inquiry->verdict->findings->len)
        return;
    g_autoptr(GArray) missing = rank_set_new();
    for (size_t i = 0; i < queued->rank_count; i++)
        if (!inquiry->run->ranks[i]->process)
            rank_set_add(missing, inquiry->run->ranks[i]);
    g_autofree char *summary = g_strdup_printf(
        "%s may wait for a rank that was not observed%s%s", words_call_on_comm(queued->waiter).text,
        missing->len ? ": the files lack " : "", missing->len ? words_ranks(missing).text : "");
    struct finding *finding =
        inquiry_add(inquiry, FINDING_RANK_ABSENT, CERTAINTY_SUSPECT, queued->waiter, summary);
    finding_show_call(finding, queued->waiter, "waits in ");
    for (size_t i = 0; i < queued->rank_count; i++)
        if (queued->ranks[i].stuck_from != UNKNOWN_NUMBER)
            finding_add_waiting(finding, inquiry->run->ranks[i]);
    if (queued->excused->len)
        finding_detail(finding,
                       "Others also made calls that %s did not, perhaps only because of that wait.",
                       words_ranks(queued->excused).text);
    finding_next(finding,
                 "add the missing files; a rank that could not write its own may be the cause");
}
