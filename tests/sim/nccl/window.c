// Registered buffers, windows, and the one-sided calls that use them.
#include "tests/sim/nccl/comm.h"

#include <sys/prctl.h>
#include <sys/uio.h>

struct extent {
    char *base;
    size_t size;
};

// A plain registration has no `ranks`.
struct registration {
    struct extent own;
    struct extent ranks[];
};

struct window_request {
    struct extent own;
    void **out;
};

struct signal_wait {
    int count;
    int peer;
    int signal;
    int context;
};

ncclResult_t ncclCommRegister(ncclComm_t comm, void *buffer, size_t size, void **handle)
{
    TRY(comm_check_ready(comm));
    REQUIRE(handle, "handle argument is NULL");
    struct registration registration = {{buffer, size}};
    *handle = g_memdup2(&registration, sizeof registration);
    g_ptr_array_add(comm->registrations, *handle);
    return ncclSuccess;
}

static ncclResult_t deregister(ncclComm_t comm, void *handle)
{
    TRY(comm_check(comm));
    if (!handle || g_ptr_array_remove_fast(comm->registrations, handle))
        return ncclSuccess;
    complain("Deregister: Could not find handle");
    return ncclInvalidUsage;
}

ncclResult_t ncclCommDeregister(ncclComm_t comm, void *handle)
{
    return deregister(comm, handle);
}

static ncclResult_t run_registration(ncclComm_t comm, void *data)
{
    const struct window_request *request = data;
    // Peers write with process_vm_writev(), which Yama allows only on invitation.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    // NCCL also registers the buffer through its own public function.
    void *local;
    TRY(comm->settings.blocking
            ? ncclCommRegister(comm, request->own.base, request->own.size, &local)
            : ncclSuccess);
    struct registration *window =
        g_malloc(sizeof *window + (size_t)comm->size * sizeof *window->ranks);
    g_ptr_array_add(comm->registrations, window);
    window->own = request->own;
    if (!mail_gather(comm, &window->own, window->ranks, sizeof window->own))
        return ncclInternalError;
    *request->out = window;
    return ncclSuccess;
}

NEWER(ncclCommWindowRegister, ncclComm_t comm, void *buffer, size_t size, void **window, int flags)
{
    (void)flags;
    TRY(comm_check_ready(comm));
    REQUIRE(window && buffer && size > 0, "invalid window");
    *window = NULL;
    struct window_request request = {{buffer, size}, window};
    group_enter();
    return group_leave(
        group_add_job(comm, (struct job){run_registration, g_memdup2(&request, sizeof request)}));
}

NEWER(ncclCommWindowDeregister, ncclComm_t comm, void *window)
{
    return deregister(comm, window);
}

static ncclResult_t check_window(ncclComm_t comm, const struct registration *window)
{
    TRY(comm_check(comm));
    REQUIRE(g_ptr_array_find(comm->registrations, window, NULL), "unknown window");
    return ncclSuccess;
}

NEWER(ncclWinGetUserPtr, ncclComm_t comm, struct registration *window, void **buffer)
{
    TRY(check_window(comm, window));
    REQUIRE(buffer, "outUserPtr argument is NULL");
    *buffer = window->own.base;
    return ncclSuccess;
}

NEWER(ncclPutSignal, const void *input, size_t count, ncclDataType_t type, int peer,
      struct registration *window, size_t offset, int signal, int context, unsigned flags,
      ncclComm_t comm, CUstream stream)
{
    TRY(check_window(comm, window));
    REQUIRE(signal == 0 && context == 0 && flags == 0, "invalid signal, context or flags");
    REQUIRE((unsigned)peer < (unsigned)comm->size && (unsigned)type < ELEMENT_TYPES,
            "invalid peer or type");
    struct extent target = window->ranks[peer];
    struct operation put = {PUT, input, NULL, count, type, .peer = peer, .stream = stream};
    REQUIRE(offset <= target.size && operation_bytes(&put) <= target.size - offset,
            "the put lies outside the window");
    put.output = target.base + offset;
    return enqueue(comm, put);
}

NEWER(ncclSignal, int peer, int signal, int context, unsigned flags, ncclComm_t comm,
      CUstream stream)
{
    REQUIRE(signal == 0 && context == 0 && flags == 0, "invalid signal, context or flags");
    return enqueue(comm, (struct operation){PUT, .peer = peer, .stream = stream});
}

static ncclResult_t add_waits(int count, const struct signal_wait *waits, ncclComm_t comm,
                              CUstream stream)
{
    REQUIRE(count > 0 && waits, "no signal descriptors");
    for (const struct signal_wait *wait = waits; wait < waits + count; wait++) {
        REQUIRE(wait->count > 0 && wait->signal == 0 && wait->context == 0, "invalid descriptor");
        TRY(enqueue(comm, (struct operation){WAIT_SIGNAL, .count = (size_t)wait->count,
                                             .peer = wait->peer, .stream = stream}));
    }
    return ncclSuccess;
}

NEWER(ncclWaitSignal, int count, const struct signal_wait *waits, ncclComm_t comm, CUstream stream)
{
    group_enter();
    return group_leave(add_waits(count, waits, comm, stream));
}

bool run_one_sided(ncclComm_t comm, const struct operation *operation)
{
    const struct world *world = &comm->world;
    if (operation->function == WAIT_SIGNAL) {
        struct channel *channel = world_channel(world, operation->peer, comm->rank);
        if (!AWAIT(comm, channel->signals >= operation->count))
            return false;
        channel->signals -= operation->count;
        return true;
    }
    size_t bytes = operation_bytes(operation);
    if (!sim_touch_pages(operation->input, bytes))
        return false;
    for (size_t done = 0; done < bytes;) {
        struct iovec from = {(char *)operation->input + done, bytes - done};
        struct iovec to = {operation->output + done, bytes - done};
        ssize_t written =
            process_vm_writev(world->members[operation->peer].process, &from, 1, &to, 1, 0);
        if (written <= 0)
            return AWAIT(comm, false);
        done += (size_t)written;
    }
    world_channel(world, comm->rank, operation->peer)->signals++;
    world_ring(world, operation->peer);
    return true;
}
