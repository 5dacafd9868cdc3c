// The simulated NCCL's communicators, and the calls that wait in a group.
#pragma once

#include "tests/sim/elements.h"
#include "tests/sim/link.h"
#include "tests/sim/nccl/world.h"

#include <glib.h>
#include <nccl.h>

#define TRY(call)                      \
    do {                               \
        ncclResult_t failure = (call); \
        if (failure != ncclSuccess)    \
            return failure;            \
    } while (0)

#define REQUIRE(condition, ...) \
    TRY((condition) ? ncclSuccess : (complain(__VA_ARGS__), ncclInvalidArgument))

// Defines an export for which the installed nccl.h may have no prototype.
#define NEWER(symbol, ...)                                     \
    ncclResult_t newer_##symbol(__VA_ARGS__) __asm__(#symbol); \
    ncclResult_t newer_##symbol(__VA_ARGS__)

// What a communicator takes of its GPU.
enum { COMM_GPU_BYTES = 32 << 20 };

// What each rank's input is multiplied by.
struct scale {
    bool present;
    ncclDataType_t type;
    uint64_t bits;
    const void *on_device;
};

struct settings {
    bool blocking;
    char name[64];
};

struct ncclComm {
    uint64_t magic;
    int rank;
    int size;
    CUcontext context;
    CUdevice device;
    struct settings settings;
    struct world world;
    // Set while it is made from another, whose abort ends that too.
    struct ncclComm *parent;
    _Atomic ncclResult_t state;
    // Makes every wait give up.
    atomic_bool stopping;
    // Its blocking init failed, so the group frees it.
    bool stillborn;
    bool revoked;
    bool finalized;
    bool suspended;
    // Groups that use it, and kernels in streams or graphs. See comm_hold().
    int holds;
    struct sim_serial serial;
    CUmemGenericAllocationHandle buffers;
    CUevent scratch;
    // Of struct scale, for ncclRedOpCreatePreMulSum.
    GArray *scales;
    GPtrArray *registrations;
    uint64_t steps;
    uint32_t grows;
    void *profile;
    uint64_t profiled[5];
};

enum function {
    BROADCAST,
    REDUCE,
    ALL_GATHER,
    REDUCE_SCATTER,
    ALL_REDUCE,
    SEND,
    RECEIVE,
    ALL_TO_ALL,
    GATHER,
    SCATTER,
    PUT,
    WAIT_SIGNAL,
};

struct operation {
    enum function function;
    const char *input;
    char *output;
    size_t count;
    ncclDataType_t type;
    ncclRedOp_t reduction;
    // Or the root.
    int peer;
    CUstream stream;
    struct scale scale;
    // Recorded before the launch, for ncclCollConfig_t.
    CUevent launch_event;
    void *profile_call;
    void *profile_task;
};

static inline size_t operation_bytes(const struct operation *operation)
{
    return operation->count * element_size((enum element)operation->type);
}

static inline bool is_collective(const struct operation *operation)
{
    return operation->function <= ALL_REDUCE;
}

// library.c, version.c
extern const int built_version;
int library_version(void);
// Sets the text of ncclGetLastError().
void complain(const char *format, ...) G_GNUC_PRINTF(1, 2);
ncclResult_t from_cuda(CUresult result);
const char *function_name(enum function function);
// As the CUDA runtime does, makes device 0 current in a thread that has no context.
ncclResult_t current_context(CUcontext *context);
const char *chosen_algorithm(const struct operation *operation);
const char *chosen_protocol(const struct operation *operation);

// comm.c
ncclComm_t comm_new(CUcontext context, struct settings settings);
void comm_free(ncclComm_t comm);
ncclResult_t comm_check(ncclComm_t comm);
// Also fails while a non-blocking call is pending.
ncclResult_t comm_check_ready(ncclComm_t comm);
// Destroy and abort wait until every hold is released.
void comm_hold(ncclComm_t comm);
void comm_release(ncclComm_t comm);
// Ends the operations in flight.
void comm_interrupt(ncclComm_t comm);

// group.c. Each public call runs between group_enter() and group_leave().
struct job {
    ncclResult_t (*run)(ncclComm_t comm, void *data);
    // Freed with g_free().
    void *data;
};
void group_enter(void);
ncclResult_t group_leave(ncclResult_t result);
int group_depth(void);
// Host work that may wait for other ranks. The jobs of different communicators run side by side.
ncclResult_t group_add_job(ncclComm_t comm, struct job job);
ncclResult_t group_add_operation(ncclComm_t comm, const struct operation *operation);
// Frees the communicator once the group has ended.
ncclResult_t group_add_destruction(ncclComm_t comm);

// launch.c
bool launch_is_connected(ncclComm_t comm, const GArray *operations);
ncclResult_t launch_connect(ncclComm_t comm, const GArray *operations);
ncclResult_t launch_operations(ncclComm_t comm, GArray *operations);
ncclResult_t launch_alone(ncclComm_t comm, const struct operation *operation);

// The kernel's parts. Each returns false if it was stopped or met a bad address.
bool run_collective(ncclComm_t comm, const struct operation *operation);
bool run_transfers(ncclComm_t comm, const struct operation *operations, size_t count);
bool run_one_sided(ncclComm_t comm, const struct operation *operation);

// enqueue.c
ncclResult_t enqueue(ncclComm_t comm, struct operation operation);

// reduce.c
ncclResult_t resolve_reduction(ncclComm_t comm, struct operation *operation);
// Copies input, and multiplies it if the operation has a scale.
bool load_input(const struct operation *operation, void *to, const void *from, size_t bytes);
void reduce_into(void *total, const void *input, size_t bytes, enum element type,
                 ncclRedOp_t reduction);
void divide_integers(void *total, size_t bytes, enum element type, int divisor);

// profiler.c
void profiler_open(ncclComm_t comm);
void profiler_close(ncclComm_t comm);
void profiler_call(ncclComm_t comm, struct operation *operation);
void profiler_group_ending(void);
void profiler_group_ended(void);
void profiler_launch(ncclComm_t comm, CUstream stream);
void profiler_tasks(ncclComm_t comm, GArray *operations);
void *profiler_kernel_start(ncclComm_t comm, const struct operation *operation);
void profiler_kernel_stop(void *event);
