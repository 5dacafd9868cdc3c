// Connects ranks at their first use, and launches one kernel for a communicator's part of a group.
#include "tests/sim/nccl/comm.h"

struct kernel {
    ncclComm_t comm;
    GArray *operations;
    bool captured;
};

static struct operation *at(const GArray *operations, guint index)
{
    return &g_array_index(operations, struct operation, index);
}

static bool connects_rings_late(void)
{
    return library_version() >= 22200 && sim_setting("NCCL_RUNTIME_CONNECT", 1);
}

// Announces this rank's end of what the operation needs; true once the other ends are there too.
static bool connect_one(ncclComm_t comm, const struct operation *operation)
{
    const struct world *world = &comm->world;
    atomic_bool *mine;
    const atomic_bool *theirs[2];
    if (is_collective(operation)) {
        mine = &world->members[comm->rank].in_ring;
        theirs[0] = &world->members[(comm->rank + 1) % comm->size].in_ring;
        theirs[1] = &world->members[(comm->rank + comm->size - 1) % comm->size].in_ring;
    } else if (operation->function > RECEIVE || operation->peer == comm->rank) {
        return true;
    } else if (operation->function == SEND) {
        struct channel *channel = world_channel(world, comm->rank, operation->peer);
        mine = &channel->sender_connected;
        theirs[0] = theirs[1] = &channel->receiver_connected;
    } else {
        struct channel *channel = world_channel(world, operation->peer, comm->rank);
        mine = &channel->receiver_connected;
        theirs[0] = theirs[1] = &channel->sender_connected;
    }
    if (!atomic_exchange(mine, true))
        world_ring(world, is_collective(operation) ? EVERYONE : operation->peer);
    return (*theirs[0] && *theirs[1]) || (is_collective(operation) && !connects_rings_late());
}

bool launch_is_connected(ncclComm_t comm, const GArray *operations)
{
    bool connected = true;
    for (guint i = 0; i < operations->len; i++)
        connected &= connect_one(comm, at(operations, i));
    return connected;
}

ncclResult_t launch_connect(ncclComm_t comm, const GArray *operations)
{
    return AWAIT(comm, launch_is_connected(comm, operations)) ? ncclSuccess : ncclInternalError;
}

// Collectives come first, the largest at the front; then one-sided calls; then sends and receives.
static int compare_for_launch(const void *first, const void *second)
{
    const struct operation *a = first;
    const struct operation *b = second;
    int stage_a = is_collective(a) ? 0 : a->function >= PUT ? 1 : 2;
    int stage_b = is_collective(b) ? 0 : b->function >= PUT ? 1 : 2;
    if (stage_a != 0 || stage_b != 0)
        return stage_a - stage_b;
    return (operation_bytes(a) < operation_bytes(b)) - (operation_bytes(a) > operation_bytes(b));
}

static void run_in_order(ncclComm_t comm, const GArray *operations)
{
    for (guint i = 0; i < operations->len && !comm->stopping; i++) {
        const struct operation *operation = at(operations, i);
        if (operation->function == SEND || operation->function == RECEIVE) {
            run_transfers(comm, operation, operations->len - i);
            return;
        }
        if (!(is_collective(operation) ? run_collective : run_one_sided)(comm, operation))
            return;
    }
}

static void run_kernel(void *data)
{
    const struct kernel *kernel = data;
    GArray *operations = kernel->operations;
    if (kernel->captured)
        profiler_tasks(kernel->comm, operations);
    void **events = g_new(void *, operations->len);
    for (guint i = 0; i < operations->len; i++)
        events[i] = profiler_kernel_start(kernel->comm, at(operations, i));
    run_in_order(kernel->comm, operations);
    for (guint i = 0; i < operations->len; i++)
        profiler_kernel_stop(events[i]);
    g_free(events);
}

static void kernel_free(void *data)
{
    struct kernel *kernel = data;
    g_array_unref(kernel->operations);
    comm_release(kernel->comm);
    g_free(kernel);
}

static ncclResult_t check_sends_to_self(ncclComm_t comm, const GArray *operations)
{
    int unmatched = 0;
    for (guint i = 0; i < operations->len; i++)
        if (at(operations, i)->peer == comm->rank)
            unmatched +=
                (at(operations, i)->function == SEND) - (at(operations, i)->function == RECEIVE);
    if (unmatched == 0)
        return ncclSuccess;
    complain("Trying to send to self or receive from self without the matching call");
    return ncclInvalidUsage;
}

// NCCL 2.7 kept one send and one receive for each peer of a group: a later one replaced it.
static void forget_replaced_transfers(GArray *operations)
{
    for (guint i = operations->len; i-- > 0;) {
        const struct operation *earlier = at(operations, i);
        for (guint k = i + 1; !is_collective(earlier) && k < operations->len; k++) {
            if (at(operations, k)->function == earlier->function &&
                at(operations, k)->peer == earlier->peer) {
                g_array_remove_index(operations, i);
                break;
            }
        }
    }
}

static ncclResult_t order(ncclComm_t comm, CUstream before, CUstream after)
{
    TRY(from_cuda(cuEventRecord(comm->scratch, before)));
    return from_cuda(cuStreamWaitEvent(after, comm->scratch, 0));
}

static ncclResult_t capture_of(CUstream stream, bool *captured)
{
    CUstreamCaptureStatus status;
    TRY(from_cuda(cuStreamIsCapturing(stream, &status)));
    *captured = status != CU_STREAM_CAPTURE_STATUS_NONE;
    return ncclSuccess;
}

// The kernel runs on the first stream, after all the streams and before all of them.
static ncclResult_t launch_joined(ncclComm_t comm, GArray *operations, const GPtrArray *streams)
{
    struct kernel kernel = {comm, operations, false};
    CUstream first = streams->pdata[0];
    TRY(capture_of(first, &kernel.captured));
    for (guint i = 1; i < streams->len; i++) {
        bool captured;
        TRY(capture_of(streams->pdata[i], &captured));
        if (captured != kernel.captured) {
            complain("Streams given to a communicator within a NCCL group must either be all "
                     "uncaptured or all captured by the same graph.");
            return ncclInvalidUsage;
        }
        TRY(order(comm, streams->pdata[i], first));
    }
    for (guint i = 0; i < operations->len; i++)
        if (at(operations, i)->launch_event)
            TRY(from_cuda(cuEventRecord(at(operations, i)->launch_event, first)));
    profiler_launch(comm, first);
    if (!kernel.captured)
        profiler_tasks(comm, operations);
    comm_hold(comm);
    g_array_ref(operations);
    struct sim_work work = {run_kernel, kernel_free, g_memdup2(&kernel, sizeof kernel),
                            &comm->serial};
    TRY(from_cuda(sim_launch_work(first, work)));
    for (guint i = 1; i < streams->len; i++)
        TRY(order(comm, first, streams->pdata[i]));
    return ncclSuccess;
}

ncclResult_t launch_operations(ncclComm_t comm, GArray *operations)
{
    TRY(check_sends_to_self(comm, operations));
    g_autoptr(GPtrArray) streams = g_ptr_array_new();
    for (guint i = 0; i < operations->len; i++)
        if (!g_ptr_array_find(streams, at(operations, i)->stream, NULL))
            g_ptr_array_insert(streams, 0, at(operations, i)->stream);
    if (library_version() < 2800)
        forget_replaced_transfers(operations);
    g_array_sort(operations, compare_for_launch);
    TRY(from_cuda(cuCtxPushCurrent(comm->context)));
    ncclResult_t result = launch_joined(comm, operations, streams);
    cuCtxPopCurrent(NULL);
    return result;
}

static void run_alone(void *data)
{
    const struct operation *operation = data;
    size_t bytes = operation_bytes(operation);
    if (sim_touch_pages(operation->input, bytes) && sim_touch_pages(operation->output, bytes))
        load_input(operation, operation->output, operation->input, bytes);
}

ncclResult_t launch_alone(ncclComm_t comm, const struct operation *operation)
{
    CUresult result = CUDA_SUCCESS;
    TRY(from_cuda(cuCtxPushCurrent(comm->context)));
    if (operation->scale.present)
        result = sim_launch_work(
            operation->stream,
            (struct sim_work){run_alone, g_free, g_memdup2(operation, sizeof *operation), NULL});
    else if (operation->input != operation->output)
        result = cuMemcpyAsync((uintptr_t)operation->output, (uintptr_t)operation->input,
                               operation_bytes(operation), operation->stream);
    cuCtxPopCurrent(NULL);
    return from_cuda(result);
}
