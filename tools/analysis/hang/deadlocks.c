#include "tools/analysis/hang/deadlocks.h"

#include "format/schema/facts.h"
#include "tools/analysis/hang/doings.h"
#include "tools/analysis/hang/habits.h"
#include "tools/base/words.h"

enum { KEPT_MAX = 8, STEPS_SHOWN = 6 };

// No protocol of NCCL buffers a message this large.
static const uint64_t UNBUFFERED_BYTES = 16 << 20;

struct known_circle {
    uint64_t key, order, times;
    GArray *steps;
    const struct call *buffered;
    GArray *ranks; // of all circles through the same call sites
    struct finding *finding;
    // In a circle of two collectives: each rank's call of the one that was matched first, and then
    // the ranks that made that one first, and those that made it second.
    GHashTable *first_calls;
    GArray *sides[2];
    bool lacks_calls; // so some ranks are on neither side
};

struct deadlocks {
    struct diagnosis_state *diagnosis;
    GPtrArray *kept;
    struct repeats deadlocks;
};

static const struct circle_step *step_at(const GArray *steps, guint index)
{
    return &g_array_index(steps, struct circle_step, index);
}

static void kept_free(void *pointer)
{
    struct known_circle *kept = pointer;
    for (guint i = 0; i < kept->steps->len; i++) {
        call_release(step_at(kept->steps, i)->waiter);
        call_release(step_at(kept->steps, i)->wanted);
        call_release(step_at(kept->steps, i)->via);
    }
    g_array_unref(kept->steps);
    g_array_unref(kept->ranks);
    g_hash_table_unref(kept->first_calls);
    g_array_unref(kept->sides[0]);
    g_array_unref(kept->sides[1]);
    g_free(kept);
}

struct deadlocks *deadlocks_new(struct diagnosis_state *diagnosis)
{
    struct deadlocks *deadlocks = g_new0(struct deadlocks, 1);
    deadlocks->diagnosis = diagnosis;
    deadlocks->kept = g_ptr_array_new_with_free_func(kept_free);
    return deadlocks;
}

void deadlocks_free(struct deadlocks *deadlocks)
{
    if (!deadlocks)
        return;
    g_ptr_array_unref(deadlocks->kept);
    repeats_clear(&deadlocks->deadlocks);
    g_free(deadlocks);
}

static bool was_cut_by_abort(const struct circle *circle)
{
    for (size_t i = 0; i < circle->count; i++)
        if (circle->steps[i].waiter->state == CALL_ABORTED)
            return true;
    return false;
}

void deadlocks_see(struct deadlocks *deadlocks, const struct circle *circle)
{
    const struct call *buffered = circle->buffered;
    if (buffered && buffered->count == 0)
        return;
    for (size_t i = 0; buffered && i < circle->count; i++)
        if (call_is_unfinished(circle->steps[i].waiter))
            return;
    if (buffered ? buffered->aborted != UNKNOWN_NUMBER || buffered->after_abort
                 : !was_cut_by_abort(circle))
        return;
    uint64_t key = buffered ? stack_site(buffered->stack) + buffered->type : 0;
    struct known_circle *kept = NULL;
    for (guint i = 0; i < deadlocks->kept->len; i++)
        if (((struct known_circle *)deadlocks->kept->pdata[i])->key == key)
            kept = deadlocks->kept->pdata[i];
    if (!kept && deadlocks->kept->len == KEPT_MAX)
        return;
    if (!kept) {
        kept = g_new(struct known_circle, 1);
        *kept = (struct known_circle){
            .key = key,
            .order = deadlocks->diagnosis->order,
            .steps = g_array_new(false, false, sizeof(struct circle_step)),
            .buffered = buffered,
            .ranks = rank_set_new(),
            .first_calls = g_hash_table_new_full(NULL, NULL, NULL, call_release_notify),
            .sides = {rank_set_new(), rank_set_new()},
        };
        for (size_t i = 0; i < circle->count; i++) {
            struct circle_step step = circle->steps[i];
            step = (struct circle_step){call_hold(step.waiter), step.holder, call_hold(step.wanted),
                                        call_hold(step.via)};
            g_array_append_val(kept->steps, step);
        }
        g_ptr_array_add(deadlocks->kept, kept);
    }
    kept->times++;
    for (size_t i = 0; i < circle->count; i++)
        rank_set_add(kept->ranks, circle->steps[i].holder);
}

static bool is_waiting_at(const struct circle_step *step, const struct comm *comm, uint64_t place)
{
    return step->waiter->member->comm == comm && step->waiter->place == place;
}

static bool is_step_of_two(const struct known_circle *kept, const struct match *match)
{
    if (kept->buffered || kept->steps->len != 2 || match->lane->messages)
        return false;
    for (guint i = 0; i < 2; i++) {
        const struct circle_step *step = step_at(kept->steps, i);
        if (is_collective(step->waiter->type) &&
            is_waiting_at(step, match->first->member->comm, match->place))
            return true;
    }
    return false;
}

void deadlocks_see_match(struct deadlocks *deadlocks, const struct match *match)
{
    for (guint i = 0; i < deadlocks->kept->len; i++) {
        struct known_circle *kept = deadlocks->kept->pdata[i];
        if (!is_step_of_two(kept, match))
            continue;
        kept->lacks_calls |= match->present < match->size;
        for (uint32_t j = 0; j < match->present; j++) {
            const struct call *call = match->made[j];
            const struct call *other = g_hash_table_lookup(kept->first_calls, call->rank);
            if (other)
                rank_set_add(kept->sides[call->position < other->position], call->rank);
            else
                g_hash_table_insert(kept->first_calls, (void *)call->rank, (void *)call_hold(call));
        }
    }
}

// What the holder's host is doing, where no call of its own tells that.
static const struct whereabouts *sampled_holder(const struct diagnosis_state *diagnosis,
                                                const struct circle_step *step)
{
    const struct whereabouts *seen = waits_whereabouts(diagnosis->waits, step->holder);
    return !step->via && !step->wanted && seen->lead && !seen->blocked_in ? seen : NULL;
}

static struct words hindrance(const struct circle_step *step, const struct whereabouts *sampled,
                              const struct call *next)
{
    if (sampled && sampled->in_driver)
        return words_format("whose host is blocked in %.60s behind", sampled->in_driver);
    if (step->via && step->via->type == RECORD_STREAM_WAIT)
        return words_format("whose stream waits for an event that follows");
    if (step->via && step->via != next && step->via->type != RECORD_GROUP_END)
        return words_format(step->wanted ? "whose host waits in %s for"
                                         : "which has not made its call and waits in %s for",
                            record_table[step->via->type].name);
    if (step->wanted && step->wanted->state != CALL_CALLED)
        return words_format("whose call is queued behind");
    if (next->state == CALL_CALLED || is_creation(next->type))
        return words_format("whose host is stuck in");
    return words_format("which has not made the call and may be waiting for");
}

static const struct comm *comm_of(const struct call *call)
{
    return (call->member ?: call_parent(call))->comm;
}

static void describe(const struct diagnosis_state *diagnosis, struct finding *finding,
                     const GArray *steps)
{
    for (guint i = 0; i < steps->len; i++) {
        const struct circle_step *step = step_at(steps, i);
        const struct call *next = step_at(steps, (i + 1) % steps->len)->waiter;
        finding_add_call(finding, step->waiter,
                         words_format("%s on communicator %zu", words_function(step->waiter),
                                      comm_of(step->waiter)->index)
                             .text);
        if (step->via && step->via != next)
            finding_show_call(finding, step->via, "held up by ");
        const struct whereabouts *sampled = sampled_holder(diagnosis, step);
        if (sampled)
            doings_show(diagnosis, finding, step->holder);
        if (i < STEPS_SHOWN)
            finding_detail(finding, "Step %u: in %s, %s waits for %s, %s step %u.", i + 1,
                           words_format("%s on communicator %zu",
                                        words_call_alone(step->waiter).text,
                                        comm_of(step->waiter)->index)
                               .text,
                           words_rank(step->waiter->rank).text, words_rank(step->holder).text,
                           hindrance(step, sampled, next).text, (i + 1) % steps->len + 1);
    }
    if (steps->len > STEPS_SHOWN)
        finding_detail(finding, "The circle closes after %s.",
                       words_plural(steps->len - STEPS_SHOWN, "more step").text);
}

static bool is_all(const GArray *steps, bool (*test)(enum record_type))
{
    for (guint i = 0; i < steps->len; i++)
        if (!test(step_at(steps, i)->waiter->type))
            return false;
    return true;
}

static struct finding *report(struct deadlocks *deadlocks, enum finding_kind kind, bool proven,
                              const GArray *steps)
{
    g_autoptr(GArray) ranks = rank_set_new();
    for (guint i = 0; i < steps->len; i++) {
        rank_set_add(ranks, step_at(steps, i)->holder);
        proven &= !process_fact(step_at(steps, i)->waiter->process, FACT_UNSEEN_GROUPS);
    }
    const struct call *first = step_at(steps, 0)->waiter;
    bool alone = ranks->len == 1, latent = kind == FINDING_LATENT_DEADLOCK;
    g_autofree char *summary =
        g_strdup_printf("%s %s for %s in a circle through %s", words_ranks(ranks).text,
                        latent  ? "can wait"
                        : alone ? "waits"
                                : "wait",
                        alone ? "itself" : "one another", words_call_on_comm(first).text);
    struct finding *finding = diagnosis_add(
        deadlocks->diagnosis, kind, proven ? BASIS_OBSERVED : BASIS_INFERRED, first, summary);
    finding->replayable = true;
    describe(deadlocks->diagnosis, finding, steps);
    if (!is_all(steps, is_message))
        finding_next(finding, "make the same calls, in the same order, on all ranks");
    else if (first->place == 0 && first->state == CALL_CALLED && steps->len > 2)
        finding_next(finding, "the first message between two ranks blocks until both connect, so "
                              "exchange one between each such pair at the start");
    else if (first->group)
        finding_next(finding,
                     "check that each send of the group has its receive in the peer's group");
    else
        finding_next(finding,
                     "put these sends and receives in one group, or let one side receive first");
    return finding;
}

static bool is_inside(const struct participant *participant)
{
    return participant->role == PARTICIPANT_WAITING || participant->role == PARTICIPANT_IN_CALL;
}

static GArray *ranks_in_role(const struct wait_point *point, bool inside)
{
    GArray *ranks = rank_set_new();
    for (uint32_t i = 0; i < point->count; i++) {
        const struct participant *participant = &point->participants[i];
        if (inside ? is_inside(participant)
                   : participant->role == PARTICIPANT_ABSENT ||
                         participant->role == PARTICIPANT_BEHIND)
            rank_set_add(ranks, participant->rank);
    }
    return ranks;
}

// Sorts the ranks that are needed both in the collective `hub` and in `site` by where they are.
static void take_sides(const struct wait_point *point, const GArray *in_hub,
                       const GArray *not_in_hub, GArray *hub_first, GArray *site_first)
{
    bool held_by_hub = false;
    for (uint32_t i = 0; i < point->count; i++) {
        const struct participant *participant = &point->participants[i];
        if ((participant->role == PARTICIPANT_ABSENT || participant->role == PARTICIPANT_BEHIND) &&
            rank_set_has(in_hub, participant->rank->number)) {
            rank_set_add(hub_first, participant->rank);
            held_by_hub = true;
        }
    }
    for (uint32_t i = 0; held_by_hub && i < point->count; i++)
        if (is_inside(&point->participants[i]) &&
            rank_set_has(not_in_hub, point->participants[i].rank->number))
            rank_set_add(site_first, point->participants[i].rank);
}

static void blame_lone_side(const struct run *run, struct finding *finding, const GArray *first,
                            const GArray *second)
{
    const GArray *few = first->len < second->len ? first : second;
    if (few->len != 1 || first->len + second->len < 3)
        return;
    claim_against(finding, run_rank(run, g_array_index(few, int32_t, 0)));
    finding_detail(finding, "Only %s takes these calls in its order.", words_ranks(few).text);
}

// A collective crosses another one, or some messages, and one rank alone takes them in its order.
static void blame_lone_rank(const struct run *run, struct finding *finding,
                            const struct cause *cause)
{
    const struct wait_point *hub = NULL;
    guint collectives = 0;
    for (guint i = 0; i < cause->points->len; i++) {
        const struct wait_point *point = cause->points->pdata[i];
        if (!point->lane || !point->lane->messages) {
            hub = point;
            collectives++;
        }
    }
    if (!hub || (collectives > 1 && cause->points->len > 2))
        return;
    g_autoptr(GArray) in_hub = ranks_in_role(hub, true);
    g_autoptr(GArray) not_in_hub = ranks_in_role(hub, false);
    g_autoptr(GArray) first = rank_set_new();
    g_autoptr(GArray) second = rank_set_new();
    for (guint i = 0; i < cause->points->len; i++)
        if (cause->points->pdata[i] != hub)
            take_sides(cause->points->pdata[i], in_hub, not_in_hub, first, second);
    blame_lone_side(run, finding, first, second);
}

// Two ranks make no majority, but one may have left out a kernel, or a call, that it always made.
static void blame_broken_habit(const struct run *run, struct finding *finding, const GArray *steps)
{
    if (finding->against->len || steps->len != 2 || !is_all(steps, is_collective))
        return;
    const struct call *calls[] = {step_at(steps, 0)->waiter, step_at(steps, 1)->waiter};
    if (comm_of(calls[0])->outside_nccl == comm_of(calls[1])->outside_nccl)
        return;
    enum habit habits[] = {habit_of_using(run, calls[0], comm_of(calls[1])),
                           habit_of_using(run, calls[1], comm_of(calls[0]))};
    for (int i = 0; i < 2; i++) {
        if (habits[i] != HABIT_BROKEN || habits[!i] != HABIT_KEPT)
            continue;
        claim_against(finding, calls[i]->rank);
        finding_detail(finding, "In every earlier round, %s came to %s before this %s.",
                       words_rank(calls[i]->rank).text, words_function(calls[!i]),
                       words_function(calls[i]));
    }
}

struct finding *deadlocks_report(struct deadlocks *deadlocks, const struct cause *cause)
{
    const struct call *first = step_at(cause->steps, 0)->waiter;
    bool may_add;
    uint64_t key = stack_site(first->stack) + first->type;
    struct finding *finding = repeats_find(&deadlocks->deadlocks, key, &may_add);
    if (!may_add)
        return finding;
    bool joining = is_all(cause->steps, is_creation);
    finding = report(deadlocks, joining ? FINDING_INIT_INCOMPLETE : FINDING_DEADLOCK, cause->sure,
                     cause->steps);
    finding->order = ((const struct wait_point *)cause->points->pdata[0])->order;
    if (joining)
        finding_next(finding, "check that all ranks use the same unique id, and make their "
                              "communicators in the same order");
    blame_lone_rank(deadlocks->diagnosis->run, finding, cause);
    blame_broken_habit(deadlocks->diagnosis->run, finding, cause->steps);
    repeats_add(&deadlocks->deadlocks, key, finding);
    return finding;
}

struct finding *deadlocks_explain(struct deadlocks *deadlocks, const struct wait_point *point)
{
    for (guint i = 0; point->hung && point->lane && i < deadlocks->kept->len; i++) {
        struct known_circle *kept = deadlocks->kept->pdata[i];
        bool on_it = false, outlived = false;
        for (guint j = 0; !kept->buffered && j < kept->steps->len; j++) {
            const struct circle_step *step = step_at(kept->steps, j);
            on_it |= is_waiting_at(step, point->comm, point->place);
            outlived |= step->waiter->state == CALL_FINISHED || step->wanted->input.seen;
        }
        if (!on_it || !outlived)
            continue;
        if (!kept->finding) {
            kept->finding = report(deadlocks, FINDING_DEADLOCK, true, kept->steps);
            kept->finding->order = kept->order;
            const struct run *run = deadlocks->diagnosis->run;
            if (!kept->lacks_calls)
                blame_lone_side(run, kept->finding, kept->sides[0], kept->sides[1]);
            blame_broken_habit(run, kept->finding, kept->steps);
        }
        return kept->finding;
    }
    return NULL;
}

static bool rests_on_a_bad_pairing(const struct diagnosis_state *diagnosis,
                                   const struct known_circle *kept)
{
    for (guint i = 0; i < kept->steps->len; i++) {
        const struct circle_step *step = step_at(kept->steps, i);
        if (diagnosis->of_comm[step->waiter->member->comm->index] ||
            diagnosis->of_rank[step->holder->index])
            return true;
    }
    return false;
}

void deadlocks_finish(struct deadlocks *deadlocks)
{
    for (guint i = 0; i < deadlocks->kept->len; i++) {
        const struct known_circle *kept = deadlocks->kept->pdata[i];
        if (!kept->buffered || rests_on_a_bad_pairing(deadlocks->diagnosis, kept))
            continue;
        uint64_t bytes = call_segment_bytes(kept->buffered);
        bool seen = kept->buffered->state == CALL_FINISHED;
        bool large = !seen && bytes != UNKNOWN_NUMBER && bytes >= UNBUFFERED_BYTES;
        struct finding *finding = report(
            deadlocks, large ? FINDING_DEADLOCK : FINDING_LATENT_DEADLOCK, seen, kept->steps);
        finding->order = kept->order;
        if (seen)
            finding_detail(finding,
                           "It finished only because NCCL buffered the %s of %s. A larger "
                           "one will hang.",
                           words_bytes(bytes).text, words_call(kept->buffered).text);
        else
            finding_detail(finding, "The trace does not show whether it hung, which it does unless "
                                    "NCCL can buffer the message.");
        if (kept->times > 1)
            finding_detail(finding, "This happened %s, on %s.",
                           words_plural(kept->times, "time").text, words_ranks(kept->ranks).text);
        // The rest are most likely the same habit at other places.
        return;
    }
}
