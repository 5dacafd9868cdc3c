// Ranks that others wait for in vain, and ranks that are only slow.
#include "tests/jobs/job.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

// how=sleep|exit|crash|kill
static void go_away(void)
{
    if (job_chose("how", "exit"))
        exit(3);
    if (job_chose("how", "crash"))
        abort();
    if (job_chose("how", "kill"))
        raise(SIGKILL);
    job_sleep_forever();
}

SCENARIO(leave)
{
    struct call call = job_call(job);
    for (int step = 0; step < 4; step++) {
        if (step == 2) {
            // With a rooted function a rank can be ahead of others that still need it.
            job_barrier(job);
            if (job_faulty(job))
                go_away();
        }
        ISSUE(call); // at fault
        SYNCHRONIZE(job);
    }
    job_barrier(job);
}

// Each rank reduces with the one after it, then with the one before. The last rank is the culprit,
// so every other waits for its successor, each in a communicator of its own.
SCENARIO(chain)
{
    struct call pairs[2] = {job_call(job), job_call(job)};
    for (int shift = 0; shift < 2; shift++)
        pairs[shift].comm = job_split(job, (job->rank + shift) / 2);
    struct call with_next = pairs[job->rank % 2], with_previous = pairs[1 - job->rank % 2];
    job_barrier(job);
    if (job_faulty(job))
        go_away();
    ISSUE(with_next);
    SYNCHRONIZE(job);
    ISSUE(with_previous);
    SYNCHRONIZE(job);
    for (int shift = 0; shift < 2; shift++)
        NCCL(ncclCommDestroy(pairs[shift].comm));
}

struct watch {
    ncclComm_t comm;
    atomic_bool finished;
};

static void *watch_over(void *argument)
{
    struct watch *watch = argument;
    for (int waited = 0; !watch->finished; waited += 50) {
        job_sleep(50);
        if (job_has_fault() && waited > 3000) {
            NCCL(ncclCommAbort(watch->comm));
            abort();
        }
    }
    return NULL;
}

// As in PyTorch, a thread of each waiting rank aborts the communicator and then the process.
SCENARIO(watchdog)
{
    struct call call = job_call(job);
    ISSUE(call);
    SYNCHRONIZE(job);
    if (job_faulty(job))
        go_away();
    struct watch watch = {.comm = job->world};
    pthread_t watchdog;
    ISSUE(call);
    EXPECT(pthread_create(&watchdog, NULL, watch_over, &watch) == 0);
    SYNCHRONIZE(job);
    watch.finished = !job_has_fault();
    pthread_join(watchdog, NULL);
}

// steps=3 operations with pause=0 milliseconds between them; steps=-1 never ends.
SCENARIO(loop)
{
    struct call call = job_call(job);
    int64_t steps = job_number("steps", 3);
    for (int64_t step = 0; step != steps; step++) {
        ISSUE(call); // in the loop
        SYNCHRONIZE(job);
        if (step == 2)
            puts("looping");
        job_sleep(job_number("pause", 0));
    }
    job_print_result(job, call.recv, call.count * datatype_size(call.type));
}

// The culprit is late at every step; with rotate=1, each rank in turn.
SCENARIO(straggler)
{
    struct call call = job_call(job);
    for (int step = 0; step < job_number("steps", 12); step++) {
        if (job_number("rotate", 0) ? step % job->size == job->rank : job_faulty(job))
            job_sleep(job_number("pause", 150));
        ISSUE(call);
        SYNCHRONIZE(job);
    }
}

// All ranks make the call, but a host function holds up the culprit's stream.
SCENARIO(held_stream)
{
    struct call call = job_call(job);
    if (job_faulty(job))
        job_hold(job->stream);
    ISSUE(call);
}
