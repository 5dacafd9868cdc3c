// A worker of overhead.py. For each line "WORKLOAD NUMBER" it runs a batch and answers
// "= WALL HOST": microseconds for each item until the GPU has finished, and until it was queued.
#include "tests/jobs/job.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

// A burst fits the driver's queue, so that the host does not wait for the GPU within it.
enum { BURST = 200, BURSTS = 10, GROUP_BURST = 20, GROUP_BYTES = 4 << 20, QUERIES = 20000 };

struct bench {
    struct job *job;
    ncclComm_t comm;
    char *send;
    char *recv;
    CUevent event;
    double init_time;
};

static pthread_barrier_t barrier;
static char workload[32];
static long number;

static double microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

// Each workload returns how many items it ran.

static int all_reduce(struct bench *bench)
{
    for (int i = 0; i < BURST; i++)
        NCCL(ncclAllReduce(bench->send, bench->send, number / sizeof(int32_t), ncclInt32, ncclSum,
                           bench->comm, bench->job->stream));
    return BURST;
}

// Groups of `number` sends and receives, with the same bytes in all whatever their number.
static int group(struct bench *bench)
{
    size_t bytes = GROUP_BYTES / (number / 2);
    CUstream stream = bench->job->stream;
    for (int i = 0; i < GROUP_BURST; i++) {
        NCCL(ncclGroupStart());
        for (size_t at = 0; at < GROUP_BYTES; at += bytes) {
            NCCL(ncclSend(bench->send + at, bytes, ncclInt8, 0, bench->comm, stream));
            NCCL(ncclRecv(bench->recv + at, bytes, ncclInt8, 0, bench->comm, stream));
        }
        NCCL(ncclGroupEnd());
    }
    return GROUP_BURST;
}

static int query(struct bench *bench)
{
    for (int i = 0; i < QUERIES; i++)
        CUDA(cuEventQuery(bench->event));
    return QUERIES;
}

static void measure(struct bench *bench, int (*burst)(struct bench *))
{
    double wall = 0, host = 0, items = 0;
    for (int i = 0; i < BURSTS; i++) {
        pthread_barrier_wait(&barrier);
        double start = microseconds();
        items += burst(bench);
        host += microseconds() - start;
        CUDA(cuStreamSynchronize(bench->job->stream));
        wall += microseconds() - start;
    }
    pthread_barrier_wait(&barrier);
    if (bench->job->rank == 0)
        printf("= %f %f\n", wall / items, host / items);
}

static bool next_order(const struct job *job)
{
    char line[64];
    if (job->rank == 0 &&
        (!fgets(line, sizeof line, stdin) || sscanf(line, "%31s %ld", workload, &number) != 2))
        workload[0] = '\0';
    pthread_barrier_wait(&barrier);
    return workload[0];
}

static void serve(struct bench *bench)
{
    struct job *job = bench->job;
    bench->event = job_event();
    CUDA(cuEventRecord(bench->event, job->stream));
    CUDA(cuStreamSynchronize(job->stream));
    if (job->rank == 0)
        EXPECT(pthread_barrier_init(&barrier, NULL, job->size) == 0);
    job_barrier(job);
    while (next_order(job)) {
        if (!strcmp(workload, "all_reduce"))
            measure(bench, all_reduce);
        else if (!strcmp(workload, "group"))
            measure(bench, group);
        else if (!strcmp(workload, "query"))
            measure(bench, query);
        else
            printf("= %f %f\n", bench->init_time, bench->init_time);
    }
}

static struct bench bench_on(struct job *job)
{
    return (struct bench){
        .job = job, .send = job_buffer(job, GROUP_BYTES), .recv = job_buffer(job, GROUP_BYTES)};
}

// The threads are the ranks of one communicator.
BARE_SCENARIO(together)
{
    struct bench bench = bench_on(job);
    job_barrier(job);
    bench.comm = job->world = job_duplicate(job);
    serve(&bench);
}

// Each thread has a communicator of one rank.
BARE_SCENARIO(apart)
{
    struct bench bench = bench_on(job);
    double start = microseconds();
    ncclUniqueId id;
    NCCL(ncclGetUniqueId(&id));
    NCCL(ncclCommInitRank(&job->world, 1, id, 0));
    bench.init_time = microseconds() - start;
    bench.comm = job->world;
    serve(&bench);
}
