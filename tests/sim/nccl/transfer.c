// Sends and receives. Those of one kernel advance side by side, in order for each peer and
// direction. Each end cuts its own count into pieces, and nobody compares the two.
#include "tests/sim/nccl/comm.h"

struct progress {
    size_t done;
    bool finished;
};

static char *slot_data(const struct world *world, const struct channel *channel, uint64_t index)
{
    size_t slot = (size_t)(channel - world->channels) * SLOTS + index % SLOTS;
    return world->channel_data + slot * world->piece_bytes;
}

static bool move_piece(ncclComm_t comm, const struct operation *operation, size_t offset,
                       size_t bytes)
{
    const struct world *world = &comm->world;
    if (operation->function == SEND) {
        struct channel *channel = world_channel(world, comm->rank, operation->peer);
        if (channel->sent - channel->taken == SLOTS)
            return false;
        if (bytes > 0)
            memcpy(slot_data(world, channel, channel->sent), operation->input + offset, bytes);
        channel->lengths[channel->sent % SLOTS] = (uint32_t)bytes;
        channel->sent++;
    } else {
        struct channel *channel = world_channel(world, operation->peer, comm->rank);
        if (channel->sent == channel->taken)
            return false;
        bytes = MIN(bytes, channel->lengths[channel->taken % SLOTS]);
        if (bytes > 0)
            memcpy(operation->output + offset, slot_data(world, channel, channel->taken), bytes);
        channel->taken++;
    }
    return true;
}

static void advance(ncclComm_t comm, const struct operation *operation, struct progress *progress)
{
    size_t total = operation_bytes(operation);
    bool moved = false;
    while (!progress->finished) {
        size_t bytes = MIN(total - progress->done, comm->world.piece_bytes);
        if (!move_piece(comm, operation, progress->done, bytes))
            break;
        moved = true;
        progress->done += bytes;
        progress->finished = progress->done == total;
    }
    if (moved)
        world_ring(&comm->world, operation->peer);
}

static bool advance_all(ncclComm_t comm, const struct operation *operations,
                        struct progress *progress, size_t count)
{
    bool blocked[2][RANKS_MAX] = {0};
    bool finished = true;
    for (size_t i = 0; i < count; i++) {
        bool *queue_blocked = &blocked[operations[i].function == SEND][operations[i].peer];
        if (!*queue_blocked)
            advance(comm, &operations[i], &progress[i]);
        *queue_blocked |= !progress[i].finished;
        finished &= progress[i].finished;
    }
    return finished;
}

// The launch has checked that each send to self has a receive.
static void copy_to_self(ncclComm_t comm, const struct operation *operations,
                         struct progress *progress, size_t count)
{
    const struct operation *receive = operations;
    for (size_t i = 0; i < count; i++) {
        const struct operation *send = &operations[i];
        progress[i].finished = send->peer == comm->rank;
        if (send->peer != comm->rank || send->function != SEND)
            continue;
        while (receive->peer != comm->rank || receive->function != RECEIVE)
            receive++;
        size_t bytes = MIN(operation_bytes(send), operation_bytes(receive));
        if (bytes > 0)
            memmove(receive->output, send->input, bytes);
        receive++;
    }
}

bool run_transfers(ncclComm_t comm, const struct operation *operations, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct operation *operation = &operations[i];
        if (!sim_touch_pages(operation->function == SEND ? operation->input : operation->output,
                             operation_bytes(operation)))
            return false;
    }
    struct progress *progress = g_new0(struct progress, count);
    copy_to_self(comm, operations, progress, count);
    bool finished = AWAIT(comm, advance_all(comm, operations, progress, count));
    g_free(progress);
    return finished;
}
