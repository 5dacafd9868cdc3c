// Nothing that can wait, such as the driver or the loader, is called under the lock: the thread
// that would end the wait may be another rank, and need the lock for its next launch.
#include "interpose/kernels/watch.h"
#include "format/contracts/settings.h"
#include "format/schema/facts.h"
#include "interpose/base/first_time.h"
#include "interpose/base/inlining.h"
#include "interpose/kernels/graph_buffers.h"
#include "interpose/kernels/graph_uses.h"
#include "interpose/kernels/peer_launches.h"
#include "interpose/kernels/races.h"
#include "interpose/kernels/windows.h"
#include "interpose/stacks/stack.h"
#include "interpose/track/capture.h"
#include "interpose/track/checked_form.h"
#include "interpose/track/comm.h"
#include "interpose/track/frees.h"
#include "interpose/track/launches.h"

// The parts of kernels_examining.
enum { IN_WINDOW = 1, A_CAPTURE = 2 };

_Atomic unsigned kernels_examining;
_Atomic bool kernels_watched;
_Atomic unsigned kernels_foreseen;

// The work that runs now, or that of one capture, whose edges are its only order.
struct scope {
    struct scope *next;
    uint64_t frees_seen;
    bool has_forgotten;
    struct races races;
};

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
static struct scope running, *captures;
static _Atomic bool graphs_doubted;

static void open_window(void)
{
    races_reset(&running.races);
    kernels_examining |= IN_WINDOW;
}

void kernels_start(void)
{
    static const char *const names[] = {
        [KERNELS_OFF] = "off", [KERNELS_AUTO] = "auto", [KERNELS_ALL] = "all"};
    recorder_fact(FACT_KERNELS, names[settings()->kernels]);
    if (settings()->kernels == KERNELS_OFF)
        return;
    pthread_mutex_lock(&lock);
    open_window();
    pthread_mutex_unlock(&lock);
    if (settings()->kernels == KERNELS_ALL)
        kernels_foreseen |= LAUNCHES_ARE_COUNTED;
    kernels_watched = true;
}

void kernels_finish(void)
{
    pthread_mutex_lock(&lock);
    sightings_flush();
    windows_flush();
    pthread_mutex_unlock(&lock);
}

APART static void try_to_open_window(uint32_t site)
{
    pthread_mutex_lock(&lock);
    if (!(kernels_examining & IN_WINDOW) && windows_admit(site))
        open_window();
    pthread_mutex_unlock(&lock);
}

static void forget(struct scope *scope)
{
    scope->has_forgotten |= scope->races.order.tick != 0;
    races_reset(&scope->races);
}

// Takes the lock, unless it returns NULL because such work is not examined now.
static struct races *enter(const struct capture *capture)
{
    if (!capture && !(RELAXED(kernels_examining) & IN_WINDOW))
        return NULL;
    pthread_mutex_lock(&lock);
    struct scope *scope = capture ? captures : kernels_examining & IN_WINDOW ? &running : NULL;
    while (capture && scope && scope->races.graph != capture_id(capture))
        scope = scope->next;
    if (!scope) {
        pthread_mutex_unlock(&lock);
        return NULL;
    }
    // The driver may give freed memory out again, and orders that by itself.
    uint64_t frees = RELAXED(frees_seen);
    if (scope->frees_seen != frees || !order_has_room(&scope->races.order, 1))
        forget(scope);
    scope->frees_seen = frees;
    return &scope->races;
}

// The same for work on a stream.
static struct races *enter_stream(const struct stream *stream, const struct capture *capture)
{
    struct races *races = enter(capture);
    if (races && stream->waits_on_memory)
        order_doubt_all(&races->order);
    return races;
}

static void leave(struct races *races, uint64_t cost, bool is_launch)
{
    if (!races->graph && !windows_spend(cost + races->steps * COST_OF_A_STEP, is_launch))
        kernels_examining &= ~(unsigned)IN_WINDOW;
    races->steps = 0;
    pthread_mutex_unlock(&lock);
}

// Launches

static bool is_on_gpu(uint64_t address)
{
    return buffers_memory_type(address) != 0;
}

// A kernel that races with a later call is found too late for its stack. Work on a side stream is
// the likeliest to, so the first launches of each stream, and of each in a capture, have one.
static bool is_among_first(struct stream *stream, const struct capture *capture)
{
    enum { FIRST_LAUNCHES = 8, STACKS_MAX = 2048 };
    static _Atomic unsigned stacks_taken;
    uint32_t graph = capture ? capture_id(capture) : 0;
    if (graph && RELAXED(stream->last_graph) != graph) {
        stream->last_graph = graph;
        stream->first_launches = 0;
    }
    if (RELAXED(stream->first_launches) >= FIRST_LAUNCHES || stacks_taken >= STACKS_MAX)
        return false;
    stream->first_launches++;
    stacks_taken++;
    return true;
}

static void take_stack(struct examined_launch *launch)
{
    launch->stack = stack_capture();
    launch->has_stack = true;
}

// Returns the launch's stack, if that was taken.
APART static uint32_t examine(const struct kernel_launch *made, struct kernel *kernel,
                              struct stream *stream, const struct capture *capture)
{
    struct examined_launch launch;
    launch.kernel = kernel;
    launch.stream = stream;
    launch.has_stack = false;
    launch.stack = 0;
    arguments_read(&kernel->signature, made, is_on_gpu, &launch.uses);
    if (RELAXED(kernels_foreseen) & LAUNCHES_ARE_COUNTED ||
        (launch.uses.count && (RELAXED(kernel->wants_stack) || is_among_first(stream, capture))))
        take_stack(&launch);
    for (struct races *races; (races = enter_stream(stream, capture)); take_stack(&launch)) {
        bool done = stream->waits_on_memory || races_add_launch(races, &launch);
        leave(races, COST_OF_A_LAUNCH + (launch.has_stack ? COST_OF_A_STACK : 0), true);
        if (done)
            break;
    }
    return launch.stack;
}

// Only a process with several contexts has to ask the driver whose default stream is meant. That
// is still asked in a window, which so learns of a second context.
static struct stream *stream_of_launch(const struct kernel_launch *launch)
{
    struct gpu *gpu = gpu_first();
    bool is_only = gpu && !gpu->next && gpu->alive && !RELAXED(kernels_examining);
    return stream_of(launch->stream, is_only ? gpu : NULL);
}

void kernels_before_launch(const struct kernel_launch *launch, struct operation *operation)
{
    if (!launch->function || !hook_enter())
        return;
    unsigned reasons = RELAXED(kernels_foreseen);
    struct kernel *kernel =
        reasons & LAUNCHES_MAY_HAVE_PEERS && driver_load() ? kernel_of(launch->function) : NULL;
    bool may_have_peers = kernel && peer_launch_is_possible(kernel);
    struct stream *stream =
        may_have_peers || reasons & LAUNCHES_ARE_COUNTED ? stream_of_launch(launch) : NULL;
    struct capture *capture;
    if (stream && capture_of(stream, &capture)) {
        if (reasons & LAUNCHES_ARE_COUNTED && !capture)
            trail_count_on_gpu(stream, launch);
        if (may_have_peers)
            peer_launch_begin(kernel, launch, stream, capture, operation);
    }
    hook_leave();
}

CALL_PATH void kernels_after_launch(const struct kernel_launch *launch)
{
    if (!hook_enter())
        return;
    struct thread *thread = this_thread.state;
    if (!(RELAXED(kernels_examining) & IN_WINDOW) &&
        thread->unexamined_launches++ % LAUNCHES_A_WINDOW == LAUNCHES_A_WINDOW - 1)
        try_to_open_window(0);
    thread->has_launched = true;
    struct stream *stream = stream_of_launch(launch);
    struct kernel *kernel = stream ? kernel_of(launch->function) : NULL;
    if (kernel) {
        const struct capture *capture = capture_of_cuda_call(stream);
        bool examined = capture || RELAXED(kernels_examining) & IN_WINDOW;
        uint32_t stack = examined ? examine(launch, kernel, stream, capture) : 0;
        if (launch->is_dependent && !RELAXED(stream->has_dependent_launches))
            stream->has_dependent_launches = true;
        if (!capture)
            trail_add(stream, kernel, launch, stack);
    }
    hook_leave();
}

// Operations

APART static void examine_operations(const struct operation *operations, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (operations[i].capture)
            graph_buffers_add(&operations[i]);
    struct races *races = operations->comm ? enter(operations->capture) : NULL;
    if (!races)
        return;
    bool doubtful = false;
    for (size_t i = 0; i < count; i++)
        doubtful |= operations[i].stream && operations[i].stream->waits_on_memory;
    if (doubtful)
        order_doubt_all(&races->order);
    races_add_operations(races, operations, count);
    if (doubtful)
        order_doubt_all(&races->order);
    leave(races, COST_OF_A_LAUNCH, false);
}

void launches_meet_operations(const struct operation *operations, size_t count)
{
    if (trails_exist() && !operations->capture) {
        const struct stream *stream = operations->stream;
        if (stream) {
            trail_note_operation(trail_end(stream), operations->number);
            trail_note_operation(trail_place_get(&stream->awaited_launches), operations->number);
        }
        if (windows_site_is_new(operations->stack))
            try_to_open_window(operations->stack + 1);
    }
    if (RELAXED(kernels_examining))
        examine_operations(operations, count);
}

void launches_meet_error(void)
{
    if (FIRST_TIME())
        trails_write(PENDING_AT_ERROR);
}

// Order

APART void kernels_order_record(struct event *event, const struct stream *stream,
                                const struct capture *capture)
{
    struct races *races = enter_stream(stream, capture);
    if (!races)
        return;
    order_record(&races->order, order_enter(&races->order, stream), event);
    leave(races, COST_OF_A_CALL, false);
}

APART void kernels_order_wait(const struct stream *stream, const struct event *event,
                              const struct capture *capture, uint32_t stack)
{
    struct races *races = enter(capture);
    if (!races)
        return;
    races_add_wait(races, stream, event, stack);
    leave(races, COST_OF_A_CALL, false);
}

// A thread that gives the GPU work acts on what it learns, or hands memory to those that do.
static struct clock *learner(struct order *order, enum learning learning)
{
    const struct thread *thread = this_thread.state;
    bool works = thread && (thread->has_launched || thread->last_operation);
    bool sure = learning == LEARNT_BY_WAITING || (learning == LEARNT_BY_ASKING && works);
    return sure ? &order->host : &order->perhaps;
}

void kernels_note_stream_ended(const struct stream *stream, enum learning learning)
{
    if (learning != LEARNT_PERHAPS)
        trail_note_ended(trail_end(stream));
    if (!RELAXED(kernels_examining))
        return;
    const struct capture *capture = capture_of_cuda_call(stream);
    if (capture)
        kernels_doubt_graphs();
    struct races *races = enter_stream(stream, capture);
    if (!races)
        return;
    struct order *order = &races->order;
    order_join(order, learner(order, learning), &order->slots[order_enter(order, stream)].clock);
    leave(races, COST_OF_A_CALL, false);
}

void kernels_note_event_ended(const struct event *event, enum learning learning)
{
    trail_note_ended(trail_place_get(&event->launches));
    struct races *races = enter(NULL);
    if (!races)
        return;
    const struct event_clock *ended = order_of_event(&races->order, event);
    if (ended)
        order_join(&races->order, learner(&races->order, learning), &ended->clock);
    leave(races, COST_OF_A_CALL, false);
}

void kernels_note_gpu_ended(const struct gpu *gpu)
{
    trails_note_gpu_ended(gpu);
    struct races *races = enter(NULL);
    if (!races)
        return;
    order_host_saw_gpu(&races->order, gpu);
    leave(races, COST_OF_A_CALL, false);
}

void kernels_doubt_order(void)
{
    if (!RELAXED(kernels_examining))
        return;
    pthread_mutex_lock(&lock);
    order_doubt_all(&running.races.order);
    for (struct scope *scope = captures; scope; scope = scope->next) {
        order_doubt_all(&scope->races.order);
        kernels_doubt_graphs();
    }
    pthread_mutex_unlock(&lock);
}

// Graphs

void kernels_begin_capture(const struct capture *capture)
{
    struct scope *scope = kernels_watched ? calloc(1, sizeof(*scope)) : NULL;
    if (!scope)
        return;
    pthread_mutex_lock(&lock);
    races_reset(&scope->races);
    scope->races.graph = capture_id(capture);
    scope->next = captures;
    captures = scope;
    kernels_examining += A_CAPTURE;
    pthread_mutex_unlock(&lock);
}

void kernels_end_capture(struct capture *capture)
{
    pthread_mutex_lock(&lock);
    struct scope **link = &captures;
    while (*link && (*link)->races.graph != capture_id(capture))
        link = &(*link)->next;
    struct scope *scope = *link;
    if (scope) {
        *link = scope->next;
        kernels_examining -= A_CAPTURE;
        *capture_uses(capture) = scope->has_forgotten ? NULL : graph_uses_new(&scope->races);
    }
    pthread_mutex_unlock(&lock);
    free(scope);
}

void kernels_doubt_graphs(void)
{
    graphs_doubted = true;
}

APART static void examine_graph(const struct stream *stream, const struct part *parts, size_t count,
                                uint64_t operation)
{
    bool known = parts && !graphs_doubted && !stream->waits_on_memory;
    for (size_t i = 0; known && i < count; i++)
        known = *capture_uses(parts[i].capture);
    uint32_t stack = known ? stack_capture() : 0;
    struct races *races = enter(NULL);
    if (!races)
        return;
    if (!known)
        order_doubt_all(&races->order);
    for (size_t i = 0; known && i < count; i++)
        graph_uses_launch(*capture_uses(parts[i].capture), races, stream, stack, operation);
    leave(races, COST_OF_A_STACK, false);
}

void kernels_note_graph_launch(struct stream *stream, const struct part *parts, size_t count,
                               uint64_t operation)
{
    static const struct kernel graph = {.name = "the kernels of a graph"};
    static const struct kernel_launch uncounted = {.is_dependent = true};
    if (!RELAXED(kernels_watched))
        return;
    if (operation)
        trail_note_operation(trail_end(stream), operation);
    trail_add(stream, &graph, &uncounted, 0);
    if (RELAXED(kernels_examining) & IN_WINDOW)
        examine_graph(stream, parts, count, operation);
}
