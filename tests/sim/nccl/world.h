// What the ranks of a communicator share, be they threads or processes. It holds no lock, so a
// rank may be killed at any moment.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

// As in NCCL, a sender may be SLOTS pieces ahead of its receiver.
enum { RANKS_MAX = 256, SLOTS = 8, STEP_BYTES = 128 << 10, MAIL_BYTES = 24, EVERYONE = -1 };

struct ncclComm;

// The content of an ncclUniqueId: a small segment in which ranks meet to make a world.
struct ticket {
    uint64_t token;
    int segment;
};

struct member {
    atomic_bool claimed;
    atomic_bool in_ring;
    int version;
    unsigned host;
    char gpu[16];
    pid_t process;
};

// One piece of a collective.
struct step {
    // Counts the uses of this slot; `ready` reaches the next count when all have arrived.
    _Atomic uint64_t turn;
    _Atomic uint64_t ready;
    atomic_int arrived;
    atomic_int departed;
    // A rank waits for the next turn.
    atomic_bool wanted;
    bool stuck;
    size_t longest;
};

struct post {
    int function;
    int type;
    int reduction;
    int root;
    unsigned settings;
    size_t bytes;
};

// From one rank to another.
struct channel {
    atomic_bool sender_connected;
    atomic_bool receiver_connected;
    atomic_bool has_mail;
    char mail[MAIL_BYTES];
    _Atomic uint64_t sent;
    _Atomic uint64_t taken;
    uint32_t lengths[SLOTS];
    _Atomic uint64_t signals;
};

struct world_header {
    atomic_uint bell;
    atomic_int joined;
    atomic_uint grows;
    struct ticket grow_ticket;
    struct step steps[SLOTS];
};

// One rank's view.
struct world {
    struct world_header *_Atomic header;
    uint64_t token;
    int size;
    size_t piece_bytes;
    struct member *members;
    struct post *posts;
    struct channel *channels;
    char *step_data;
    char *channel_data;
};

static inline struct channel *world_channel(const struct world *world, int from, int to)
{
    return &world->channels[from * world->size + to];
}

// Sleeps until `condition` holds, and is true; or until the communicator is stopped, and is false.
// Whoever makes the condition true rings the bell afterwards.
#define AWAIT_AT(comm, bell, condition)                                                     \
    ({                                                                                      \
        bool met;                                                                           \
        for (unsigned rung = *(bell); !(met = (condition)) && bell_wait(comm, bell, rung);) \
            rung = *(bell);                                                                 \
        met;                                                                                \
    })
#define AWAIT(comm, condition) AWAIT_AT(comm, &(comm)->world.header->bell, condition)

bool bell_wait(struct ncclComm *comm, atomic_uint *bell, unsigned rung);
void world_ring(const struct world *world, int rank);

bool ticket_new(struct ticket *ticket);
// For a ticket that nobody will use.
void ticket_cancel(struct ticket ticket);
// Returns an ncclResult_t once all ranks have come. Ranks that disagree wait for ever.
int world_join(struct ncclComm *comm, struct ticket ticket);
void world_leave(struct world *world);

// Messages between hosts, of up to MAIL_BYTES. False if the communicator was stopped.
bool mail_send(struct ncclComm *comm, int to, const void *message, size_t bytes);
bool mail_receive(struct ncclComm *comm, int from, void *message, size_t bytes);
bool mail_gather(struct ncclComm *comm, const void *mine, void *all, size_t bytes);

// With NCCL_COMM_ID, ids carry nothing: rank 0 makes the ticket and hands it to the others.
bool ticket_by_name(struct ncclComm *comm, const char *name, struct ticket *ticket);
