#include "replay/run/player.h"

#include "replay/run/pacer.h"
#include "replay/run/payloads.h"

#include <stdio.h>

char *player_open(struct worker *worker, const char *tape, struct player **opened)
{
    struct player *player = *opened = g_new0(struct player, 1);
    player->worker = worker;
    player->seats = g_ptr_array_new();
    player->kept = g_ptr_array_new();
    player->actors = g_ptr_array_new();
    player->pending = g_ptr_array_new();
    player->deferred = g_array_new(false, false, sizeof(struct issued));
    player->sources = g_hash_table_new(NULL, NULL);
    player->stacks = g_hash_table_new(NULL, NULL);

    enum data_mode data = worker->options.data;
    const char *why = "it cannot be read";
    if (trace_open(tape, &player->script) || trace_tape_count(player->script) != 1 ||
        layout_measure(player->script, 0, data, &player->layout, &why) ||
        plan_open(player->script, 0, data, &player->plan))
        return g_strdup_printf("cannot play %s: %s", tape, why ? why : "out of memory");
    if (worker->options.gaps)
        player->pacer = pacer_new(player->script);
    if (data == DATA_PAYLOAD)
        player->payloads = payloads_read(player->script);
    return memory_allocate(player);
}

uint64_t player_progress(const struct player *player)
{
    return atomic_load_explicit(&player->progress, memory_order_relaxed);
}

// Only one thread at a time has the turn.
static void note_progress(struct player *player)
{
    atomic_store_explicit(&player->progress, player_progress(player) + 1, memory_order_relaxed);
}

void *player_keep(struct player *player, size_t size)
{
    void *memory = g_malloc0(size);
    g_ptr_array_add(player->kept, memory);
    return memory;
}

static void end_play(struct player *player)
{
    player->over = true;
    for (guint i = 0; i < player->actors->len; i++)
        g_cond_signal(&((struct actor *)player->actors->pdata[i])->turn);
}

void player_fail(struct player *player, enum call_failure where, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    worker_note_failure(player->worker, where, message);
    end_play(player);
}

bool actor_expect(struct actor *actor, CUresult result, const char *what)
{
    if (result != CUDA_SUCCESS)
        player_fail(actor->player, FAILED_IN_CUDA, "%s gave %s", what, cuda_error_name(result));
    return result == CUDA_SUCCESS;
}

void actor_begin_call(struct actor *actor)
{
    actor->player->calls_in_progress++;
    g_mutex_unlock(&actor->player->lock);
}

void actor_end_call(struct actor *actor)
{
    g_mutex_lock(&actor->player->lock);
    actor->player->calls_in_progress--;
}

void actor_pause(struct actor *actor, unsigned *microseconds)
{
    actor_begin_call(actor);
    g_usleep(*microseconds);
    actor_end_call(actor);
    *microseconds = MIN(*microseconds + *microseconds / 4 + 5, 5000);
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
    for (unsigned pause = 10;
         !player->over && (player->calls_in_progress || !comms_idle(actor) || !streams_idle(actor));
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
        end_play(player);
    else if (player->actors->pdata[player->next.thread] != from)
        g_cond_signal(&((struct actor *)player->actors->pdata[player->next.thread])->turn);
}

// The turn passes on before a call that can block, so that the tape's next call, if it is not this
// one's return, can start meanwhile.
static void take_turn(struct actor *actor)
{
    struct player *player = actor->player;
    struct step step = player->next;
    player->next.record = NULL;
    await_step(actor, &step);
    bool overlaps = step_can_block(&step) && !step.made_up;
    if (!player->over) {
        if (overlaps)
            pass_turn(player, actor);
        perform(actor, &step);
        if (!overlaps && !player->over)
            pass_turn(player, actor);
    }
    step_clear(&step);
}

static void relax_capture_mode(void)
{
    // Actors poll and allocate while others capture, as the recorded threads may not have.
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cuda.capture_mode(&mode);
}

static void *act(void *data)
{
    struct actor *actor = data;
    struct player *player = actor->player;
    g_mutex_lock(&player->lock);
    for (guint i = 0; i < player->layout->devices->len && !actor->current; i++) {
        const struct device_layout *device = player->layout->devices->pdata[i];
        if (device)
            actor_sit(actor, &(struct seat){.gpu = player->worker->gpus->pdata[device->gpu]});
    }
    relax_capture_mode();
    while (!player->over) {
        if (player->actors->pdata[player->next.thread] == actor)
            take_turn(actor);
        else
            g_cond_wait(&actor->turn, &player->lock);
    }
    judge_result(actor, 0);
    g_mutex_unlock(&player->lock);
    return NULL;
}

static void drain(struct actor *actor)
{
    struct player *player = actor->player;
    g_mutex_lock(&player->lock);
    operations_catch_up(actor);
    for (unsigned pause = 10; !comms_idle(actor) || !streams_idle(actor);)
        actor_pause(actor, &pause);
    g_mutex_unlock(&player->lock);
}

void player_run(struct player *player)
{
    g_mutex_lock(&player->lock);
    for (uint32_t i = 0; i < MAX(player->layout->threads, 1); i++) {
        struct actor *actor = g_new0(struct actor, 1);
        actor->player = player;
        actor->issued = g_array_new(false, false, sizeof(struct issued));
        actor->touched = g_ptr_array_new();
        g_ptr_array_add(player->actors, actor);
        actor->thread = i ? g_thread_new("act", act, actor) : NULL;
    }
    pass_turn(player, NULL);
    player->next_index = 0;
    g_mutex_unlock(&player->lock);

    act(player->actors->pdata[0]);
    for (guint i = 1; i < player->actors->len; i++)
        g_thread_join(((struct actor *)player->actors->pdata[i])->thread);
    drain(player->actors->pdata[0]);
}
