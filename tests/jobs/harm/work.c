// Plain work, for tests that make the trouble from outside.
#include "tests/jobs/harm/harm.h"

#include <dlfcn.h>
#include <fcntl.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

struct call work_begin(struct job *job)
{
    if (!job->world)
        job->world = job_duplicate(job);
    void *data = job_buffer(job, WORK_COUNT * sizeof(int32_t));
    return (struct call){RECORD_ALL_REDUCE, data, data,       WORK_COUNT, ncclInt32,
                         ncclSum,           0,    job->world, job->stream};
}

void work(struct job *job, struct call call, int64_t steps)
{
    for (int64_t step = 0; step < steps; step++) {
        // Sums over an even number of ranks would soon shift every bit out.
        if (step % 16 == 15)
            CUDA(cuMemsetD32Async((CUdeviceptr)call.send, step + job->rank, 8, call.stream));
        ISSUE(call);
    }
    CUDA(cuStreamSynchronize(call.stream));
}

void work_end(struct job *job, struct call call)
{
    job_print_result(job, call.recv, WORK_COUNT * sizeof(int32_t));
}

// phases=1 rounds of steps=5. After each but the last it prints "paused N" and waits for the file
// go-N.
SCENARIO(work)
{
    struct call call = work_begin(job);
    for (int phase = 1; work(job, call, job_number("steps", 5)), phase < job_number("phases", 1);
         phase++) {
        char name[32];
        snprintf(name, sizeof name, "go-%d", phase);
        printf("paused %d\n", phase);
        while (access(name, F_OK) != 0)
            job_sleep(5);
    }
    work_end(job, call);
}

static void use_graph(struct job *job, struct call call)
{
    CUgraph graph;
    CUgraphExec launchable;
    CUstream side = job_stream();
    CUDA(cuStreamBeginCapture(call.stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    job_order(call.stream, side);
    NCCL(ncclAllReduce(DATA_OF(call), ncclSum, call.comm, side));
    job_order(side, call.stream);
    CUDA(cuStreamEndCapture(call.stream, &graph));
    CUDA(cuGraphInstantiate(&launchable, graph, 0));
    CUDA(cuGraphLaunch(launchable, call.stream));
    CUDA(cuGraphLaunch(launchable, call.stream));
    SYNCHRONIZE(job);
    CUDA(cuGraphExecDestroy(launchable));
    CUDA(cuGraphDestroy(graph));
    CUDA(cuStreamDestroy(side));
}

static void use_group(struct job *job, struct call call)
{
    CUdeviceptr spare;
    CUDA(cuMemAllocAsync(&spare, WORK_COUNT * sizeof(int32_t), call.stream));
    NCCL(ncclGroupStart());
    NCCL(SEND_TO(call, job_next(job)));
    NCCL(ncclRecv((void *)spare, call.count, call.type, job_previous(job), PLACE_OF(call)));
    NCCL(ncclGroupEnd());
    CUDA(cuMemcpyDtoDAsync((CUdeviceptr)call.send, spare, sizeof(int32_t), call.stream));
    CUDA(cuMemFreeAsync(spare, call.stream));
}

static void use_split(struct job *job, struct call call)
{
    void *registration;
    int32_t factor = 3;
    NCCL(ncclCommSplit(job->world, 0, job->rank, &call.comm, NULL));
    NCCL(ncclCommRegister(call.comm, call.send, sizeof factor, &registration));
    NCCL(
        ncclRedOpCreatePreMulSum(&call.op, &factor, ncclInt32, ncclScalarHostImmediate, call.comm));
    work(job, call, 1);
    NCCL(ncclRedOpDestroy(call.op, call.comm));
    NCCL(ncclCommDeregister(call.comm, registration));
    NCCL(ncclCommDestroy(call.comm));
}

struct errand {
    struct job *job;
    struct call call;
};

static void *run_errand(void *data)
{
    const struct errand *errand = data;
    CUDA(cuCtxSetCurrent(errand->job->context));
    work(errand->job, errand->call, 1);
    return NULL;
}

static void use_thread(struct job *job, struct call call)
{
    enum { SMALL_STACK = 128 << 10 };
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, SMALL_STACK);
    struct errand errand = {job, call};
    EXPECT(pthread_create(&thread, &attributes, run_errand, &errand) == 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
}

static void print_memory(void)
{
    size_t resident = 0, unused, total;
    FILE *file = fopen("/proc/self/statm", "re");
    EXPECT(file && fscanf(file, "%*u %zu", &resident) == 1);
    fclose(file);
    CUDA(cuMemGetInfo(&unused, &total));
    printf("memory %zu %zu\n", resident * getpagesize(), total - unused);
}

// rounds=1 times: steps=5 sums, and one of everything that the shim keeps track of comes and goes.
SCENARIO(variety)
{
    struct call call = work_begin(job);
    int64_t rounds = job_number("rounds", 1);
    for (int64_t round = 1; round <= rounds; round++) {
        work(job, call, job_number("steps", 5));
        use_graph(job, call);
        use_group(job, call);
        use_split(job, call);
        use_thread(job, call);
        if (round == rounds / 2 || round == rounds)
            print_memory();
    }
    work_end(job, call);
}

// Sums until it is killed. The file count-RANK holds the calls entered, the calls returned from,
// and then for each call the time in microseconds at which the host saw it finished.
BARE_SCENARIO(count)
{
    enum { STEPS_MAX = 1 << 20, FILE_BYTES = (2 + STEPS_MAX) * sizeof(uint64_t) };
    char name[32];
    snprintf(name, sizeof name, "count-%d", job->rank);
    int fd = open(name, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    EXPECT(fd >= 0 && ftruncate(fd, FILE_BYTES) == 0);
    volatile uint64_t *counts = mmap(NULL, FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    EXPECT(counts != MAP_FAILED);
    struct call call = work_begin(job);
    for (int step = 0; step < STEPS_MAX; step++) {
        counts[0]++;
        ISSUE(call);
        counts[1]++;
        SYNCHRONIZE(job);
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        counts[2 + step] = (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
        if (step % 16 == 0)
            job_sleep(job_number("pause", 0));
    }
}

// Puts $PLANTED into a buffer and into NCCL's key, prints the unique id's bytes, and waits.
BARE_SCENARIO(secrets)
{
    const char *secret = getenv("PLANTED");
    EXPECT(secret && strlen(secret) < WORK_COUNT);
    struct {
        size_t size;
        unsigned magic, version;
        int mode;
        const char *key;
    } encryption = {sizeof encryption, 0xcafebeef, 23207, 1, secret};
    ncclResult_t (*set_encryption)(void *) = dlsym(RTLD_DEFAULT, "ncclSetEncryption");
    if (set_encryption)
        NCCL(set_encryption(&encryption));
    ncclUniqueId id = job_unique_id(job);
    NCCL(ncclCommInitRank(&job->world, job->size, id, job->rank));
    struct call call = work_begin(job);
    job_write(job, call.send, secret, strlen(secret));
    work(job, call, 1);
    printf("id ");
    for (size_t i = 0; i < sizeof id.internal; i++)
        printf("%02x", (uint8_t)id.internal[i]);
    puts("\nplanted");
    job_sleep_forever();
}

// A race with one outcome: the input's writer is held until the sum, on another stream, is done.
// Then a sum is called on a stream that is held, which must not make the host wait.
SCENARIO(held_streams)
{
    enum { PATIENCE_MS = 20000 };
    struct call call = work_begin(job);
    CUstream writer = job_stream();
    uint32_t *gate;
    CUDA(cuMemHostAlloc((void **)&gate, sizeof *gate, 0));
    *gate = 0;
    CUDA(cuMemsetD32Async((CUdeviceptr)call.send, 1, WORK_COUNT, call.stream));
    work(job, call, 1);

    CUDA(cuStreamWaitValue32(writer, (CUdeviceptr)gate, 1, CU_STREAM_WAIT_VALUE_GEQ));
    CUDA(cuMemsetD32Async((CUdeviceptr)call.send, 7, WORK_COUNT / 2, writer));
    ISSUE(call);
    for (int waited = 0; waited < PATIENCE_MS && cuStreamQuery(call.stream); waited++)
        job_sleep(1);
    puts(cuStreamQuery(call.stream) ? "result waited for the writer"
                                    : "result overtook the writer");
    __atomic_store_n(gate, 1, __ATOMIC_RELEASE);
    CUDA(cuStreamSynchronize(writer));

    CUDA(cuStreamWaitValue32(call.stream, (CUdeviceptr)gate, 2, CU_STREAM_WAIT_VALUE_GEQ));
    ISSUE(call);
    __atomic_store_n(gate, 2, __ATOMIC_RELEASE);
    work_end(job, call);
}
