// Groups: calls gather per thread, and the outermost end runs host work and then launches.
#include "tests/sim/nccl/comm.h"

#include <pthread.h>

enum { SIM_INFO_MAGIC = 0x74685283 };

// One communicator's part of a group.
struct party {
    ncclComm_t comm;
    GArray *jobs;
    GArray *operations;
    ncclResult_t result;
    pthread_t thread;
};

static __thread struct {
    int depth;
    ncclResult_t error;
    GPtrArray *parties;
    GSList *doomed;
} group;

static void job_clear(void *job)
{
    g_free(((struct job *)job)->data);
}

static void party_free(void *data)
{
    struct party *party = data;
    bool stillborn = party->comm->stillborn;
    comm_release(party->comm);
    if (stillborn)
        comm_free(party->comm);
    g_array_unref(party->jobs);
    g_array_unref(party->operations);
    g_free(party);
}

static bool is_blocking(const GPtrArray *parties)
{
    return ((struct party *)parties->pdata[0])->comm->settings.blocking;
}

static ncclResult_t find_party(ncclComm_t comm, struct party **party)
{
    if (!group.parties)
        group.parties = g_ptr_array_new_with_free_func(party_free);
    for (guint i = 0; i < group.parties->len; i++) {
        *party = group.parties->pdata[i];
        if ((*party)->comm == comm)
            return ncclSuccess;
    }
    REQUIRE(group.parties->len == 0 || is_blocking(group.parties) == comm->settings.blocking,
            "Blocking and nonblocking communicators are not allowed in the same group.");
    comm_hold(comm);
    *party = g_new0(struct party, 1);
    (*party)->comm = comm;
    (*party)->jobs = g_array_new(false, false, sizeof(struct job));
    (*party)->operations = g_array_new(false, false, sizeof(struct operation));
    g_array_set_clear_func((*party)->jobs, job_clear);
    g_ptr_array_add(group.parties, *party);
    return ncclSuccess;
}

ncclResult_t group_add_job(ncclComm_t comm, struct job job)
{
    struct party *party;
    ncclResult_t result = find_party(comm, &party);
    if (result == ncclSuccess)
        g_array_append_val(party->jobs, job);
    else
        job_clear(&job);
    return result;
}

ncclResult_t group_add_operation(ncclComm_t comm, const struct operation *operation)
{
    struct party *party;
    TRY(find_party(comm, &party));
    g_array_append_vals(party->operations, operation, 1);
    return ncclSuccess;
}

ncclResult_t group_add_destruction(ncclComm_t comm)
{
    REQUIRE(!g_slist_find(group.doomed, comm), "comm %p has already been destroyed", (void *)comm);
    group.doomed = g_slist_append(group.doomed, comm);
    return ncclSuccess;
}

static void *prepare(void *data)
{
    struct party *party = data;
    party->result = from_cuda(cuCtxPushCurrent(party->comm->context));
    if (party->result != ncclSuccess)
        return NULL;
    for (guint i = 0; i < party->jobs->len && party->result == ncclSuccess; i++) {
        const struct job *job = &g_array_index(party->jobs, struct job, i);
        party->result = job->run(party->comm, job->data);
    }
    if (party->result == ncclSuccess)
        party->result = launch_connect(party->comm, party->operations);
    cuCtxPopCurrent(NULL);
    return NULL;
}

static ncclResult_t prepare_all(GPtrArray *parties)
{
    g_autoptr(GPtrArray) threaded = g_ptr_array_new();
    for (guint i = 0; i < parties->len; i++) {
        struct party *party = parties->pdata[i];
        if (party->jobs->len == 0 && launch_is_connected(party->comm, party->operations))
            continue;
        if (parties->len == 1)
            prepare(party);
        else if (pthread_create(&party->thread, NULL, prepare, party) == 0)
            g_ptr_array_add(threaded, party);
        else
            party->result = ncclSystemError;
    }
    for (guint i = 0; i < threaded->len; i++)
        pthread_join(((struct party *)threaded->pdata[i])->thread, NULL);
    for (guint i = 0; i < parties->len; i++)
        TRY(((struct party *)parties->pdata[i])->result);
    return ncclSuccess;
}

static ncclResult_t run_parties(GPtrArray *parties)
{
    TRY(prepare_all(parties));
    for (guint i = 0; i < parties->len; i++) {
        struct party *party = parties->pdata[i];
        if (party->operations->len > 0)
            TRY(launch_operations(party->comm, party->operations));
    }
    return ncclSuccess;
}

static void set_states(const GPtrArray *parties, ncclResult_t state)
{
    for (guint i = 0; i < parties->len; i++)
        ((struct party *)parties->pdata[i])->comm->state = state;
}

static void *run_in_background(void *data)
{
    g_autoptr(GPtrArray) parties = data;
    set_states(parties, run_parties(parties));
    return NULL;
}

static ncclResult_t start_in_background(GPtrArray *parties)
{
    pthread_t thread;
    set_states(parties, ncclInProgress);
    if (pthread_create(&thread, NULL, run_in_background, parties) != 0) {
        set_states(parties, ncclSystemError);
        g_ptr_array_unref(parties);
        return ncclSystemError;
    }
    pthread_detach(thread);
    return ncclInProgress;
}

static ncclResult_t end(bool launch)
{
    if (group.depth == 0) {
        complain("ncclGroupEnd: not in a group call.");
        return ncclInvalidUsage;
    }
    if (--group.depth > 0)
        return ncclSuccess;
    profiler_group_ending();
    ncclResult_t result = group.error;
    group.error = ncclSuccess;
    GPtrArray *parties = g_steal_pointer(&group.parties);
    if (parties && launch && result == ncclSuccess)
        result = is_blocking(parties) ? run_parties(parties)
                                      : start_in_background(g_steal_pointer(&parties));
    if (parties)
        g_ptr_array_unref(parties);
    profiler_group_ended();
    for (; group.doomed; group.doomed = g_slist_delete_link(group.doomed, group.doomed))
        comm_free(group.doomed->data);
    return result;
}

void group_enter(void)
{
    group.depth++;
}

ncclResult_t group_leave(ncclResult_t result)
{
    if (result != ncclSuccess)
        group.error = result;
    TRY(end(true));
    return result;
}

int group_depth(void)
{
    return group.depth;
}

NEWER(ncclGroupStart, void)
{
    group_enter();
    return ncclSuccess;
}

NEWER(ncclGroupEnd, void)
{
    return end(true);
}

ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t *info)
{
    if (!info)
        return end(true);
    TRY(end(false));
    REQUIRE(info->magic == SIM_INFO_MAGIC,
            "ncclSimInfo_t argument not initialized via NCCL_SIM_INFO_INITIALIZER");
    info->estimatedTime = 10;
    return ncclSuccess;
}
