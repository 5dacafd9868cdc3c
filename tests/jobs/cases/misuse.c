// Calls that fail, and rules of the API that are broken.
#include "tests/jobs/job.h"

SCENARIO(bad_root)
{
    struct call call = job_call(job);
    call.function = RECORD_BROADCAST;
    ISSUE(call);
    SYNCHRONIZE(job);
    job_barrier(job);
    call.root = job_faulty(job) ? job->size : 0;
    ISSUE(call); // at fault
    SYNCHRONIZE(job);
    job_barrier(job);
}

// A kernel of the culprit's own faults, and NCCL is the first to say so.
SCENARIO(poisoned)
{
    struct call call = job_call(job);
    ISSUE(call); // ended well
    SYNCHRONIZE(job);
    job_barrier(job);
    if (job_faulty(job)) {
        job_kernel(job, job->stream, "basic_fault", NULL);
        EXPECT(cuStreamSynchronize(job->stream) != CUDA_SUCCESS);
    }
    ISSUE(call);
}

// again=use|destroy
SCENARIO(after_destroy)
{
    struct call call = job_call(job);
    call.comm = job_duplicate(job);
    NCCL(ncclCommDestroy(call.comm)); // destroyed
    job_barrier(job);
    if (job_faulty(job) && job_chose("again", "use"))
        ISSUE(call); // use
    if (job_faulty(job) && job_chose("again", "destroy"))
        NCCL(ncclCommDestroy(call.comm)); // destroy
}

// A group's work reaches its stream at the group's end, so an event inside comes before that work.
SCENARIO(event_in_group)
{
    struct call call = job_call(job);
    void *copy = job_allocate(call.count);
    CUstream reader = job_stream();
    CUevent reduced = job_event();
    NCCL(ncclGroupStart());
    ISSUE(call);
    if (job_faulty(job))
        CUDA(cuEventRecord(reduced, job->stream)); // at fault
    NCCL(ncclGroupEnd());
    if (!job_faulty(job))
        CUDA(cuEventRecord(reduced, job->stream));
    CUDA(cuStreamWaitEvent(reader, reduced, 0)); // relied on
    CUDA(cuMemcpyDtoDAsync((CUdeviceptr)copy, (CUdeviceptr)call.recv, call.count, reader));
    CUDA(cuStreamSynchronize(reader));
}

SCENARIO(live_graph)
{
    struct call call = job_call(job);
    call.comm = job_duplicate(job);
    CUgraph graph;
    CUgraphExec exec;
    CUDA(cuStreamBeginCapture(job->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    ISSUE(call); // captured
    CUDA(cuStreamEndCapture(job->stream, &graph));
    CUDA(cuGraphInstantiateWithFlags(&exec, graph, 0));
    job_barrier(job);
    CUDA(cuGraphLaunch(exec, job->stream));
    SYNCHRONIZE(job);
    if (!job_faulty(job)) {
        CUDA(cuGraphExecDestroy(exec));
        CUDA(cuGraphDestroy(graph));
    }
    NCCL(ncclCommDestroy(call.comm)); // at fault
}
