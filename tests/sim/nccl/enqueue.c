// The public collectives, sends and receives.
#include "tests/sim/nccl/comm.h"

// The part of ncclCollConfig_t that has an effect here.
struct collective_config {
    size_t size;
    char others[56];
    CUevent launch_event;
};

static ncclResult_t check_pointer(ncclComm_t comm, const void *pointer, bool used)
{
    int device;
    if (!used)
        return ncclSuccess;
    REQUIRE(
        !cuPointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, (uintptr_t)pointer),
        "%p is not a valid pointer", pointer);
    REQUIRE(device == comm->device, "%p allocated on device %d mismatchs with NCCL device %d",
            pointer, device, comm->device);
    return ncclSuccess;
}

static ncclResult_t check(ncclComm_t comm, struct operation *operation)
{
    enum function function = operation->function;
    const char *name = function_name(function);
    TRY(comm_check_ready(comm));
    if (comm->revoked) {
        complain("%s: communicator was revoked", name);
        return ncclInvalidUsage;
    }
    REQUIRE(operation->peer >= 0 && operation->peer < comm->size,
            "%s : invalid root %d (root should be in the 0..%d range)", name, operation->peer,
            comm->size);
    REQUIRE((unsigned)operation->type < ELEMENT_TYPES, "%s : invalid type %d", name,
            operation->type);
    if (sim_setting("NCCL_CHECK_POINTERS", 0) && operation->count > 0 && function < PUT) {
        bool is_root = operation->peer == comm->rank;
        bool reads = function == BROADCAST || function == SCATTER ? is_root : function != RECEIVE;
        bool writes = function == REDUCE || function == GATHER ? is_root : function != SEND;
        TRY(check_pointer(comm, operation->input, reads));
        TRY(check_pointer(comm, operation->output, writes));
    }
    return resolve_reduction(comm, operation);
}

static ncclResult_t add_task(ncclComm_t comm, struct operation operation)
{
    profiler_call(comm, &operation);
    return group_add_operation(comm, &operation);
}

// AlltoAll, Gather and Scatter are sends and receives, and share their queues.
static ncclResult_t add_as_transfers(ncclComm_t comm, const struct operation *whole)
{
    bool is_root = whole->peer == comm->rank;
    bool to_all = whole->function == ALL_TO_ALL || (whole->function == SCATTER && is_root);
    bool from_all = whole->function == ALL_TO_ALL || (whole->function == GATHER && is_root);
    for (int peer = 0; peer < comm->size; peer++) {
        size_t offset = (size_t)peer * operation_bytes(whole);
        struct operation part = *whole;
        part.peer = peer;
        part.input = to_all ? whole->input + offset : whole->input;
        part.output = from_all ? whole->output + offset : whole->output;
        part.function = SEND;
        if (to_all || (whole->function == GATHER && peer == whole->peer))
            TRY(add_task(comm, part));
        part.function = RECEIVE;
        if (from_all || (whole->function == SCATTER && peer == whole->peer))
            TRY(add_task(comm, part));
    }
    return ncclSuccess;
}

static ncclResult_t add(ncclComm_t comm, struct operation *operation)
{
    TRY(check(comm, operation));
    bool composite = operation->function >= ALL_TO_ALL && operation->function <= SCATTER;
    if (composite || is_collective(operation)) {
        if (operation->count == 0)
            return ncclSuccess;
        if (comm->size == 1)
            return launch_alone(comm, operation);
    }
    return composite ? add_as_transfers(comm, operation) : add_task(comm, *operation);
}

ncclResult_t enqueue(ncclComm_t comm, struct operation operation)
{
    group_enter();
    return group_leave(add(comm, &operation));
}

static CUevent launch_event_of(const struct collective_config *config)
{
    return config && config->size >= sizeof *config ? config->launch_event : NULL;
}

#define UNPACK(...) __VA_ARGS__

// Defines ncclNAME and ncclNAMEConfig, which differ from the other collectives in `middle` alone.
#define COLLECTIVE(name, code, middle, ...)                                                       \
    NEWER(nccl##name##Config, const void *input, void *output, size_t count, UNPACK middle,       \
          ncclComm_t comm, CUstream stream, const struct collective_config *config)               \
    {                                                                                             \
        return enqueue(comm,                                                                      \
                       (struct operation){code, input, output, count, type, .stream = stream,     \
                                          .launch_event = launch_event_of(config), __VA_ARGS__}); \
    }                                                                                             \
    NEWER(nccl##name, const void *input, void *output, size_t count, UNPACK middle,               \
          ncclComm_t comm, CUstream stream)                                                       \
    {                                                                                             \
        return enqueue(comm, (struct operation){code, input, output, count, type,                 \
                                                .stream = stream, __VA_ARGS__});                  \
    }

COLLECTIVE(AllReduce, ALL_REDUCE, (ncclDataType_t type, ncclRedOp_t op), .reduction = op)
COLLECTIVE(ReduceScatter, REDUCE_SCATTER, (ncclDataType_t type, ncclRedOp_t op), .reduction = op)
COLLECTIVE(Reduce, REDUCE, (ncclDataType_t type, ncclRedOp_t op, int root), .reduction = op,
           .peer = root)
COLLECTIVE(Broadcast, BROADCAST, (ncclDataType_t type, int root), .peer = root)
COLLECTIVE(AllGather, ALL_GATHER, (ncclDataType_t type), .peer = 0)
COLLECTIVE(AlltoAll, ALL_TO_ALL, (ncclDataType_t type), .peer = 0)
COLLECTIVE(Gather, GATHER, (ncclDataType_t type, int root), .peer = root)
COLLECTIVE(Scatter, SCATTER, (ncclDataType_t type, int root), .peer = root)

ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       CUstream stream)
{
    return newer_ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

ncclResult_t ncclSend(const void *input, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, CUstream stream)
{
    return enqueue(
        comm, (struct operation){SEND, input, NULL, count, type, .peer = peer, .stream = stream});
}

ncclResult_t ncclRecv(void *output, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      CUstream stream)
{
    return enqueue(comm, (struct operation){RECEIVE, NULL, output, count, type, .peer = peer,
                                            .stream = stream});
}
