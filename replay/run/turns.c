// The order in which actors take their steps.
//
// An NCCL call that returned at once in the recording may block here until its peers have made
// theirs: it may be the first on its communicator now, or this NCCL may connect later. If those
// peers are threads of the same process, waiting for its return would invent a hang. So threads
// that work for other ranks may go past it, and its own steps are put by until it returns.
#include "replay/run/pacer.h"
#include "replay/run/player.h"

enum { PATIENCE_MICROSECONDS = 20000, BACKLOG_MAX = 1 << 16 };

// The lock is held.
static void note_progress(struct player *player)
{
    atomic_store_explicit(&player->progress, player_progress(player) + 1, memory_order_relaxed);
}

static struct actor *next_actor(const struct player *player)
{
    return player->actors->pdata[player->next.thread];
}

static void wake_all(const struct player *player)
{
    for (guint i = 0; i < player->actors->len; i++)
        g_cond_signal(&((struct actor *)player->actors->pdata[i])->turn);
}

void turns_end(struct player *player)
{
    player->over = true;
    wake_all(player);
}

static uint64_t shim_progress(void)
{
    return annotate(ANNOTATE_PROGRESS_COUNT, NULL);
}

// A recorded abort came after a watchdog's long wait, or after all work was done. Made at once, it
// would cut sound work short and hide a hang. If the job went on, the wait ends once it is evident.
static void wait_before_abort(struct actor *actor)
{
    struct player *player = actor->player;
    bool goes_on = player->next_index < player->layout->last_work;
    gint64 since = g_get_monotonic_time();
    uint64_t seen = shim_progress();
    for (unsigned pause = 10; !player->failed && (player->calls_in_progress || !comms_idle(actor) ||
                                                  !streams_idle(actor));
         actor_pause(actor, &pause)) {
        if (!goes_on)
            continue;
        note_progress(player);
        if (seen != shim_progress()) {
            seen = shim_progress();
            since = g_get_monotonic_time();
        } else if (g_get_monotonic_time() - since > EVIDENT_WAIT_MICROSECONDS) {
            return;
        }
    }
}

// What must be so before the turn may pass on.
static void await_step(struct actor *actor, const struct step *step)
{
    struct player *player = actor->player;
    for (gint64 left; player->pacer && (left = pacer_host_delay(player->pacer, step)) > 0;) {
        BLOCKING(actor, (g_usleep(MIN(left, 100000)), 0));
        note_progress(player);
    }
    bool shrink_aborts = step->type == RECORD_COMM_SHRINK && step->flags;
    if (step->type == RECORD_COMM_ABORT || step->type == RECORD_COMM_REVOKE || shrink_aborts)
        wait_before_abort(actor);
}

static void pass_turn(struct player *player, const struct actor *from)
{
    player->next_index++;
    note_progress(player);
    int result = plan_next(player->plan, &player->next);
    if (result < 0)
        player_fail(player, FAILED_IN_CUDA, "the script cannot be played: %s",
                    plan_error(player->plan));
    else if (result == 0)
        turns_end(player);
    else if (next_actor(player) != from)
        g_cond_signal(&next_actor(player)->turn);
}

void turns_start(struct player *player)
{
    pass_turn(player, NULL);
    player->next_index = 0;
}

static int32_t rank_of(const struct actor *actor, const struct step *step)
{
    const struct plan_comm *comm = step->comm ? step->comm : step->parent;
    if (!comm)
        return actor->rank;
    bool goes_on = (actor->behind || actor->in_group) && actor->rank != RANK_NONE;
    return step->type == RECORD_COMM_INIT_ALL || (goes_on && actor->rank != comm->job_rank)
               ? RANK_SEVERAL
               : comm->job_rank;
}

static struct step take_step(struct player *player)
{
    struct step step = player->next;
    player->next.record = NULL;
    struct actor *actor = next_actor(player);
    actor->rank =
        step.type == RECORD_GROUP_START && !actor->behind ? RANK_NONE : rank_of(actor, &step);
    return step;
}

static bool uses_same(const struct step *a, const struct step *b)
{
    return (a->stream && a->stream == b->stream) || (a->event && a->event == b->event) ||
           (a->block && a->block == b->block) || (a->exec && a->exec == b->exec);
}

// Whether the next step has to wait for an actor that others have gone past.
static bool is_held_back(const struct player *player)
{
    int32_t rank = rank_of(next_actor(player), &player->next);
    for (guint i = 0; player->actors_behind && i < player->actors->len; i++) {
        const struct actor *other = player->actors->pdata[i];
        if (!other->behind || other == next_actor(player))
            continue;
        if (other->rank < 0 || other->rank == rank || rank == RANK_SEVERAL)
            return true;
        for (const GList *step = other->backlog.head; step; step = step->next)
            if (uses_same(step->data, &player->next))
                return true;
    }
    return false;
}

static bool may_be_passed(const struct player *player)
{
    const struct actor *actor = next_actor(player);
    bool stuck = actor->in_nccl_since &&
                 g_get_monotonic_time() - actor->in_nccl_since > PATIENCE_MICROSECONDS;
    return actor->rank >= 0 && (actor->behind || stuck) && actor->backlog.length < BACKLOG_MAX &&
           !is_held_back(player);
}

static void put_by(struct player *player, const struct actor *from)
{
    struct actor *actor = next_actor(player);
    player->actors_behind += !actor->behind;
    actor->behind = true;
    struct step step = take_step(player);
    // What belongs to no thread is needed by all.
    if (step.type == RECORD_FACT || step.type == RECORD_SOURCE || step.type == RECORD_STACK) {
        perform(actor, &step);
        step_clear(&step);
    } else {
        g_queue_push_tail(&actor->backlog, g_memdup2(&step, sizeof step));
    }
    pass_turn(player, from);
}

static void perform_timed(struct actor *actor, const struct step *step)
{
    bool calls_nccl = step_is_operation(step) || record_table[step->type].class == CLASS_NCCL;
    if (calls_nccl && actor->player->layout->several_ranks)
        actor->in_nccl_since = g_get_monotonic_time();
    perform(actor, step);
    actor->in_nccl_since = 0;
}

static void catch_up(struct actor *actor)
{
    struct player *player = actor->player;
    for (struct step *step; (step = g_queue_pop_head(&actor->backlog)); g_free(step)) {
        await_step(actor, step);
        if (!player->failed)
            perform_timed(actor, step);
        step_clear(step);
        note_progress(player);
    }
    actor->behind = false;
    player->actors_behind--;
    wake_all(player);
}

// The turn passes on before a call that can block, so that the tape's next call, if it is not this
// one's return, can start meanwhile.
static void take_turn(struct actor *actor)
{
    struct player *player = actor->player;
    struct step step = take_step(player);
    await_step(actor, &step);
    bool overlaps = step_can_block(&step) && !step.made_up;
    if (!player->failed) {
        if (overlaps)
            pass_turn(player, actor);
        if (overlaps)
            perform_timed(actor, &step);
        else
            perform(actor, &step);
        if (!overlaps && !player->failed)
            pass_turn(player, actor);
    }
    step_clear(&step);
}

void turns_take(struct actor *actor)
{
    struct player *player = actor->player;
    bool several_ranks = player->layout->several_ranks;
    while (!player->over || actor->behind) {
        if (actor->behind)
            catch_up(actor);
        else if (next_actor(player) == actor && !is_held_back(player))
            take_turn(actor);
        else if (several_ranks && next_actor(player) != actor && may_be_passed(player))
            put_by(player, actor);
        else if (several_ranks)
            g_cond_wait_until(&actor->turn, &player->lock,
                              g_get_monotonic_time() + PATIENCE_MICROSECONDS);
        else
            g_cond_wait(&actor->turn, &player->lock);
    }
}
