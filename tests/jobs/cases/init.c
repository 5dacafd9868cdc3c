// Communicators that never form, or never go.
#include "tests/jobs/job.h"

#include <stdlib.h>

// differ=absent|size|rank
BARE_SCENARIO(first_init)
{
    ncclUniqueId id = job_unique_id(job);
    job_barrier(job);
    job_ready();
    bool faulty = job_faulty(job);
    if (faulty && job_chose("differ", "absent"))
        job_sleep_forever();
    int size = job->size + (faulty && job_chose("differ", "size"));
    int rank = faulty && job_chose("differ", "rank") ? job_previous(job) : job->rank;
    ncclComm_t comm;
    NCCL(ncclCommInitRank(&comm, size, id, rank)); // at fault
    job_connect(job, comm);
    NCCL(ncclCommDestroy(comm));
}

// For settings under which not even the first call can finish.
BARE_SCENARIO(first_call)
{
    ncclComm_t comm;
    NCCL(ncclCommInitRank(&comm, job->size, job_unique_id(job), job->rank));
    job_ready();
    job_connect(job, comm);
    NCCL(ncclCommDestroy(comm));
}

SCENARIO(no_split)
{
    if (job_faulty(job))
        job_sleep_forever();
    ncclComm_t half;
    NCCL(ncclCommSplit(job->world, job->rank % 2, 0, &half, NULL)); // at fault
    NCCL(ncclCommDestroy(half));
}

// A second communicator, after some work. With hog=1 the culprit first takes all GPU memory.
SCENARIO(late_init)
{
    struct call call = job_call(job);
    ISSUE(call); // ended well
    SYNCHRONIZE(job);
    CUdeviceptr taken;
    if (job_faulty(job) && job_number("hog", 0))
        for (size_t bytes = 1 << 30; bytes >= 256; bytes /= 2)
            while (cuMemAlloc(&taken, bytes) == CUDA_SUCCESS)
                continue;
    ncclComm_t second;
    NCCL(ncclCommInitRank(&second, job->size, job_unique_id(job), job->rank)); // at fault
    NCCL(ncclCommDestroy(second));
}

SCENARIO(leak)
{
    for (int step = 0; step < job_number("steps", 2); step++) {
        ncclComm_t comm = job_split(job, 0);
        if (!job_has_fault())
            NCCL(ncclCommDestroy(comm));
    }
}

struct all_comms {
    ncclComm_t of[64];
};

static struct all_comms init_all(struct job *job)
{
    struct all_comms comms;
    int devices[64], count;
    CUDA(cuDeviceGetCount(&count));
    for (int rank = 0; rank < job->size; rank++)
        devices[rank] = rank % count;
    job_barrier(job);
    if (job->rank == 0)
        NCCL(ncclCommInitAll(comms.of, job->size, devices));
    job_share(job, 0, &comms, sizeof comms);
    return comms;
}

// For ranks as threads: new communicators in each round, and an in-place sum of the same halves.
BARE_SCENARIO(rounds)
{
    EXPECT(getenv("JOB_THREADS"));
    size_t count = job_number("count", 512 * 8192), bytes = count * 2;
    void *original = job_buffer(job, bytes), *data = job_allocate(bytes);
    for (int round = 0; round < job_number("rounds", 100); round++) {
        CUDA(cuMemcpyDtoDAsync((CUdeviceptr)data, (CUdeviceptr)original, bytes, job->stream));
        SYNCHRONIZE(job);
        ncclComm_t comm = init_all(job).of[job->rank];
        NCCL(ncclAllReduce(data, data, count, ncclFloat16, ncclSum, comm, job->stream));
        SYNCHRONIZE(job);
        job_barrier(job);
        NCCL(ncclCommDestroy(comm));
    }
}
