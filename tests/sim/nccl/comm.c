// A communicator's state, and the ways it ends.
#include "tests/sim/nccl/comm.h"

#include <pthread.h>

static const uint64_t MAGIC = 0x0280028002800280;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;
// Kept, so that a stale handle gives an error; and used again, as real addresses are.
static GSList *destroyed;
// So that a job which never destroys a communicator does not fail a leak check for it.
static GSList *made;

ncclComm_t comm_new(CUcontext context, struct settings settings)
{
    pthread_mutex_lock(&mutex);
    ncclComm_t comm = destroyed ? destroyed->data : g_new(struct ncclComm, 1);
    if (destroyed)
        destroyed = g_slist_delete_link(destroyed, destroyed);
    else
        made = g_slist_prepend(made, comm);
    pthread_mutex_unlock(&mutex);
    *comm = (struct ncclComm){
        .magic = MAGIC,
        .context = context,
        .settings = settings,
        .scales = g_array_new(false, true, sizeof(struct scale)),
        .registrations = g_ptr_array_new_with_free_func(g_free),
    };
    return comm;
}

void comm_hold(ncclComm_t comm)
{
    pthread_mutex_lock(&mutex);
    comm->holds++;
    pthread_mutex_unlock(&mutex);
}

void comm_release(ncclComm_t comm)
{
    pthread_mutex_lock(&mutex);
    if (--comm->holds == 0)
        pthread_cond_broadcast(&released);
    pthread_mutex_unlock(&mutex);
}

void comm_free(ncclComm_t comm)
{
    pthread_mutex_lock(&mutex);
    while (comm->holds > 0)
        pthread_cond_wait(&released, &mutex);
    pthread_mutex_unlock(&mutex);

    comm->magic = 0;
    sim_drain(&comm->serial);
    profiler_close(comm);
    world_leave(&comm->world);
    if (comm->scratch)
        cuEventDestroy(comm->scratch);
    if (comm->buffers)
        cuMemRelease(comm->buffers);
    g_array_unref(comm->scales);
    g_ptr_array_unref(comm->registrations);

    pthread_mutex_lock(&mutex);
    destroyed = g_slist_prepend(destroyed, comm);
    pthread_mutex_unlock(&mutex);
}

ncclResult_t comm_check(ncclComm_t comm)
{
    REQUIRE(comm, "comm argument is NULL");
    REQUIRE(comm->magic == MAGIC, "Error: corrupted comm object detected");
    return ncclSuccess;
}

ncclResult_t comm_check_ready(ncclComm_t comm)
{
    ncclResult_t state;
    TRY(comm_check(comm));
    TRY(ncclCommGetAsyncError(comm, &state));
    REQUIRE(state != ncclInProgress,
            "Attempt to use communicator before the previous operation returned ncclSuccess");
    return state;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state)
{
    TRY(comm_check(comm));
    REQUIRE(state, "asyncError argument is NULL");
    *state = comm->state;
    return ncclSuccess;
}

static ncclResult_t answer(ncclComm_t comm, int *out, size_t member)
{
    REQUIRE(out, "argument is NULL");
    TRY(comm_check_ready(comm));
    *out = G_STRUCT_MEMBER(int, comm, member);
    return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count)
{
    return answer(comm, count, offsetof(struct ncclComm, size));
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank)
{
    return answer(comm, rank, offsetof(struct ncclComm, rank));
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device)
{
    return answer(comm, device, offsetof(struct ncclComm, device));
}

static ncclResult_t flush(ncclComm_t comm, void *unused)
{
    (void)unused;
    sim_drain(&comm->serial);
    return ncclSuccess;
}

static ncclResult_t finalize(ncclComm_t comm)
{
    if (!comm)
        return ncclSuccess;
    TRY(comm_check_ready(comm));
    REQUIRE(!comm->finalized && !comm->revoked, "the communicator is finalized or revoked");
    comm->finalized = true;
    return group_add_job(comm, (struct job){flush, NULL});
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    group_enter();
    return group_leave(finalize(comm));
}

static ncclResult_t destroy(ncclComm_t comm)
{
    if (!comm)
        return ncclSuccess;
    TRY(comm_check_ready(comm));
    // This fails once the driver has shut down.
    TRY(from_cuda(cuInit(0)));
    return group_add_destruction(comm);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    group_enter();
    return group_leave(destroy(comm));
}

static void stop(ncclComm_t comm)
{
    comm->stopping = true;
    world_ring(&comm->world, EVERYONE);
}

static ncclResult_t abort_comm(ncclComm_t comm)
{
    if (!comm)
        return ncclSuccess;
    TRY(comm_check(comm));
    stop(comm);
    return group_add_destruction(comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    group_enter();
    return group_leave(abort_comm(comm));
}

void comm_interrupt(ncclComm_t comm)
{
    stop(comm);
    sim_drain(&comm->serial);
    while (comm->state == ncclInProgress)
        g_usleep(1000);
    comm->state = ncclSuccess;
    comm->stopping = false;
}

NEWER(ncclCommRevoke, ncclComm_t comm, int flags)
{
    if (!comm)
        return ncclSuccess;
    TRY(comm_check(comm));
    REQUIRE(flags == 0 && !comm->revoked && !comm->finalized, "the communicator cannot be revoked");
    comm->revoked = true;
    comm_interrupt(comm);
    return ncclSuccess;
}

static ncclResult_t meet(ncclComm_t comm, void *unused)
{
    char nothing[RANKS_MAX] = {0};
    TRY(flush(comm, unused));
    return mail_gather(comm, nothing, nothing, 0) ? ncclSuccess : ncclInternalError;
}

static ncclResult_t set_suspended(ncclComm_t comm, bool suspended)
{
    TRY(comm_check_ready(comm));
    if (comm->suspended == suspended)
        return ncclInvalidUsage;
    comm->suspended = suspended;
    return group_add_job(comm, (struct job){meet, NULL});
}

NEWER(ncclCommSuspend, ncclComm_t comm, int flags)
{
    group_enter();
    return group_leave(flags & 1 ? set_suspended(comm, true) : comm_check_ready(comm));
}

NEWER(ncclCommResume, ncclComm_t comm)
{
    group_enter();
    return group_leave(set_suspended(comm, false));
}

NEWER(ncclCommMemStats, ncclComm_t comm, unsigned statistic, uint64_t *value)
{
    TRY(comm_check_ready(comm));
    const uint64_t values[] = {COMM_GPU_BYTES, comm->suspended, 0, COMM_GPU_BYTES};
    REQUIRE(value && statistic < G_N_ELEMENTS(values), "invalid statistic");
    *value = values[statistic];
    return ncclSuccess;
}
