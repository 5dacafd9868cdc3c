// Every way to make a communicator. Each comes down to ranks that join with one ticket.
#include "tests/sim/nccl/comm.h"

enum { CONFIG_MAGIC = (int)0xcafebeef, SHRINK_ABORT = 1 };

// Stands where the segment would, in an id made under NCCL_COMM_ID.
enum { NAMED = -1 };

struct birth {
    ncclComm_t *out;
    struct settings settings;
    struct ticket ticket;
    int size;
    int color;
    int key;
    bool excluded[RANKS_MAX];
};

static struct job birth_job(ncclResult_t (*run)(ncclComm_t, void *), const struct birth *birth)
{
    return (struct job){run, g_memdup2(birth, sizeof *birth)};
}

static ncclResult_t read_config(const ncclConfig_t *config, ncclComm_t parent,
                                struct settings *settings)
{
    *settings = parent && !config ? parent->settings : (struct settings){.blocking = true};
    if (config) {
        REQUIRE(config->magic == (unsigned)CONFIG_MAGIC,
                "ncclConfig_t argument not initialized via NCCL_CONFIG_INITIALIZER");
        REQUIRE(config->blocking == NCCL_CONFIG_UNDEF_INT || (unsigned)config->blocking <= 1,
                "Invalid config blocking attribute value %d", config->blocking);
        settings->blocking = config->blocking != 0;
        if (config->size > offsetof(ncclConfig_t, commName) && config->commName)
            g_strlcpy(settings->name, config->commName, sizeof settings->name);
    }
    settings->blocking = sim_setting("NCCL_COMM_BLOCKING", settings->blocking);
    return ncclSuccess;
}

static ncclResult_t check_members(ncclComm_t comm)
{
    bool may_share = sim_setting("NCCL_MULTI_RANK_GPU_ENABLE", 0) && library_version() >= 23003;
    const struct member *members = comm->world.members;
    for (int i = 0; i < comm->size; i++) {
        if (members[i].version != library_version()) {
            complain("Mismatched NCCL version detected : rank %d version %d rank %d version %d", i,
                     members[i].version, comm->rank, library_version());
            return ncclInvalidUsage;
        }
        for (int k = 0; k < i && !may_share; k++) {
            if (members[i].host == members[k].host &&
                !memcmp(members[i].gpu, members[k].gpu, sizeof members->gpu)) {
                complain("Duplicate GPU detected : rank %d and rank %d both on one device", k, i);
                return ncclInvalidUsage;
            }
        }
    }
    return ncclSuccess;
}

// The communicator's context is current.
static ncclResult_t set_up(ncclComm_t comm, struct ticket ticket)
{
    int version;
    TRY(ncclGetVersion(&version));
    TRY(from_cuda(cuCtxGetDevice(&comm->device)));
    TRY(from_cuda(cuEventCreate(&comm->scratch, CU_EVENT_DISABLE_TIMING)));
    if (ticket.segment == NAMED && !ticket_by_name(comm, getenv("NCCL_COMM_ID"), &ticket))
        return ncclSystemError;
    TRY((ncclResult_t)world_join(comm, ticket));
    TRY(check_members(comm));
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, comm->device}};
    TRY(from_cuda(cuMemCreate(&comm->buffers, COMM_GPU_BYTES, &properties, 0)));
    profiler_open(comm);
    return ncclSuccess;
}

static ncclResult_t run_init(ncclComm_t comm, void *data)
{
    const struct birth *birth = data;
    ncclResult_t result = set_up(comm, birth->ticket);
    if (result != ncclSuccess && comm->settings.blocking && !comm->stopping) {
        *birth->out = NULL;
        comm->stillborn = true;
    }
    return result;
}

static ncclResult_t init(ncclComm_t *out, CUcontext context, int size, const ncclUniqueId *id,
                         int rank, const ncclConfig_t *config)
{
    struct birth birth = {.out = out};
    REQUIRE(out && id, "newcomm or commId argument is NULL");
    *out = NULL;
    REQUIRE(size > 0 && size <= RANKS_MAX && rank >= 0 && rank < size,
            "Invalid rank requested : %d/%d", rank, size);
    TRY(read_config(config, NULL, &birth.settings));
    if (!context)
        TRY(current_context(&context));
    memcpy(&birth.ticket, id, sizeof birth.ticket);
    *out = comm_new(context, birth.settings);
    (*out)->size = size;
    (*out)->rank = rank;
    return group_add_job(*out, birth_job(run_init, &birth));
}

static ncclResult_t write_id(ncclUniqueId *id, bool named)
{
    REQUIRE(id, "uniqueId argument is NULL");
    struct ticket ticket = {.segment = NAMED};
    if (!named && !ticket_new(&ticket))
        return ncclSystemError;
    *id = (ncclUniqueId){0};
    memcpy(id, &ticket, offsetof(struct ticket, segment) + sizeof ticket.segment);
    return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    return write_id(id, getenv("NCCL_COMM_ID"));
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank)
{
    group_enter();
    return group_leave(init(comm, NULL, size, &id, rank, NULL));
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config)
{
    group_enter();
    return group_leave(init(comm, NULL, size, &id, rank, config));
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t *comm, int size, int rank, int id_count,
                                      ncclUniqueId *ids, ncclConfig_t *config)
{
    REQUIRE(ids && id_count > 0 && id_count <= size, "improper number of unique ids");
    for (int i = 1; rank == 0 && i < id_count; i++) {
        struct ticket spare;
        memcpy(&spare, &ids[i], sizeof spare);
        if (memcmp(&ids[i], ids, sizeof *ids) != 0)
            ticket_cancel(spare);
    }
    group_enter();
    return group_leave(init(comm, NULL, size, ids, rank, config));
}

static ncclResult_t init_all(ncclComm_t *comms, int size, const int *devices)
{
    ncclUniqueId id;
    int installed;
    REQUIRE(comms && size >= 0, "Invalid device count requested : %d", size);
    TRY(from_cuda(cuInit(0)));
    TRY(from_cuda(cuDeviceGetCount(&installed)));
    for (int i = 0; i < size; i++)
        REQUIRE((unsigned)(devices ? devices[i] : i) < (unsigned)installed, "Invalid device");
    TRY(ncclGetUniqueId(&id));
    for (int i = 0; i < size; i++) {
        CUcontext context;
        TRY(from_cuda(cuDevicePrimaryCtxRetain(&context, devices ? devices[i] : i)));
        TRY(init(&comms[i], context, size, &id, i, NULL));
    }
    return ncclSuccess;
}

ncclResult_t ncclCommInitAll(ncclComm_t *comms, int size, const int *devices)
{
    group_enter();
    return group_leave(init_all(comms, size, devices));
}

// The handle appears only now, in whichever thread runs the job.
static ncclResult_t bear(ncclComm_t parent, const struct birth *birth, int size, int rank)
{
    ncclComm_t child = comm_new(parent->context, birth->settings);
    child->size = size;
    child->rank = rank;
    child->parent = parent;
    ncclResult_t result = set_up(child, birth->ticket);
    child->parent = NULL;
    if (result == ncclSuccess)
        __atomic_store_n(birth->out, child, __ATOMIC_RELEASE);
    else
        comm_free(child);
    return result;
}

// `members` are ranks of the parent, in their new order. The first makes the ticket.
static ncclResult_t bear_with(ncclComm_t parent, struct birth *birth, const int *members, int size)
{
    int rank = 0;
    while (rank < size && members[rank] != parent->rank)
        rank++;
    bool known = rank == 0 ? ticket_new(&birth->ticket)
                           : mail_receive(parent, members[0], &birth->ticket, sizeof birth->ticket);
    for (int i = 1; known && rank == 0 && i < size; i++)
        known = mail_send(parent, members[i], &birth->ticket, sizeof birth->ticket);
    return known ? bear(parent, birth, size, rank) : ncclSystemError;
}

static ncclResult_t run_split(ncclComm_t parent, void *data)
{
    struct birth *birth = data;
    struct {
        int color;
        int key;
    } mine = {birth->color, birth->key}, all[RANKS_MAX];
    if (!mail_gather(parent, &mine, all, sizeof mine))
        return ncclInternalError;
    if (mine.color == NCCL_SPLIT_NOCOLOR)
        return ncclSuccess;
    int members[RANKS_MAX] = {0};
    int size = 0;
    for (int rank = 0; rank < parent->size; rank++) {
        if (all[rank].color != mine.color)
            continue;
        int place = size++;
        for (; place > 0 && all[members[place - 1]].key > all[rank].key; place--)
            members[place] = members[place - 1];
        members[place] = rank;
    }
    return bear_with(parent, birth, members, size);
}

static ncclResult_t derive(ncclComm_t parent, const ncclConfig_t *config,
                           ncclResult_t (*run)(ncclComm_t, void *), struct birth *birth)
{
    TRY(comm_check_ready(parent));
    REQUIRE(birth->out, "newcomm argument is NULL");
    *birth->out = NULL;
    TRY(read_config(config, parent, &birth->settings));
    return group_add_job(parent, birth_job(run, birth));
}

ncclResult_t ncclCommSplit(ncclComm_t parent, int color, int key, ncclComm_t *out,
                           ncclConfig_t *config)
{
    struct birth birth = {.out = out, .color = color, .key = key};
    group_enter();
    return group_leave(derive(parent, config, run_split, &birth));
}

static ncclResult_t run_shrink(ncclComm_t parent, void *data)
{
    struct birth *birth = data;
    int members[RANKS_MAX] = {0};
    int size = 0;
    for (int rank = 0; rank < parent->size; rank++)
        if (!birth->excluded[rank])
            members[size++] = rank;
    return bear_with(parent, birth, members, size);
}

NEWER(ncclCommShrink, ncclComm_t parent, const int *excluded, int count, ncclComm_t *out,
      ncclConfig_t *config, int flags)
{
    struct birth birth = {.out = out};
    TRY(comm_check(parent));
    REQUIRE(excluded && count > 0, "no ranks to exclude");
    for (int i = 0; i < count; i++) {
        REQUIRE((unsigned)excluded[i] < (unsigned)parent->size && excluded[i] != parent->rank,
                "rank %d cannot be excluded", excluded[i]);
        birth.excluded[excluded[i]] = true;
    }
    if (flags & SHRINK_ABORT)
        comm_interrupt(parent);
    group_enter();
    return group_leave(derive(parent, config, run_shrink, &birth));
}

NEWER(ncclCommGetUniqueId, ncclComm_t comm, ncclUniqueId *id)
{
    TRY(comm_check_ready(comm));
    TRY(write_id(id, false));
    struct world_header *header = comm->world.header;
    memcpy(&header->grow_ticket, id, sizeof header->grow_ticket);
    header->grows++;
    world_ring(&comm->world, EVERYONE);
    return ncclSuccess;
}

static ncclResult_t run_grow(ncclComm_t parent, void *data)
{
    struct birth *birth = data;
    const struct world_header *header = parent->world.header;
    if (!AWAIT(parent, header->grows > parent->grows))
        return ncclInternalError;
    parent->grows = header->grows;
    birth->ticket = header->grow_ticket;
    return bear(parent, birth, birth->size, parent->rank);
}

NEWER(ncclCommGrow, ncclComm_t parent, int size, const ncclUniqueId *id, int rank, ncclComm_t *out,
      ncclConfig_t *config)
{
    struct birth birth = {.out = out, .size = size};
    REQUIRE(!parent || (rank == -1 && size > parent->size && size <= RANKS_MAX),
            "an existing rank must pass rank -1 and a larger size");
    group_enter();
    return group_leave(parent ? derive(parent, config, run_grow, &birth)
                              : init(out, NULL, size, id, rank, config));
}
