// A worker of overhead.py. For each line "WORKLOAD NUMBER" it runs a batch and answers
// "= WALL HOST": microseconds for each item until the GPU has finished, and until it was queued.
#include "tests/fixtures/jobs/job.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

// A burst fits the driver's queue, so that the host does not wait for the GPU within it.
enum { BURST = 200, BURSTS = 10, GROUP_BURST = 20, GROUP_BYTES = 4 << 20, QUERIES = 2000 };
enum { GRAPH_LAUNCHES = 5 };

struct bench {
    struct job *job;
    ncclComm_t comm;
    char *send;
    char *recv;
    CUevent event, unused_event;
    CUfunction kernel, fill;
    CUgraphExec graph;
    double init_time;
};

static pthread_barrier_t barrier;
static char workload[32];
static long number;
// The job records the events that the shim would, which is the least that marks can cost.
static bool marks_itself;

static double microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

// It returns at once.
static void launch_kernel(const struct bench *bench)
{
    const CUlaunchConfig config = {1, 1, 1, 32, 1, 1, .hStream = bench->job->stream};
    CUDA(cuLaunchKernelEx(&config, bench->kernel, (void *[]){&(uint64_t){0}}, NULL));
}

static void record_event(const struct bench *bench)
{
    CUDA(cuEventRecord(bench->event, bench->job->stream));
}

static void reduce_once(const struct bench *bench)
{
    NCCL(ncclAllReduce(bench->send, bench->send, number / sizeof(int32_t), ncclInt32, ncclSum,
                       bench->comm, bench->job->stream));
    if (marks_itself)
        record_event(bench);
}

// Each workload returns how many items it ran.

static int all_reduce(struct bench *bench)
{
    for (int i = 0; i < BURST; i++)
        reduce_once(bench);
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

static int with_kernels(struct bench *bench)
{
    for (int i = 0; i < BURST; i++) {
        launch_kernel(bench);
        if (marks_itself)
            record_event(bench);
        reduce_once(bench);
    }
    return BURST;
}

// The rest are single driver calls: one that the shim hooks, and those that it makes itself.

#define REPEATED(name, times, ...)       \
    static int name(struct bench *bench) \
    {                                    \
        for (int i = 0; i < times; i++)  \
            __VA_ARGS__;                 \
        return times;                    \
    }

static void locate(const struct bench *bench)
{
    CUpointer_attribute attributes[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,    CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,     CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_CONTEXT,
        CU_POINTER_ATTRIBUTE_IS_MANAGED,     CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
    };
    uint64_t at[8];
    void *values[] = {at, at + 1, at + 2, at + 3, at + 4, at + 5, at + 6, at + 7};
    CUDA(cuPointerGetAttributes(8, attributes, values, (CUdeviceptr)bench->send));
}

static void ask_context(const struct bench *bench)
{
    CUcontext context;
    CUDA(cuCtxGetCurrent(&context));
    EXPECT(context == bench->job->context);
}

REPEATED(queries, QUERIES, CUDA(cuEventQuery(bench->event)))
REPEATED(unused_queries, QUERIES, CUDA(cuEventQuery(bench->unused_event)))
REPEATED(launches, BURST, launch_kernel(bench))
REPEATED(records, BURST, record_event(bench))
REPEATED(launches_and_records, BURST, launch_kernel(bench), record_event(bench))
REPEATED(locations, BURST, locate(bench))
REPEATED(contexts, BURST, ask_context(bench))
REPEATED(captures, BURST,
         CUDA(cuStreamIsCapturing(bench->job->stream, &(CUstreamCaptureStatus){0})))

static int graph_nodes(struct bench *bench)
{
    CUstream stream = bench->job->stream;
    if (!bench->graph) {
        CUgraph graph;
        CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
        launches(bench);
        CUDA(cuStreamEndCapture(stream, &graph));
        CUDA(cuGraphInstantiateWithFlags(&bench->graph, graph, 0));
    }
    for (int i = 0; i < GRAPH_LAUNCHES; i++)
        CUDA(cuGraphLaunch(bench->graph, stream));
    return GRAPH_LAUNCHES * BURST;
}

static const struct {
    const char *name;
    int (*burst)(struct bench *);
} workloads[] = {
    {"all_reduce", all_reduce}, {"with_kernels", with_kernels},
    {"group", group},           {"query", queries},
    {"launch", launches},       {"launch_record", launches_and_records},
    {"record", records},        {"pointer", locations},
    {"context", contexts},      {"capturing", captures},
    {"graph", graph_nodes},     {"unused_query", unused_queries},
};

static void measure(struct bench *bench, int (*burst)(struct bench *))
{
    // The driver answers faster for an event with no work ahead of it, so it has some in each
    // variant.
    launch_kernel(bench);
    record_event(bench);
    CUDA(cuStreamSynchronize(bench->job->stream));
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

typedef __typeof__(cuLaunchKernelEx) *launcher;

// The C library's own dlsym, as the shim's would give the hook again.
static launcher unhooked_launcher(void)
{
    void *(*find)(void *, const char *) =
        dlvsym(dlopen("libc.so.6", RTLD_NOW), "dlsym", "GLIBC_2.34");
    EXPECT(find);
    return find(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernelEx");
}

static double time_launches(const struct bench *bench, launcher launch, int count)
{
    const CUlaunchConfig config = {1, 1, 1, 32, 1, 1, .hStream = bench->job->stream};
    void *values[] = {(void *)&bench->send, &(size_t){0}, &(uint32_t){0}};
    double start = microseconds();
    for (int i = 0; i < count; i++)
        CUDA(launch(&config, bench->fill, values, NULL));
    return microseconds() - start;
}

// Two processes differ by more than the hook takes, so one process launches past the hook and
// through it in turns. It answers with the host's time for each.
static void compare_launches(struct bench *bench)
{
    enum { TURN = 10 };
    const launcher ways[] = {unhooked_launcher(), cuLaunchKernelEx};
    double spent[2] = {0};
    for (int burst = 0; burst < BURSTS; burst++) {
        time_launches(bench, ways[0], TURN);
        for (int turn = burst; turn < burst + BURST / TURN; turn++)
            spent[turn % 2] += time_launches(bench, ways[turn % 2], TURN);
        CUDA(cuStreamSynchronize(bench->job->stream));
    }
    double each = BURSTS * BURST / 2.0;
    printf("= %f %f\n", spent[0] / each, spent[1] / each);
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
    bench->unused_event = job_event();
    CUDA(cuModuleGetFunction(&bench->kernel, job->kernels, "basic_spin"));
    CUDA(cuModuleGetFunction(&bench->fill, job->kernels, "basic_fill"));
    if (job->rank == 0) {
        EXPECT(pthread_barrier_init(&barrier, NULL, job->size) == 0);
        marks_itself = getenv("BENCH_EVENTS");
    }
    job_barrier(job);
    while (next_order(job)) {
        if (!strcmp(workload, "init"))
            printf("= %f %f\n", bench->init_time, bench->init_time);
        if (!strcmp(workload, "launch_hook"))
            compare_launches(bench);
        for (size_t i = 0; i < sizeof workloads / sizeof *workloads; i++)
            if (!strcmp(workload, workloads[i].name)) {
                measure(bench, workloads[i].burst);
                break;
            }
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
