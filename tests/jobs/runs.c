// Programs to run twice and compare.
#include "tests/jobs/job.h"

#include <dlfcn.h>
#include <unistd.h>

static void mark_step(uint64_t step)
{
    void (*mark)(uint64_t) = dlsym(RTLD_DEFAULT, "nccltape_step");
    if (mark && job_number("marks", 0))
        mark(step);
}

static void reduce_timing(struct job *job, struct call timing)
{
    float seconds = (float)getpid();
    job_write(job, timing.send, &seconds, sizeof seconds);
    ISSUE(timing); // timing
}

// The data depends on the step, the rank and shift= alone. In step at=3 the culprit's is wrong by
// the factor 1 + 1/off=, and stays so unless once=1.
static void compute(struct job *job, struct call call, int64_t step)
{
    enum { VALUES = 256 };
    float values[VALUES];
    for (int64_t i = 0; i < VALUES; i++)
        values[i] =
            1.0F / (float)(3 + (i * 7 + step * 5 + job->rank + job_number("shift", 0)) % 61);
    int64_t at = job_number("at", 3);
    if (job_faulty(job) && (step == at || (step > at && !job_number("once", 0))))
        values[VALUES / 2] *= 1 + 1.0F / (float)job_number("off", 1000000);
    job_write(job, call.send, values, sizeof values);
}

// Steps first=0 to last=5, with marks=1 marked. timing=1 also reduces a value that differs from
// run to run; in step extra=N there is one more call, and in step resize=N another count.
SCENARIO(steps)
{
    struct call gradients = job_call_of(job, 256), timing = job_call_of(job, 1);
    struct call weights = job_call_of(job, 256), extra = job_call_of(job, 100);
    weights.function = RECORD_ALL_GATHER;
    weights.send = gradients.recv;
    for (int64_t step = job_number("first", 0); step <= job_number("last", 5); step++) {
        mark_step((uint64_t)step);
        if (job_number("timing", 0))
            reduce_timing(job, timing);
        if (step == job_number("extra", -1))
            ISSUE(extra); // extra
        compute(job, gradients, step);
        gradients.count = step == job_number("resize", -1) ? 128 : 256;
        ISSUE(gradients); // gradients
        ISSUE(weights);   // weights
    }
}

// Two communicators of the same ranks that do different work; swap=1 makes them in the other
// order, as two threads may. With idle=1 the first does nothing.
SCENARIO(two_comms)
{
    ncclComm_t comms[2];
    int64_t swap = job_number("swap", 0);
    for (int64_t i = 0; i < 2; i++)
        comms[i ^ swap] = job_duplicate(job);
    for (int i = (int)job_number("idle", 0); i < 2; i++) {
        struct call call = job_call_of(job, 256);
        compute(job, call, i);
        call.count = 128 << i;
        call.comm = comms[i];
        ISSUE(call);
        SYNCHRONIZE(job);
    }
    for (int i = 0; i < 2; i++)
        NCCL(ncclCommDestroy(comms[i]));
}
