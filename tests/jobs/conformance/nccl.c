// What the simulated NCCL claims of the real one.
#include "tests/jobs/job.h"
#include "tests/sim/elements.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

// Whole numbers so small that their sums and products over three ranks are exact in every type.
static int input_of(int rank, size_t index)
{
    return 1 + (int)((index + index / 251 + (size_t)rank) % 2);
}

static void put(ncclDataType_t type, char *data, size_t index, int value)
{
    char *at = data + index * element_size((enum element)type);
    if (element_is_float((enum element)type))
        float_set((enum element)type, at, value);
    else
        element_set_bits((enum element)type, at, (uint64_t)value);
}

static int reduced(const struct call *call, int ranks, size_t index)
{
    int total = input_of(0, index);
    for (int rank = 1; rank < ranks; rank++) {
        int value = input_of(rank, index);
        total = call->op == ncclProd  ? total * value
                : call->op == ncclMax ? (total > value ? total : value)
                : call->op == ncclMin ? (total < value ? total : value)
                                      : total + value;
    }
    return call->op == ncclAvg ? total / ranks : total;
}

// 0 where the call writes nothing.
static int output_of(const struct job *job, const struct call *call, size_t index)
{
    int segment = (int)(index / call->count);
    size_t own = (size_t)job->rank * call->count, within = index % call->count;
    bool is_root = job->rank == call->root;
    switch (call->function) {
    case RECORD_ALL_GATHER:
        return input_of(segment, within);
    case RECORD_GATHER:
        return is_root ? input_of(segment, within) : 0;
    case RECORD_ALL_TO_ALL:
        return input_of(segment, own + within);
    case RECORD_BROADCAST:
        return segment ? 0 : input_of(call->root, index);
    case RECORD_SCATTER:
        return segment ? 0 : input_of(call->root, own + index);
    case RECORD_REDUCE_SCATTER:
        return segment ? 0 : reduced(call, job->size, own + index);
    default:
        return segment || (call->function == RECORD_REDUCE && !is_root)
                   ? 0
                   : reduced(call, job->size, index);
    }
}

static void check_call(struct job *job, struct call call)
{
    size_t count = call.count * (size_t)job->size, bytes = count * datatype_size(call.type);
    char *expected = calloc(bytes, 1), *data = calloc(bytes, 1);
    EXPECT(expected && data);
    job_write(job, call.recv, data, bytes);
    for (size_t i = 0; i < count; i++) {
        put(call.type, data, i, input_of(job->rank, i));
        put(call.type, expected, i, output_of(job, &call, i));
    }
    job_write(job, call.send, data, bytes);
    ISSUE(call);
    job_read(job, data, call.recv, bytes);
    if (memcmp(data, expected, bytes) != 0)
        fprintf(stderr, "function %d, type %d, operator %d\n", call.function, call.type, call.op);
    EXPECT(memcmp(data, expected, bytes) == 0);
    free(expected);
    free(data);
}

SCENARIO(every_collective)
{
    struct call call = job_call(job);
    call.root = job->size - 1;
    for (call.function = RECORD_ALL_REDUCE; is_collective(call.function); call.function++)
        check_call(job, call);
}

SCENARIO(every_reduction)
{
    struct call call = job_call_of(job, 64);
    call.send = job_allocate(4096);
    call.recv = job_allocate(4096);
    for (call.type = 0; call.type < ncclNumTypes; call.type++)
        for (call.op = 0; call.op < (call.type < ncclFloat16 ? ncclNumOps : ncclAvg); call.op++)
            check_call(job, call);
}

static uint64_t reduce_one(struct job *job, ncclDataType_t type, ncclRedOp_t op, uint64_t bits)
{
    void *word = job_allocate(sizeof bits);
    job_write(job, word, &bits, sizeof bits);
    NCCL(ncclAllReduce(word, word, 1, type, op, job->world, job->stream));
    job_read(job, &bits, word, sizeof bits);
    return bits;
}

// For three ranks.
SCENARIO(rounding)
{
    EXPECT(reduce_one(job, ncclInt8, ncclAvg, 100) == (int8_t)(3 * 100 - 256) / 3);
    EXPECT(reduce_one(job, ncclFloat16, ncclSum, 0x78e2) == 0x7c00);
    EXPECT(reduce_one(job, ncclFloat8e4m3, ncclSum, 0x7e) == 0x7e);
    // A third is 0.34375 in e4m3, so one 8 among three ranks averages 2.75.
    EXPECT(reduce_one(job, ncclFloat8e4m3, ncclAvg, job->rank ? 0 : 0x50) == 0x43);
    ncclRedOp_t weighted;
    int32_t weight = job->rank + 1;
    NCCL(ncclRedOpCreatePreMulSum(&weighted, &weight, ncclInt32, ncclScalarHostImmediate,
                                  job->world));
    EXPECT(reduce_one(job, ncclInt32, weighted, 10) == 60);
    NCCL(ncclRedOpDestroy(weighted, job->world));
}

static void settle(ncclComm_t comm, ncclResult_t state)
{
    while (state == ncclInProgress) {
        job_sleep(1);
        NCCL(ncclCommGetAsyncError(comm, &state));
    }
    NCCL(state);
}

// Of one more than each rank's number in the world.
static int32_t sum_over(struct job *job, ncclComm_t comm)
{
    int32_t value = job->rank + 1;
    void *word = job_allocate(sizeof value);
    job_write(job, word, &value, sizeof value);
    settle(comm, ncclAllReduce(word, word, 1, ncclInt32, ncclSum, comm, job->stream));
    job_read(job, &value, word, sizeof value);
    return value;
}

// For three ranks.
SCENARIO(lineage)
{
    ncclComm_t patient, split = NULL, shrunk;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    EXPECT(ncclCommInitRankConfig(&patient, job->size, job_unique_id(job), job->rank, &config) ==
           ncclInProgress);
    settle(patient, ncclInProgress);
    EXPECT(sum_over(job, patient) == 6);
    NCCL(ncclCommSplit(job->world, job->rank % 2, -job->rank, &split, NULL));
    int rank, excluded = 0;
    NCCL(ncclCommUserRank(split, &rank));
    EXPECT(rank == (job->rank == 0) && sum_over(job, split) == (job->rank == 1 ? 2 : 4));
    if (job->rank != excluded) {
        NCCL(ncclCommShrink(job->world, &excluded, 1, &shrunk, NULL, NCCL_SHRINK_DEFAULT));
        EXPECT(sum_over(job, shrunk) == 5);
    }
    job_barrier(job);
    settle(patient, ncclCommFinalize(patient));
    NCCL(ncclCommDestroy(patient));
}

#define NEWER(name, ...) ((ncclResult_t(*)(__VA_ARGS__))dlsym(RTLD_DEFAULT, #name))

// Needs NCCL 2.29. The last rank joins a communicator of the others.
SCENARIO(grow)
{
    bool joins = job->rank == job->size - 1;
    ncclComm_t small = job_split(job, joins ? NCCL_SPLIT_NOCOLOR : 0), grown;
    ncclUniqueId id;
    if (job->rank == 0)
        NCCL(NEWER(ncclCommGetUniqueId, ncclComm_t, ncclUniqueId *)(small, &id));
    job_share(job, 0, &id, sizeof id);
    NCCL(NEWER(ncclCommGrow, ncclComm_t, int, ncclUniqueId *, int, ncclComm_t *,
               void *)(small, job->size, joins || job->rank == 0 ? &id : NULL,
                       joins ? job->rank : -1, &grown, NULL));
    EXPECT(sum_over(job, grown) == job->size * (job->size + 1) / 2);
}

// Needs NCCL 2.29. Each rank puts its number into the next one's window.
SCENARIO(one_sided)
{
    int32_t *words, got;
    ncclWindow_t window;
    int wait[4] = {1, job_previous(job), 0, 0};
    NCCL(ncclMemAlloc((void **)&words, 4096));
    job_write(job, words, &job->rank, sizeof job->rank);
    NCCL(ncclCommWindowRegister(job->world, words, 4096, &window, NCCL_WIN_COLL_SYMMETRIC));
    NCCL(NEWER(ncclPutSignal, void *, size_t, ncclDataType_t, int, ncclWindow_t, size_t, int, int,
               unsigned, ncclComm_t, CUstream)(words, 1, ncclInt32, job_next(job), window,
                                               sizeof *words, 0, 0, 0, job->world, job->stream));
    NCCL(
        NEWER(ncclWaitSignal, int, void *, ncclComm_t, CUstream)(1, wait, job->world, job->stream));
    job_read(job, &got, words + 1, sizeof got);
    EXPECT(got == job_previous(job));
    job_barrier(job);
    NCCL(ncclCommWindowDeregister(job->world, window));
}

// Rank 0 alone calls AllReduce, and an abort ends its wait.
SCENARIO(abort_ends_wait)
{
    struct call call = job_call(job);
    ISSUE(call);
    SYNCHRONIZE(job);
    if (job->rank == 0) {
        ISSUE(call);
        job_sleep(50);
        EXPECT(cuStreamQuery(job->stream) == CUDA_ERROR_NOT_READY);
    }
    job_barrier(job);
    NCCL(ncclCommAbort(job->world));
    job->world = NULL;
}
