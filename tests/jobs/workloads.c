// Programs that put the replayer to the test.
#include "tests/jobs/job.h"

#include <pthread.h>
#include <stdio.h>
#include <time.h>

// Every operator on every type, by turns in each reducing function and at odd alignments.
SCENARIO(every_reduction)
{
    struct call call = job_call_of(job, 600);
    char *send = call.send, *recv = call.recv;
    int turn = 0;
    for (int type = 0; type < DATATYPE_LIMIT; type++) {
        for (int op = 0; op < REDOP_PREMULSUM; op++, turn++) {
            call.function = RECORD_ALL_REDUCE + turn % 3;
            call.type = type;
            call.op = op;
            call.count = 250 + turn % 7;
            call.send = send + turn % 3 * datatype_size(type);
            call.recv = recv + turn % 5 * datatype_size(type);
            CUDA(cuMemsetD8Async((CUdeviceptr)send, 0, 2400 * (size_t)job->size, job->stream));
            ISSUE(call);
        }
    }
}

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

// steps=N small calls of three sizes, with a sync now and then. Two thirds of the way through, the
// culprit passes another count. Prints how long it took.
SCENARIO(long_run)
{
    struct call call = job_call_of(job, 4);
    call.type = ncclInt32;
    if (job_faulty(job))
        call.send = call.recv = job_allocate(4 << 20);
    int64_t steps = job_number("steps", 300);
    double start = seconds();
    for (int64_t step = 0; step < steps; step++) {
        call.count = job_faulty(job) && step == steps * 2 / 3 ? 1 << 20 : 2 + step % 3;
        ISSUE(call); // at fault
        if (step % 60 == 59)
            SYNCHRONIZE(job);
    }
    SYNCHRONIZE(job);
    printf("seconds %f\n", seconds() - start);
}

// As a framework trains: gradients are copied on the legacy stream and reduced from another thread
// on a stream of their own, with short-lived events between them, which a watchdog polls.
struct trainer {
    struct job *job;
    struct call call;
    int step;
    CUevent done;
};

static void order_briefly(CUstream first, CUstream then)
{
    CUevent event = job_event();
    CUDA(cuEventRecord(event, first));
    CUDA(cuStreamWaitEvent(then, event, 0));
    CUDA(cuEventDestroy(event));
}

static void *backward(void *argument)
{
    struct trainer *trainer = argument;
    CUDA(cuCtxSetCurrent(trainer->job->context));
    for (int bucket = 0; bucket < 2; bucket++) {
        struct call call = trainer->call;
        size_t bytes = call.count * sizeof(float);
        call.recv = call.send = (char *)call.send + bucket * bytes;
        CUDA(cuMemcpyDtoDAsync((CUdeviceptr)call.send, (CUdeviceptr)trainer->call.recv, bytes,
                               NULL));
        order_briefly(NULL, call.stream);
        if (job_faulty(trainer->job) && trainer->step == 2 && bucket == 0)
            call.count = 16;
        ISSUE(call); // at fault
    }
    CUDA(cuEventRecord(trainer->done, trainer->call.stream));
    return NULL;
}

static void *watch(void *argument)
{
    struct trainer *trainer = argument;
    CUDA(cuCtxSetCurrent(trainer->job->context));
    while (cuEventQuery(trainer->done) == CUDA_ERROR_NOT_READY)
        job_sleep(2);
    return NULL;
}

SCENARIO(trainer)
{
    struct trainer trainer = {job, job_call_of(job, 1 << 16), 0, job_event()};
    trainer.call.count /= 2;
    trainer.call.recv = job_buffer(job, trainer.call.count * sizeof(float));
    for (; trainer.step < 4; trainer.step++) {
        pthread_t thread;
        EXPECT(pthread_create(&thread, NULL, backward, &trainer) == 0);
        pthread_join(thread, NULL);
        EXPECT(pthread_create(&thread, NULL, watch, &trainer) == 0);
        order_briefly(trainer.call.stream, NULL);
        float loss;
        CUDA(cuMemcpyDtoH(&loss, (CUdeviceptr)trainer.call.send, sizeof loss));
        pthread_join(thread, NULL);
    }
}

// Steps of a ReduceScatter, a sync and an in-place AllGather of count=N bytes a rank, among small
// calls.
SCENARIO(sharded)
{
    struct call small = job_call_of(job, 16), scatter = job_call_of(job, 1024);
    scatter.function = RECORD_REDUCE_SCATTER;
    size_t bytes = job_number("count", 65536);
    char *all = job_allocate(bytes * job->size);
    CUDA(cuMemsetD8Async((CUdeviceptr)all, job->rank, bytes * job->size, job->stream));
    for (int step = 0; step < 2; step++) {
        ISSUE(small);
        ISSUE(scatter);
        SYNCHRONIZE(job);
        NCCL(
            ncclAllGather(all + bytes * job->rank, all, bytes, ncclUint8, job->world, job->stream));
    }
}

// As nccl-tests does in place: what is received is undefined. Then the same the other way round.
SCENARIO(swap_in_place)
{
    struct call call = job_call_of(job, 1 << 17);
    call.recv = call.send;
    for (int turn = 0; turn < 2; turn++) {
        NCCL(ncclGroupStart());
        for (int half = 0; half < 2; half++)
            NCCL(half == turn ? SEND_TO(call, job_next(job)) : RECV_FROM(call, job_previous(job)));
        NCCL(ncclGroupEnd());
    }
}

// A pause of pause=N milliseconds on the host, and then one on the GPU.
SCENARIO(pauses)
{
    struct call call = job_call(job);
    ISSUE(call);
    SYNCHRONIZE(job);
    job_sleep(job_number("pause", 300));
    ISSUE(call);
    uint64_t nanoseconds = job_number("pause", 300) * 1000000;
    job_kernel(job, job->stream, "basic_spin", (void *[]){&nanoseconds});
    ISSUE(call);
}

// One thread waits for its first GPU before it has given the second its call. Run it as one rank.
BARE_SCENARIO(sync_between_gpus)
{
    (void)job;
    ncclComm_t comms[2];
    NCCL(ncclCommInitAll(comms, 2, NULL));
    CUcontext contexts[2];
    CUstream streams[2];
    void *buffers[2];
    for (int gpu = 0; gpu < 2; gpu++) {
        CUDA(cuDevicePrimaryCtxRetain(&contexts[gpu], gpu));
        CUDA(cuCtxSetCurrent(contexts[gpu]));
        streams[gpu] = job_stream();
        buffers[gpu] = job_allocate(4);
    }
    for (int round = 0; round < 2; round++) {
        bool early = round == 1 && job_has_fault();
        for (int gpu = 0; gpu < 2; gpu++) {
            if (gpu == 0 || early)
                NCCL(ncclGroupStart());
            NCCL(ncclAllReduce(buffers[gpu], buffers[gpu], 1, ncclInt32, ncclSum, comms[gpu],
                               streams[gpu]));
            if (gpu == 1 || early)
                NCCL(ncclGroupEnd());
            if (early)
                CUDA(cuStreamSynchronize(streams[gpu]));
        }
        job_ready();
    }
    for (int gpu = 0; gpu < 2; gpu++)
        CUDA(cuStreamSynchronize(streams[gpu]));
}
