// Collectives, a piece at a time: each rank posts its input, the last to arrive reduces, and each
// takes its output. As in NCCL nobody compares arguments; ranks that differ get wrong data, or wait
// for ever where real ones would have chosen different protocols.
#include "tests/sim/nccl/comm.h"

struct piece {
    struct step *step;
    struct post *posts;
    // STEP_BYTES for each rank, then for the result.
    char *data;
    size_t offset;
};

static char *data_of(const struct piece *piece, int rank)
{
    return piece->data + (size_t)rank * STEP_BYTES;
}

static size_t bytes_at(size_t total, size_t offset)
{
    return total > offset ? MIN(total - offset, STEP_BYTES) : 0;
}

static unsigned forced_settings(void)
{
    const char *protocol = getenv("NCCL_PROTO");
    const char *algorithm = getenv("NCCL_ALGO");
    return (protocol ? g_str_hash(protocol) : 0) * 31 + (algorithm ? g_str_hash(algorithm) : 0);
}

static void judge(const struct piece *piece, int size)
{
    struct step *step = piece->step;
    size_t shortest = SIZE_MAX;
    step->longest = 0;
    step->stuck = false;
    for (int rank = 0; rank < size; rank++) {
        const struct post *post = &piece->posts[rank];
        step->stuck |= post->function != piece->posts->function;
        step->stuck |= post->settings != piece->posts->settings;
        shortest = MIN(shortest, post->bytes);
        step->longest = MAX(step->longest, post->bytes);
    }
    step->stuck |= step->longest - shortest > shortest / 2;
}

// All ranks get the same bits, by rank 0's type and operator. The algorithm sets the order.
static void reduce(const struct piece *piece, int size, const struct operation *operation)
{
    enum element type = (enum element)piece->posts->type;
    ncclRedOp_t reduction = (ncclRedOp_t)piece->posts->reduction;
    bool backwards = !strcmp(chosen_algorithm(operation), "TREE");
    size_t bytes = bytes_at(piece->step->longest, piece->offset);
    char *total = data_of(piece, size);
    memcpy(total, data_of(piece, backwards ? size - 1 : 0), bytes);
    for (int i = 1; i < size; i++)
        reduce_into(total, data_of(piece, backwards ? size - 1 - i : i), bytes, type, reduction);
    if (reduction == ncclAvg)
        divide_integers(total, bytes, type, size);
}

// A broadcast runs round the ring, so a rank hears the nearest before it that acts as the root.
static int source_of_broadcast(const struct piece *piece, ncclComm_t comm)
{
    for (int i = 0; i < comm->size; i++) {
        int rank = (comm->rank + comm->size - i) % comm->size;
        if (piece->posts[rank].root == rank)
            return rank;
    }
    return -1;
}

static bool take_output(const struct piece *piece, ncclComm_t comm,
                        const struct operation *operation)
{
    size_t segment = operation_bytes(operation);
    size_t bytes = bytes_at(segment, piece->offset);
    int source = comm->size;
    switch (operation->function) {
    case ALL_GATHER:
        for (int rank = 0; rank < comm->size && bytes > 0; rank++)
            memcpy(operation->output + (size_t)rank * segment + piece->offset, data_of(piece, rank),
                   bytes);
        return true;
    case REDUCE_SCATTER: {
        size_t start = (size_t)comm->rank * segment;
        size_t from = MAX(start, piece->offset);
        size_t to = MIN(start + segment, piece->offset + STEP_BYTES);
        if (from < to)
            memcpy(operation->output + (from - start),
                   data_of(piece, source) + (from - piece->offset), to - from);
        return true;
    }
    case BROADCAST:
        source = operation->peer == comm->rank ? comm->rank : source_of_broadcast(piece, comm);
        if (source < 0)
            return AWAIT(comm, false);
        break;
    case REDUCE:
        bytes = operation->peer == comm->rank ? bytes : 0;
        break;
    default:
        break;
    }
    if (bytes > 0)
        memcpy(operation->output + piece->offset, data_of(piece, source), bytes);
    return true;
}

static bool reads_input(ncclComm_t comm, const struct operation *operation)
{
    return operation->function != BROADCAST || operation->peer == comm->rank;
}

static bool writes_output(ncclComm_t comm, const struct operation *operation)
{
    return operation->function != REDUCE || operation->peer == comm->rank;
}

// A rank that only gives does not wait for the others while its data fits their buffers.
static bool may_leave_early(ncclComm_t comm, const struct operation *operation)
{
    bool only_gives = operation->function == BROADCAST ? reads_input(comm, operation)
                                                       : !writes_output(comm, operation);
    return only_gives && operation_bytes(operation) <= STEP_BYTES;
}

static bool is_free(struct step *step, uint64_t turn)
{
    if (step->turn == turn)
        return true;
    step->wanted = true;
    return step->turn == turn;
}

// Raises *longest to the longest input of any rank.
static bool run_step(ncclComm_t comm, const struct operation *operation, const struct post *post,
                     size_t offset, size_t *longest)
{
    const struct world *world = &comm->world;
    size_t slot = comm->steps % SLOTS;
    uint64_t turn = comm->steps++ / SLOTS;
    struct step *step = &world->header->steps[slot];
    struct piece piece = {step, world->posts + slot * (size_t)comm->size,
                          world->step_data + slot * (size_t)(comm->size + 1) * STEP_BYTES, offset};
    if (!AWAIT(comm, is_free(step, turn)))
        return false;

    size_t bytes = reads_input(comm, operation) ? bytes_at(post->bytes, offset) : 0;
    piece.posts[comm->rank] = *post;
    if (bytes > 0 &&
        !load_input(operation, data_of(&piece, comm->rank), operation->input + offset, bytes))
        return false;
    if (++step->arrived == comm->size) {
        judge(&piece, comm->size);
        if (!step->stuck && operation->function != BROADCAST && operation->function != ALL_GATHER)
            reduce(&piece, comm->size, operation);
        step->ready = turn + 1;
        world_ring(world, EVERYONE);
    }

    if (!may_leave_early(comm, operation)) {
        if (!AWAIT(comm, step->ready > turn && !step->stuck))
            return false;
        *longest = step->longest;
    }
    if (!take_output(&piece, comm, operation))
        return false;
    if (++step->departed == comm->size) {
        step->arrived = 0;
        step->departed = 0;
        step->turn = turn + 1;
        if (atomic_exchange(&step->wanted, false))
            world_ring(world, EVERYONE);
    }
    return true;
}

bool run_collective(ncclComm_t comm, const struct operation *operation)
{
    size_t segment = operation_bytes(operation);
    size_t whole = segment * (size_t)comm->size;
    size_t read = operation->function == REDUCE_SCATTER ? whole : segment;
    size_t written = operation->function == ALL_GATHER ? whole : segment;
    if ((reads_input(comm, operation) && !sim_touch_pages(operation->input, read)) ||
        (writes_output(comm, operation) && !sim_touch_pages(operation->output, written)))
        return false;
    struct post post = {(int)operation->function, (int)operation->type, (int)operation->reduction,
                        operation->peer,          forced_settings(),    read};
    size_t longest = read;
    for (size_t offset = 0; offset < longest; offset += STEP_BYTES)
        if (!run_step(comm, operation, &post, offset, &longest))
            return false;
    return true;
}
