// Stream work that involves the host: its functions, and words that it writes or reads.
#include "tests/sim/cuda/core.h"

enum { POLL_NS = 1000000 };

struct host_call {
    CUhostFn function;
    CUstreamCallback callback;
    CUstream stream;
    void *argument;
};

static void run_host_call(void *data)
{
    const struct host_call *call = data;
    in_host_function = true;
    if (call->function)
        call->function(call->argument);
    else
        call->callback(call->stream, CUDA_SUCCESS, call->argument);
    in_host_function = false;
}

static struct work *call_work(CUcontext context, struct host_call call)
{
    struct sim_work action = {run_host_call, g_free, g_memdup2(&call, sizeof call), NULL};
    return work_new(CU_GRAPH_NODE_TYPE_HOST, context, action);
}

struct work *host_work(CUcontext context, CUhostFn function, void *argument)
{
    return call_work(context, (struct host_call){.function = function, .argument = argument});
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *argument)
{
    ENTER_STREAM;
    REQUIRE(function);
    return stream_submit(stream, host_work(stream->context, function, argument));
}

CUresult cuStreamAddCallback(CUstream stream, CUstreamCallback callback, void *argument,
                             unsigned flags)
{
    struct host_call call = {.callback = callback, .stream = stream, .argument = argument};
    ENTER_STREAM;
    REQUIRE(callback && flags == 0);
    TRY(capture_check_outside(stream));
    return stream_submit(stream, call_work(stream->context, call));
}

struct word {
    void *address;
    size_t width;
    uint64_t value;
    unsigned flags;
};

static void write_word(void *data)
{
    const struct word *word = data;
    if (!sim_touch(word->address, word->width))
        return;
    if (word->width == sizeof(uint32_t))
        __atomic_store_n((uint32_t *)word->address, (uint32_t)word->value, __ATOMIC_RELEASE);
    else
        __atomic_store_n((uint64_t *)word->address, word->value, __ATOMIC_RELEASE);
}

static bool word_arrived(const struct word *word)
{
    bool narrow = word->width == sizeof(uint32_t);
    uint64_t seen = narrow ? __atomic_load_n((uint32_t *)word->address, __ATOMIC_ACQUIRE)
                           : __atomic_load_n((uint64_t *)word->address, __ATOMIC_ACQUIRE);
    switch (word->flags & ~CU_STREAM_WAIT_VALUE_FLUSH) {
    case CU_STREAM_WAIT_VALUE_EQ:
        return seen == word->value;
    case CU_STREAM_WAIT_VALUE_AND:
        return seen & word->value;
    case CU_STREAM_WAIT_VALUE_NOR:
        return (seen | word->value) != (narrow ? UINT32_MAX : UINT64_MAX);
    default:
        return narrow ? (int32_t)(seen - word->value) >= 0 : (int64_t)(seen - word->value) >= 0;
    }
}

static void await_word(void *data)
{
    const struct word *word = data;
    while (sim_touch(word->address, word->width) && !word_arrived(word) && sim_sleep(POLL_NS))
        continue;
}

static CUresult submit_word(CUstream stream, void (*run)(void *), struct word word)
{
    ENTER_STREAM;
    REQUIRE(region_covers(word.address, word.width) && (uintptr_t)word.address % word.width == 0);
    struct sim_work action = {run, g_free, g_memdup2(&word, sizeof word), NULL};
    return stream_submit(stream,
                         work_new(CU_GRAPH_NODE_TYPE_BATCH_MEM_OP, stream->context, action));
}

#define WORD_CALL(name, type, run)                                                            \
    CUresult name(CUstream stream, CUdeviceptr address, type value, unsigned flags)           \
    {                                                                                         \
        return submit_word(stream, run,                                                       \
                           (struct word){host_address(address), sizeof value, value, flags}); \
    }

WORD_CALL(cuStreamWriteValue32, cuuint32_t, write_word)
WORD_CALL(cuStreamWriteValue64, cuuint64_t, write_word)
WORD_CALL(cuStreamWaitValue32, cuuint32_t, await_word)
WORD_CALL(cuStreamWaitValue64, cuuint64_t, await_word)
