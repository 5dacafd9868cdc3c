// One rank leaves out, adds or swaps calls at step=2, and goes on.
#include "tests/jobs/job.h"

enum { STEPS = 5 };

static bool goes_wrong(const struct job *job, int step)
{
    return job_faulty(job) && step == job_number("step", 2);
}

// Only their call sites tell the three calls apart, and nothing hangs until the very last one.
SCENARIO(skip)
{
    struct call call = job_call(job);
    for (int step = 0; step < STEPS; step++) {
        ISSUE(call);
        if (!goes_wrong(job, step))
            ISSUE(call); // at fault
        ISSUE(call);
        SYNCHRONIZE(job);
    }
    job_barrier(job);
}

SCENARIO(log_metric)
{
    struct call gradients = job_call(job);
    struct call metric = job_call_of(job, job_number("metric_count", 1));
    for (int step = 0; step < STEPS; step++) {
        ISSUE(gradients);
        if (goes_wrong(job, step))
            ISSUE(metric); // at fault
    }
    SYNCHRONIZE(job);
    job_barrier(job);
}

static void reduce_weights(struct call weights)
{
    ISSUE(weights); // weights
}

static void reduce_biases(struct call biases)
{
    ISSUE(biases); // biases
}

SCENARIO(swap)
{
    struct {
        void (*reduce)(struct call);
        struct call call;
    } buckets[] = {
        {reduce_weights, job_call(job)},
        {reduce_biases, job_call_of(job, job_number("bias_count", 1000))},
    };
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < 2; i++) {
            int bucket = goes_wrong(job, step) ? 1 - i : i;
            buckets[bucket].reduce(buckets[bucket].call);
        }
        SYNCHRONIZE(job);
    }
}
