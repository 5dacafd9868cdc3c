// Buffers in the wrong place, or written at the wrong time.
#include "tests/jobs/job.h"

// The culprit works out an offset in 32 bits. It is large enough to wrap only in that arithmetic.
SCENARIO(wrapped_offset)
{
    struct call scatter = job_call(job), gather = job_call(job);
    scatter.function = RECORD_REDUCE_SCATTER;
    gather.function = RECORD_ALL_GATHER;
    ISSUE(scatter);
    SYNCHRONIZE(job);
    job_barrier(job);
    int64_t offset = (int64_t)1 << 31;
    uintptr_t base = (uintptr_t)gather.recv - offset;
    gather.recv = (void *)(base + (job_faulty(job) ? (int32_t)offset : offset));
    ISSUE(gather); // at fault
}

// On a GPU this goes unnoticed, because allocations are padded.
SCENARIO(short_buffer)
{
    struct call call = job_call_of(job, 1000);
    call.recv = job_allocate((call.count - job_faulty(job)) * datatype_size(call.type));
    ISSUE(call); // at fault
}

// An in-place AllGather must send from the rank's own segment.
SCENARIO(wrong_segment)
{
    struct call call = job_call(job);
    call.function = RECORD_ALL_GATHER;
    int segment = job_faulty(job) ? job_next(job) : job->rank;
    call.send = (char *)call.recv + segment * call.count * datatype_size(call.type);
    ISSUE(call); // at fault
}

// A copy on another stream writes the input, when=before or when=after the call is made.
SCENARIO(unordered_copy)
{
    struct call call = job_call(job);
    CUdeviceptr fresh = (CUdeviceptr)job_buffer(job, call.count);
    CUstream loader = job_stream();
    bool before = !job_chose("when", "after");
    if (before) {
        CUDA(cuMemcpyDtoDAsync((CUdeviceptr)call.send, fresh, call.count, loader)); // before
        if (!job_faulty(job))
            job_order(loader, job->stream);
    }
    ISSUE(call); // at fault
    if (!before) {
        if (!job_faulty(job))
            job_order(job->stream, loader);
        CUDA(cuMemcpyDtoDAsync((CUdeviceptr)call.send, fresh, call.count, loader)); // after
    }
    CUDA(cuStreamSynchronize(loader));
}

// A kernel, which no trace shows, overwrites the input while the call waits for the other ranks.
SCENARIO(unordered_kernel)
{
    struct call call = job_call_of(job, 1 << 16);
    call.type = ncclInt32;
    CUstream writer = job_stream();
    if (job_faulty(job)) {
        ISSUE(call);
        job_sleep(1000);
        job_fill(job, writer, call.send, call.count, 7);
        CUDA(cuStreamSynchronize(writer));
    }
    job_barrier(job);
    if (!job_faulty(job))
        ISSUE(call);
}

// Each rank gives bytes=N to an in-place AllGather.
SCENARIO(large_gather)
{
    size_t bytes = job_number("bytes", 4096);
    char *all = job_allocate(bytes * job->size), *own = all + bytes * job->rank;
    CUDA(cuMemsetD8Async((CUdeviceptr)own, job->rank + 1, bytes, job->stream));
    SYNCHRONIZE(job);
    job_barrier(job);
    NCCL(ncclAllGather(own, all, bytes, ncclUint8, job->world, job->stream));
}
