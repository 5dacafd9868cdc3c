// Waits that close a circle.
#include "tests/jobs/job.h"

// Each rank sends to the next and then receives. That is safe only if one rank receives first.
SCENARIO(send_first)
{
    struct call call = job_call_of(job, 1);
    call.count = job_number("count", 16);
    call.send = job_allocate(call.count * datatype_size(call.type));
    call.recv = job_allocate(call.count * datatype_size(call.type));
    if (job_number("connected", 1))
        job_connect_ring(job, job->world);
    bool receives_first = job->rank == 0 && !job_has_fault();
    if (receives_first)
        NCCL(RECV_FROM(call, job_previous(job)));
    NCCL(SEND_TO(call, job_next(job))); // at fault
    if (!receives_first)
        NCCL(RECV_FROM(call, job_previous(job)));
}

// The culprit uses two communicators in the other order. link=stream|event|stream_sync|event_sync|
// device_sync is what makes the second call wait for the first.
SCENARIO(crossed)
{
    struct call calls[2] = {job_call(job), job_call(job)};
    calls[1].comm = job_duplicate(job);
    if (!job_chose("link", "stream"))
        calls[1].stream = job_stream();
    job_warm_up(calls[0]);
    job_warm_up(calls[1]);
    struct call first = calls[job_faulty(job)], second = calls[!job_faulty(job)];
    CUevent event = job_event();

    ISSUE(first);
    CUDA(cuEventRecord(event, first.stream));
    if (job_chose("link", "stream_sync"))
        CUDA(cuStreamSynchronize(first.stream));
    else if (job_chose("link", "event_sync"))
        CUDA(cuEventSynchronize(event));
    else if (job_chose("link", "device_sync"))
        CUDA(cuCtxSynchronize());
    else if (first.stream != second.stream)
        CUDA(cuStreamWaitEvent(second.stream, event, 0));
    ISSUE(second);
    CUDA(cuStreamSynchronize(second.stream));
    NCCL(ncclCommDestroy(calls[1].comm));
}

// The culprit puts a collective before its group of sends and receives; the others put it after.
SCENARIO(crossed_group)
{
    struct call exchange = job_call(job), collective = job_call(job);
    job_connect_ring(job, job->world);
    job_warm_up(collective);
    if (job_faulty(job))
        ISSUE(collective);
    NCCL(ncclGroupStart());
    NCCL(SEND_TO(exchange, job_next(job)));
    NCCL(RECV_FROM(exchange, job_previous(job)));
    NCCL(ncclGroupEnd());
    if (!job_faulty(job))
        ISSUE(collective);
}

// Three ranks, a communicator for each pair. All start with the next rank, unless rank 0 gives way.
SCENARIO(triangle)
{
    struct call sides[3];
    for (int side = 0; side < 3; side++) {
        bool member = job->rank == side || job->rank == (side + 1) % 3;
        sides[side] = job_call(job);
        sides[side].comm = job_split(job, job->size >= 3 && member ? 0 : NCCL_SPLIT_NOCOLOR);
    }
    if (job->size < 3 || job->rank >= 3)
        return;
    struct call both[2] = {sides[job->rank], sides[(job->rank + 2) % 3]};
    bool gives_way = job->rank == 0 && !job_has_fault();
    ISSUE(both[gives_way]);
    ISSUE(both[!gives_way]);
    SYNCHRONIZE(job);
    for (int side = 0; side < 3; side++)
        if (sides[side].comm)
            NCCL(ncclCommDestroy(sides[side].comm));
}
