// Worlds live in System V segments that are marked for removal at once. Linux still lets others
// attach, and frees a segment with its last process, however that ends.
#include "tests/sim/nccl/comm.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/random.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { PAGE = 4096, CHECK_NS = 200000000 };

struct meeting {
    uint64_t token;
    atomic_uint bell;
    atomic_int size;
    atomic_bool open;
    atomic_bool over;
    int world_segment;
};

// Meetings that this process keeps alive for others.
static GSList *hosted;
static pthread_mutex_t hosted_mutex = PTHREAD_MUTEX_INITIALIZER;

static void *segment_attach(int segment)
{
    void *base = shmat(segment, NULL, 0);
    return (intptr_t)base == -1 ? NULL : base;
}

static void *segment_new(size_t bytes, int *segment)
{
    *segment = shmget(IPC_PRIVATE, bytes, 0600 | SHM_NORESERVE);
    void *base = segment_attach(*segment);
    if (!base)
        complain("no shared memory: %s", g_strerror(errno));
    shmctl(*segment, IPC_RMID, NULL);
    return base;
}

static unsigned listener(int rank)
{
    return rank == EVERYONE ? FUTEX_BITSET_MATCH_ANY : 1U << rank % 32;
}

static void bell_ring(atomic_uint *bell, int rank)
{
    ++*bell;
    syscall(SYS_futex, bell, FUTEX_WAKE_BITSET, INT_MAX, NULL, NULL, listener(rank));
}

bool bell_wait(ncclComm_t comm, atomic_uint *bell, unsigned rung)
{
    if (comm->stopping || (comm->parent && comm->parent->stopping))
        return false;
    // A fault in the context, or an abort of the parent, rings no bell.
    uint64_t limit = sim_gpu_time() + CHECK_NS;
    struct timespec until = {(time_t)(limit / 1000000000), (long)(limit % 1000000000)};
    long woken =
        syscall(SYS_futex, bell, FUTEX_WAIT_BITSET, rung, &until, NULL, listener(comm->rank));
    return woken == 0 || errno != ETIMEDOUT || !sim_faulted();
}

void world_ring(const struct world *world, int rank)
{
    if (world->header)
        bell_ring(&world->header->bell, rank);
}

// Adds `meeting`, unless it is NULL, and lets go of those that are over.
static void host_meeting(struct meeting *meeting)
{
    pthread_mutex_lock(&hosted_mutex);
    for (GSList *link = hosted, *next; link; link = next) {
        next = link->next;
        if (((struct meeting *)link->data)->over) {
            shmdt(link->data);
            hosted = g_slist_delete_link(hosted, link);
        }
    }
    if (meeting)
        hosted = g_slist_prepend(hosted, meeting);
    pthread_mutex_unlock(&hosted_mutex);
}

bool ticket_new(struct ticket *ticket)
{
    *ticket = (struct ticket){0};
    if (getrandom(&ticket->token, sizeof ticket->token, 0) < 0)
        return false;
    struct meeting *meeting = segment_new(sizeof *meeting, &ticket->segment);
    if (!meeting)
        return false;
    meeting->token = ticket->token;
    host_meeting(meeting);
    return true;
}

static struct meeting *meeting_attach(struct ticket ticket)
{
    struct meeting *meeting = ticket.token ? segment_attach(ticket.segment) : NULL;
    if (!meeting || (meeting->token == ticket.token && !meeting->over))
        return meeting;
    shmdt(meeting);
    return NULL;
}

void ticket_cancel(struct ticket ticket)
{
    struct meeting *meeting = meeting_attach(ticket);
    if (meeting) {
        meeting->over = true;
        shmdt(meeting);
    }
}

static void *carve(char *base, size_t *offset, size_t bytes)
{
    void *part = base ? base + *offset : NULL;
    *offset += (bytes + PAGE - 1) / PAGE * PAGE;
    return part;
}

// Returns the segment's size, most of which is never touched.
static size_t lay_out(struct world *world, char *base)
{
    size_t ranks = (size_t)world->size;
    size_t offset = 0;
    world->piece_bytes = ranks <= 16 ? 64 << 10 : 4 << 10;
    struct world_header *header = carve(base, &offset, sizeof *header);
    world->members = carve(base, &offset, ranks * sizeof(struct member));
    world->posts = carve(base, &offset, SLOTS * ranks * sizeof(struct post));
    world->channels = carve(base, &offset, ranks * ranks * sizeof(struct channel));
    world->step_data = carve(base, &offset, SLOTS * (ranks + 1) * STEP_BYTES);
    world->channel_data = carve(base, &offset, ranks * ranks * SLOTS * world->piece_bytes);
    world->header = header;
    return offset;
}

static ncclResult_t find_world(ncclComm_t comm, struct meeting *meeting)
{
    char *base;
    int size = 0;
    if (atomic_compare_exchange_strong(&meeting->size, &size, comm->size)) {
        base = segment_new(lay_out(&comm->world, NULL), &meeting->world_segment);
        meeting->open = true;
        bell_ring(&meeting->bell, EVERYONE);
    } else {
        if (!AWAIT_AT(comm, &meeting->bell, size == comm->size && meeting->open))
            return ncclInternalError;
        base = segment_attach(meeting->world_segment);
        // All who came earlier have died.
        if (!base && !AWAIT_AT(comm, &meeting->bell, false))
            return ncclInternalError;
    }
    if (!base)
        return ncclSystemError;
    lay_out(&comm->world, base);
    return ncclSuccess;
}

static ncclResult_t enrol(ncclComm_t comm, struct meeting *meeting)
{
    struct world_header *header = comm->world.header;
    struct member *member = &comm->world.members[comm->rank];
    bool second_claim = atomic_exchange(&member->claimed, true);
    if (!second_claim) {
        const char *host = getenv("NCCL_HOSTID");
        member->host = host ? g_str_hash(host) : 0;
        member->version = library_version();
        member->process = getpid();
        cuDeviceGetUuid((CUuuid *)member->gpu, comm->device);
        if (++header->joined == comm->size) {
            meeting->over = true;
            world_ring(&comm->world, EVERYONE);
        }
    }
    bool formed = AWAIT(comm, !second_claim && header->joined == comm->size);
    return formed ? ncclSuccess : ncclInternalError;
}

int world_join(ncclComm_t comm, struct ticket ticket)
{
    struct meeting *meeting = meeting_attach(ticket);
    if (!meeting) {
        complain("socketPollConnect: connect returned Connection refused");
        return ncclRemoteError;
    }
    comm->world.size = comm->size;
    comm->world.token = ticket.token;
    ncclResult_t result = find_world(comm, meeting);
    if (result == ncclSuccess)
        result = enrol(comm, meeting);
    shmdt(meeting);
    host_meeting(NULL);
    return (int)result;
}

void world_leave(struct world *world)
{
    if (world->header)
        shmdt(world->header);
    world->header = NULL;
}

bool mail_send(ncclComm_t comm, int to, const void *message, size_t bytes)
{
    struct channel *channel = world_channel(&comm->world, comm->rank, to);
    if (!AWAIT(comm, !channel->has_mail))
        return false;
    memcpy(channel->mail, message, bytes);
    channel->has_mail = true;
    world_ring(&comm->world, to);
    return true;
}

bool mail_receive(ncclComm_t comm, int from, void *message, size_t bytes)
{
    struct channel *channel = world_channel(&comm->world, from, comm->rank);
    if (!AWAIT(comm, channel->has_mail))
        return false;
    memcpy(message, channel->mail, bytes);
    channel->has_mail = false;
    world_ring(&comm->world, from);
    return true;
}

bool mail_gather(ncclComm_t comm, const void *mine, void *all, size_t bytes)
{
    for (int to = 0; to < comm->size; to++)
        if (!mail_send(comm, to, mine, bytes))
            return false;
    for (int from = 0; from < comm->size; from++)
        if (!mail_receive(comm, from, (char *)all + (size_t)from * bytes, bytes))
            return false;
    return true;
}
