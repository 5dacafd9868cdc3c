// What else runs while a collective waits for a late peer. For two ranks as processes.
#include "tests/jobs/job.h"

#include <stdio.h>
#include <string.h>

enum { STREAMS = 40, PATIENCE_MS = 4000, PAUSE_MS = 10 };

// The kernels report through pinned memory, since asking a stream may itself queue work.
static int kernels_that_run(struct job *job, const CUstream *streams, volatile uint32_t *flags)
{
    for (int i = 0; i < STREAMS; i++)
        job_fill(job, streams[i], (void *)&flags[i], 1, 1);
    int ran = 0;
    for (int waited = 0; waited < PATIENCE_MS && ran < STREAMS; waited += PAUSE_MS) {
        job_sleep(PAUSE_MS);
        ran = 0;
        for (int i = 0; i < STREAMS; i++)
            ran += flags[i];
    }
    return ran;
}

static bool finishes(CUstream stream)
{
    for (int waited = 0; waited < PATIENCE_MS; waited += PAUSE_MS) {
        if (cuStreamQuery(stream) == CUDA_SUCCESS)
            return true;
        job_sleep(PAUSE_MS);
    }
    return false;
}

// With trailing=1 a plain kernel follows the waiting collective on its stream.
SCENARIO(overlap)
{
    struct call waiting = job_call(job), other = job_call(job);
    other.comm = job_duplicate(job);
    other.stream = job_stream();
    CUstream streams[STREAMS];
    for (int i = 0; i < STREAMS; i++)
        streams[i] = job_stream();
    void *flags;
    CUDA(cuMemHostAlloc(&flags, STREAMS * sizeof(uint32_t), CU_MEMHOSTALLOC_DEVICEMAP));
    memset(flags, 0, STREAMS * sizeof(uint32_t));
    job_warm_up(waiting);
    job_warm_up(other);

    if (job->rank == 0) {
        ISSUE(waiting);
        if (job_number("trailing", 0))
            job_kernel(job, job->stream, "basic_spin", (void *[]){&(uint64_t){1}});
        CUDA(cuEventRecord(job_event(), job->stream));
        printf("kernels %d\n", kernels_that_run(job, streams, flags));
    }
    job_barrier(job);
    ISSUE(other);
    if (job->rank != 0) {
        printf("other communicator %s\n", finishes(other.stream) ? "finished" : "held up");
        ISSUE(waiting);
    }
    CUDA(cuCtxSynchronize());
    NCCL(ncclCommDestroy(other.comm));
}
