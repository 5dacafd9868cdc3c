// Runs each task once those before it are done. Streams, events, graphs and the hardware queue are
// all edges between tasks. A running task may block for ever, so each gets a thread to itself.
#include "tests/sim/cuda/core.h"

#include <signal.h>
#include <time.h>

enum { WORKER_STACK = 1 << 20, SLEEP_SLICE_NS = 50000000 };

__thread bool in_host_function;

static __thread CUcontext running_context;
static GQueue ready = G_QUEUE_INIT;
static pthread_cond_t wanted = PTHREAD_COND_INITIALIZER;
static int idle_workers;
// A worker is on its way to `ready`, and will summon the next.
static bool summoned;

struct work *work_new(CUgraphNodeType type, CUcontext context, struct sim_work action)
{
    struct work *work = g_rc_box_new0(struct work);
    work->type = type;
    work->context = context;
    work->action = action;
    return work;
}

static void work_clear(void *box)
{
    struct work *work = box;
    if (work->action.release)
        work->action.release(work->action.data);
    if (work->event)
        event_unref(work->event);
    if (work->child)
        graph_free(work->child);
}

void work_unref(struct work *work)
{
    g_rc_box_release_full(work, work_clear);
}

struct task *task_new(struct work *work)
{
    struct task *task = g_rc_box_new0(struct task);
    task->blockers = 1;
    task->successors = g_ptr_array_new();
    pthread_cond_init(&task->finished, NULL);
    task->work = work ? g_rc_box_acquire(work) : NULL;
    if (work && work->action.serial) {
        task_after(task, work->action.serial->last);
        task_assign(&work->action.serial->last, task);
    }
    // The second reference lasts until the task is done.
    return g_rc_box_acquire(task);
}

void task_unref(struct task *task)
{
    if (task)
        g_rc_box_release(task);
}

void task_assign(struct task **slot, struct task *task)
{
    struct task *old = *slot;
    *slot = task ? g_rc_box_acquire(task) : NULL;
    task_unref(old);
}

void task_after(struct task *task, struct task *earlier)
{
    if (!earlier || earlier->done)
        return;
    task->blockers++;
    g_ptr_array_add(earlier->successors, task);
}

static void unblock(struct task *task, GQueue *instant)
{
    if (--task->blockers == 0)
        g_queue_push_tail(task->work && task->work->action.run ? &ready : instant, task);
}

static void finish_all(GQueue *instant)
{
    for (struct task *task; (task = g_queue_pop_head(instant));) {
        task->done = true;
        task->done_at = sim_gpu_time();
        for (guint i = 0; i < task->successors->len; i++)
            unblock(task->successors->pdata[i], instant);
        g_ptr_array_unref(task->successors);
        if (task->stream)
            stream_task_done(task);
        if (task->work)
            work_unref(task->work);
        pthread_cond_broadcast(&task->finished);
        task_unref(task);
    }
}

static void run(struct task *task)
{
    const struct work *work = task->work;
    if (work->context->error == CUDA_SUCCESS) {
        running_context = work->context;
        pthread_mutex_unlock(&driver_mutex);
        work->action.run(work->action.data);
        pthread_mutex_lock(&driver_mutex);
    }
    GQueue instant = G_QUEUE_INIT;
    g_queue_push_tail(&instant, task);
    finish_all(&instant);
}

static void summon_worker(void);

static void *work_for_ever(void *unused)
{
    pthread_setname_np(pthread_self(), "sim-gpu");
    pthread_mutex_lock(&driver_mutex);
    for (;;) {
        summoned = false;
        for (struct task *task; (task = g_queue_pop_head(&ready));) {
            summon_worker();
            run(task);
        }
        idle_workers++;
        pthread_cond_wait(&wanted, &driver_mutex);
        idle_workers--;
    }
    return unused;
}

static void start_worker(void)
{
    sigset_t all;
    sigfillset(&all);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setsigmask_np(&attributes, &all);
    pthread_attr_setstacksize(&attributes, WORKER_STACK);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_t thread;
    if (pthread_create(&thread, &attributes, work_for_ever, NULL) != 0)
        g_error("the simulated GPU cannot start a thread");
    pthread_attr_destroy(&attributes);
}

static void summon_worker(void)
{
    if (summoned || g_queue_is_empty(&ready))
        return;
    summoned = true;
    if (idle_workers > 0)
        pthread_cond_signal(&wanted);
    else
        start_worker();
}

void task_commit(struct task *task)
{
    GQueue instant = G_QUEUE_INIT;
    unblock(task, &instant);
    finish_all(&instant);
    summon_worker();
}

void task_wait(struct task *task)
{
    if (!task)
        return;
    task = g_rc_box_acquire(task);
    while (!task->done)
        pthread_cond_wait(&task->finished, &driver_mutex);
    task_unref(task);
}

CUcontext task_context(void)
{
    return running_context;
}

void sim_drain(struct sim_serial *serial)
{
    LOCKED;
    task_wait(serial->last);
    if (serial->last && serial->last->done)
        task_assign(&serial->last, NULL);
}

bool sim_faulted(void)
{
    LOCKED;
    return running_context && running_context->error != CUDA_SUCCESS;
}

uint64_t sim_gpu_time(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

bool sim_sleep(uint64_t nanoseconds)
{
    uint64_t start = sim_gpu_time();
    for (uint64_t slept = 0; slept < nanoseconds; slept = sim_gpu_time() - start) {
        if (sim_faulted())
            return false;
        struct timespec slice = {.tv_nsec = (long)MIN(nanoseconds - slept, SLEEP_SLICE_NS)};
        nanosleep(&slice, NULL);
    }
    return true;
}
