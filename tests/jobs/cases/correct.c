// Correct programs that look wrong.
#include "tests/jobs/job.h"

#include <math.h>

// NCCL moves bytes, so ranks may name them in different types.
SCENARIO(same_bytes)
{
    struct call call = job_call_of(job, 256);
    call.type = job->rank % 2 ? ncclUint8 : ncclFloat32;
    call.count = 1024 / datatype_size(call.type);
    NCCL(ncclAllGather(DATA_OF(call), PLACE_OF(call)));
    NCCL(ncclBroadcast(DATA_OF(call), 0, PLACE_OF(call)));
    NCCL(ncclGroupStart());
    NCCL(SEND_TO(call, job_next(job)));
    NCCL(RECV_FROM(call, job_previous(job)));
    NCCL(ncclGroupEnd());
}

SCENARIO(unused_buffers)
{
    struct call call = job_call(job);
    void *unused = job->rank % 2 ? NULL : (void *)0xbad0;
    void *send = job->rank == 0 ? call.send : unused, *recv = job->rank == 0 ? call.recv : unused;
    NCCL(ncclReduce(call.send, recv, call.count, call.type, ncclSum, 0, PLACE_OF(call)));
    NCCL(ncclBroadcast(send, call.recv, call.count, call.type, 0, PLACE_OF(call)));
    NCCL(ncclGather(call.send, recv, call.count, call.type, 0, PLACE_OF(call)));
    NCCL(ncclScatter(send, call.recv, call.count, call.type, 0, PLACE_OF(call)));
}

SCENARIO(zero_counts)
{
    struct call call = job_call(job), empty = call;
    empty.count = 0;
    empty.send = empty.recv = NULL;
    ISSUE(empty);
    NCCL(ncclGroupStart());
    NCCL(SEND_TO(empty, job_next(job)));
    NCCL(RECV_FROM(empty, job_previous(job)));
    NCCL(ncclGroupEnd());
    ISSUE(call);
}

// NCCL drops a collective of no elements, so the others need not make it.
SCENARIO(lone_zero_count)
{
    struct call call = job_call(job), empty = call;
    empty.count = 0;
    if (job->rank == 1)
        ISSUE(empty);
    ISSUE(call);
}

SCENARIO(send_to_self)
{
    struct call call = job_call(job);
    NCCL(ncclGroupStart());
    NCCL(SEND_TO(call, job->rank));
    NCCL(RECV_FROM(call, job->rank));
    NCCL(ncclGroupEnd());
}

SCENARIO(separate_work)
{
    struct call call = job_call(job);
    int half = job->rank % 2;
    call.comm = job_split(job, half);
    call.function = half ? RECORD_ALL_GATHER : RECORD_ALL_REDUCE;
    call.count /= 1 + half;
    for (int step = 0; step < 2 + 3 * half; step++)
        ISSUE(call);
    SYNCHRONIZE(job);
    job_barrier(job);
    NCCL(ncclCommDestroy(call.comm));
}

// Activations go up the ranks and gradients come back; the end stages make half the calls.
SCENARIO(pipeline)
{
    struct call forward = job_call(job), backward = job_call_of(job, 300);
    bool first = job->rank == 0, last = job->rank == job->size - 1;
    for (int batch = 0; batch < 2; batch++) {
        if (!first)
            NCCL(RECV_FROM(forward, job->rank - 1));
        if (!last)
            NCCL(SEND_TO(forward, job->rank + 1));
    }
    for (int batch = 0; batch < 2; batch++) {
        if (!last)
            NCCL(RECV_FROM(backward, job->rank + 1));
        if (!first)
            NCCL(SEND_TO(backward, job->rank - 1));
    }
}

SCENARIO(moved_mask)
{
    struct call call = job_call(job);
    job_write(job, call.send, &(float){-INFINITY}, sizeof(float));
    NCCL(ncclBroadcast(DATA_OF(call), 0, PLACE_OF(call)));
    NCCL(ncclAllGather(DATA_OF(call), PLACE_OF(call)));
}

// One step overflows; the job lowers its scale and goes on.
SCENARIO(loss_scaling)
{
    struct call call = job_call(job);
    for (int step = 0; step < 6; step++) {
        float gradient = step == 2 && job->rank == 1 ? INFINITY : 1.0F / (float)(step + 1);
        job_write(job, call.send, &gradient, sizeof gradient);
        ISSUE(call);
    }
}

// A shard's padding holds whatever was there, here a NaN's bits, and is gathered with the rest.
SCENARIO(padding)
{
    struct call call = job_call(job);
    CUdeviceptr padding = (CUdeviceptr)call.send + (call.count - 3) * sizeof(float);
    CUDA(cuMemsetD8Async(padding, 0xff, 3 * sizeof(float), job->stream));
    for (int step = 0; step < 2; step++) {
        NCCL(ncclAllGather(DATA_OF(call), PLACE_OF(call)));
        NCCL(ncclAllReduce(call.send, call.recv, call.count - 3, call.type, ncclSum,
                           PLACE_OF(call)));
    }
}

SCENARIO(abort_at_shutdown)
{
    ncclComm_t comm = job_duplicate(job);
    job_barrier(job);
    NCCL(ncclCommAbort(comm));
}

// Two communicators in opposite orders are safe on streams that nothing ties together.
SCENARIO(independent_streams)
{
    struct call calls[2] = {job_call(job), job_call(job)};
    calls[1].comm = job_duplicate(job);
    calls[1].stream = job_stream();
    job_warm_up(calls[0]);
    job_warm_up(calls[1]);
    ISSUE(calls[job->rank % 2]);
    ISSUE(calls[1 - job->rank % 2]);
    SYNCHRONIZE(job);
    CUDA(cuStreamSynchronize(calls[1].stream));
    job_barrier(job);
    NCCL(ncclCommDestroy(calls[1].comm));
}

// Rank 0 makes the same calls from code of its own.
SCENARIO(different_sites)
{
    struct call call = job_call(job);
    for (int step = 0; step < 3; step++) {
        if (job->rank == 0 && step == 1)
            ISSUE(call);
        else
            ISSUE(call);
    }
}
