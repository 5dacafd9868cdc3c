// The NCCL functions that the injector stands in front of, and the choice of calls to spoil.
#include "tests/inject/inject.h"

#include <nccl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/random.h>
#include <unistd.h>

enum { COMMS_MAX = 4096, RANKS_MAX = 1024, PENDING_MAX = 256 };

// `inside` keeps NCCL's calls of its own functions from being counted.
#define REAL(function, ...)                                                 \
    ({                                                                      \
        static __typeof__(&function) _Atomic next;                          \
        if (!next)                                                          \
            next = next_function("libnccl.so.2", #function);                \
        inside++;                                                           \
        ncclResult_t outcome = next ? next(__VA_ARGS__) : ncclInvalidUsage; \
        inside--;                                                           \
        outcome;                                                            \
    })

struct comm {
    ncclComm_t handle;
    // Equal on all ranks: from the unique id; and how many like it this process has had before.
    uint64_t nonce;
    uint64_t generation;
    // 0 until its first operation.
    int size;
    int rank;
    CUdevice device;
    _Atomic ncclResult_t async_error;
    uint64_t calls[RULES_MAX];
};

struct call {
    const char *function;
    ncclComm_t comm;
    CUstream stream;
    size_t count;
    ncclDataType_t type;
    const void *input;
    void *output;
    // Whether input or output holds `count` elements for every rank.
    bool wide_input, wide_output;
    bool only_root_writes;
    int root;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct comm comms[COMMS_MAX];
static size_t comm_count;
static uint64_t first_nonce;

static __thread int inside;
static __thread int group_depth;
// Effects that follow the operations of the open group.
static __thread struct pending {
    struct effect effect;
    ncclComm_t comm;
} pending[PENDING_MAX];
static __thread size_t pending_count;

static struct comm *find_comm(ncclComm_t handle, bool add)
{
    struct comm *found = NULL;
    struct comm *vacant = NULL;
    pthread_mutex_lock(&mutex);
    for (struct comm *comm = comms; comm < comms + comm_count && !found; comm++) {
        found = comm->handle == handle ? comm : NULL;
        vacant = comm->handle ? vacant : comm;
    }
    if (!found && add) {
        if (!vacant && comm_count == COMMS_MAX)
            give_up("too many", "communicators");
        found = vacant ? vacant : &comms[comm_count++];
        *found = (struct comm){.handle = handle, .nonce = first_nonce};
    }
    pthread_mutex_unlock(&mutex);
    return found;
}

static void forget_comm(ncclComm_t handle)
{
    struct comm *comm = find_comm(handle, false);
    pthread_mutex_lock(&mutex);
    if (comm)
        comm->handle = NULL;
    pthread_mutex_unlock(&mutex);
}

static bool learn_comm(struct comm *comm)
{
    static _Atomic uint64_t generations[RANKS_MAX];
    if (comm->size > 0)
        return true;
    if (REAL(ncclCommUserRank, comm->handle, &comm->rank) ||
        REAL(ncclCommCuDevice, comm->handle, &comm->device) ||
        REAL(ncclCommCount, comm->handle, &comm->size))
        return false;
    comm->generation = generations[(comm->size * (comm->size - 1) / 2 + comm->rank) % RANKS_MAX]++;
    gpu_prepare(comm->device);
    return true;
}

static bool within(struct range range, uint64_t value)
{
    return range.first <= value && value <= range.last;
}

// Counts the call if it is of the rule's sort.
static bool fires(const struct rule *rule, size_t index, struct comm *comm, const char *function,
                  size_t bytes, uint64_t *random)
{
    int version = 0;
    REAL(ncclGetVersion, &version);
    bool named = rule->function ? !strcmp(rule->function, function) : comm->handle != NULL;
    if (!rule->enabled || !named || !within(rule->bytes, bytes) || !within(rule->version, version))
        return false;
    uint64_t number = comm->calls[index]++;
    *random =
        mix(mix(rule->seeded ? mix(rule->seed, comm->generation) : comm->nonce, index), number);
    return within(rule->call, number) && within(rule->rank, comm->rank) &&
           ldexp((double)(*random >> 11), -53) < rule->probability;
}

static ncclResult_t act_on_host(const struct rule *rule, struct comm *comm)
{
    if (rule->action == ACTION_DELAY)
        usleep(rule->milliseconds * 1000);
    if (rule->action == ACTION_KILL)
        kill(getpid(), SIGKILL);
    if (rule->action == ACTION_ASYNC)
        comm->async_error = rule->code;
    while (rule->action == ACTION_BLOCK)
        pause();
    return rule->action == ACTION_FAIL ? rule->code : ncclSuccess;
}

// May replace the call's input.
static ncclResult_t before(struct call *call)
{
    struct comm *comm = inside || !call->comm ? NULL : find_comm(call->comm, true);
    if (!comm || (unsigned)call->type >= ELEMENT_TYPES || !learn_comm(comm))
        return ncclSuccess;
    size_t bytes = call->count * element_size((enum element)call->type);
    bool writes = call->output && (!call->only_root_writes || call->root == comm->rank);
    struct effect effect = {.device = comm->device,
                            .stream = call->stream,
                            .output = call->output,
                            .bytes = bytes * writes * (call->wide_output ? comm->size : 1),
                            .type = (enum element)call->type};
    size_t count;
    const struct rule *rules = rules_get(&count);
    ncclResult_t result = ncclSuccess;
    for (size_t i = 0; i < count && result == ncclSuccess; i++) {
        effect.rule = &rules[i];
        if (!fires(&rules[i], i, comm, call->function, bytes, &effect.random))
            continue;
        if (rules[i].action < ACTION_LAG)
            result = act_on_host(&rules[i], comm);
        else if (rules[i].action < ACTION_HANG)
            gpu_enqueue(&effect);
        else if (rules[i].action == ACTION_LOSE)
            call->input = gpu_zeros(bytes * (call->wide_input ? comm->size : 1));
        else if (pending_count < PENDING_MAX)
            pending[pending_count++] = (struct pending){effect, call->comm};
        else
            give_up("too many effects", "one group");
    }
    return result;
}

static ncclResult_t after(ncclResult_t result)
{
    if (inside || group_depth > 0)
        return result;
    for (size_t i = 0; i < pending_count && (!result || result == ncclInProgress); i++) {
        // The kernel of a non-blocking communicator must be in its stream first.
        ncclResult_t state = result;
        while (state == ncclInProgress && !REAL(ncclCommGetAsyncError, pending[i].comm, &state))
            usleep(100);
        gpu_enqueue(&pending[i].effect);
    }
    pending_count = 0;
    return result;
}

#define UNPACK(...) __VA_ARGS__

// `arguments` are NCCL's up to the communicator; the rest describes the call.
#define OPERATION(name, parameters, arguments, ...)                                       \
    ncclResult_t nccl##name(UNPACK parameters, ncclComm_t comm, CUstream stream)          \
    {                                                                                     \
        struct call call = {.function = #name,                                            \
                            .comm = comm,                                                 \
                            .stream = stream,                                             \
                            .count = count,                                               \
                            .type = type,                                                 \
                            __VA_ARGS__};                                                 \
        ncclResult_t result = before(&call);                                              \
        return after(result ? result : REAL(nccl##name, UNPACK arguments, comm, stream)); \
    }

#define DATA const void *input, void *output, size_t count, ncclDataType_t type
#define PASS call.input, output, count, type
#define BOTH .input = input, .output = output

OPERATION(AllReduce, (DATA, ncclRedOp_t op), (PASS, op), BOTH)
OPERATION(ReduceScatter, (DATA, ncclRedOp_t op), (PASS, op), BOTH, .wide_input = true)
OPERATION(Reduce, (DATA, ncclRedOp_t op, int root), (PASS, op, root), BOTH,
          .only_root_writes = true, .root = root)
OPERATION(Broadcast, (DATA, int root), (PASS, root), BOTH)
OPERATION(AllGather, (DATA), (PASS), BOTH, .wide_output = true)
OPERATION(AlltoAll, (DATA), (PASS), BOTH, .wide_input = true, .wide_output = true)
OPERATION(Gather, (DATA, int root), (PASS, root), BOTH, .wide_output = true,
          .only_root_writes = true, .root = root)
OPERATION(Scatter, (DATA, int root), (PASS, root), BOTH, .wide_input = true)
OPERATION(Bcast, (void *output, size_t count, ncclDataType_t type, int root),
          (output, count, type, root), .output = output)
OPERATION(Send, (const void *input, size_t count, ncclDataType_t type, int peer),
          (call.input, count, type, peer), .input = input)
OPERATION(Recv, (void *output, size_t count, ncclDataType_t type, int peer),
          (output, count, type, peer), .output = output)

// nccl.h declares these two without prototypes.
ncclResult_t ncclGroupStart(void); // NOLINT(readability-redundant-declaration)
ncclResult_t ncclGroupEnd(void);   // NOLINT(readability-redundant-declaration)

ncclResult_t ncclGroupStart(void)
{
    group_depth += !inside;
    return REAL(ncclGroupStart);
}

ncclResult_t ncclGroupEnd(void)
{
    group_depth -= !inside && group_depth > 0;
    return after(REAL(ncclGroupEnd));
}

ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t *info)
{
    if (group_depth > 0 && --group_depth == 0)
        pending_count = 0;
    return REAL(ncclGroupSimulateEnd, info);
}

static uint64_t nonce_of(const ncclUniqueId *id)
{
    uint64_t nonce = 0;
    for (size_t i = 0; i < sizeof id->internal; i++)
        nonce = mix(nonce, (uint8_t)id->internal[i]);
    return nonce;
}

static ncclResult_t before_init(int rank, const ncclUniqueId *id)
{
    static __thread struct comm inits;
    inits.rank = rank;
    inits.nonce = nonce_of(id);
    size_t count;
    uint64_t random;
    const struct rule *rules = rules_get(&count);
    ncclResult_t result = ncclSuccess;
    for (size_t i = 0; i < count && result == ncclSuccess; i++)
        if (fires(&rules[i], i, &inits, "CommInitRank", 0, &random))
            result = act_on_host(&rules[i], &inits);
    return result;
}

static ncclResult_t after_init(ncclResult_t result, const ncclComm_t *made, int count,
                               const ncclUniqueId *id)
{
    for (int i = 0; i < count && (!result || result == ncclInProgress) && made[i]; i++) {
        struct comm *comm = find_comm(made[i], true);
        pthread_mutex_lock(&mutex);
        comm->nonce = nonce_of(id);
        first_nonce = first_nonce ? first_nonce : comm->nonce;
        pthread_mutex_unlock(&mutex);
    }
    return result;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank)
{
    ncclResult_t result = before_init(rank, &id);
    return result ? result : after_init(REAL(ncclCommInitRank, comm, size, id, rank), comm, 1, &id);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config)
{
    ncclResult_t result = before_init(rank, &id);
    if (result != ncclSuccess)
        return result;
    return after_init(REAL(ncclCommInitRankConfig, comm, size, id, rank, config), comm, 1, &id);
}

ncclResult_t ncclCommInitAll(ncclComm_t *made, int size, const int *devices)
{
    ncclUniqueId id;
    if (getrandom(&id, sizeof id, 0) < 0)
        give_up("no random numbers", "ncclCommInitAll");
    return after_init(REAL(ncclCommInitAll, made, size, devices), made, size, &id);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    forget_comm(comm);
    return REAL(ncclCommDestroy, comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    forget_comm(comm);
    gpu_release();
    return REAL(ncclCommAbort, comm);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t *state)
{
    const struct comm *comm = inside ? NULL : find_comm(handle, false);
    ncclResult_t result = REAL(ncclCommGetAsyncError, handle, state);
    if (result == ncclSuccess && comm && comm->async_error)
        *state = comm->async_error;
    return result;
}
