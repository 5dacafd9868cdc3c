// A call as the walk holds it: a vertex in the graph of what waits for what.
#pragma once

#include "format/model/survey.h"

enum { CACHE_LINE = 64, PREFETCH_DISTANCE = 4, NODE_CACHE_MAX = 512 };

struct node;

struct edge {
    struct node *from; // NULL once that is done
    struct node *to;
    struct edge *next_out, *next_in;
};

// For each slot, the latest tick of its streams that is known to come before. Shared, never changed
// once it has two owners.
struct clock {
    uint32_t owners, count;
    uint64_t ticks[];
};

// A stream, with what the cursor and the ordering know about it.
struct stream_state {
    struct stream stream;
    const struct rank *rank;
    uint64_t finished_before; // all that was queued before this position has finished
    struct node *tail;
    uint8_t slot;
    bool unsynced, unjoined; // it is in the list of that name
};

// A node of type 0 is no call, but joins several. What it takes to finish and destroy one lies in
// its first two cache lines.
struct node {
    struct edge first_edge; // most nodes have no other
    struct edge *out, *in;
    uint32_t references;
    uint32_t waits; // for so many nodes that are not done
    // Kept by the cursor.
    bool awaits_leave : 1, awaits_group : 1, awaits_progress : 1;
    bool doubtful : 1; // a missing mark proves nothing
    bool vague : 1;    // only the end of its graph launch is watched
    bool cut_off : 1;  // by an abort
    bool failed : 1, simulated : 1, has_extras : 1;
    // Kept by the walk.
    bool linked : 1, ready : 1, done : 1, has_slot : 1;
    uint8_t slot;
    uint32_t tape; // the index of its process

    struct node_pool *pool;
    struct node *chain; // in the cursor's table of operations
    struct pending *pending;
    // The operation that this one was really left waiting behind, and the event wait on the way.
    struct node *blocker, *via;
    struct clock *clock;
    uint64_t tick;
    uint32_t seat;     // its slot in its match
    uint32_t patience; // the heartbeat after which marks are no longer awaited; 0 for never

    struct node *sibling; // in its group
    uint64_t queued_at;   // the position at which it went onto its stream
    uint64_t finished_at; // the position of its FINISHED, or UNKNOWN_NUMBER
    const struct side *side;

    struct call call;
} __attribute__((aligned(CACHE_LINE)));

// One thread's stock of free nodes.
struct node_cache {
    struct node_pool *pool;
    size_t count;
    struct node *nodes[NODE_CACHE_MAX];
};

// Owns all nodes and edges, so that closing a walk need not untangle them. Any thread may make
// nodes. Only the walk's own may destroy them, or touch edges.
struct node_pool {
    struct node_cache own;
    GPtrArray *edge_slabs;
    struct edge *free_edges;
    GMutex lock; // over the next three
    GPtrArray *node_slabs;
    struct node **depot;
    size_t depot_count;
    _Atomic bool full; // it has MODEL_WINDOW_MAX nodes
};

void node_pool_init(struct node_pool *pool);

// Has one reference. The call is left for the caller to fill.
struct node *node_new(struct node_cache *cache);
void node_destroy(struct node *node);
struct call_extras *node_extras(struct node *node);

// An edge into `node`, for the caller to fill and put at the head of node->in.
struct edge *edge_new(struct node *node);
void edges_free(struct node *node);

void node_pool_clear(struct node_pool *pool);

// The nodes of many ranks do not fit in the cache, and waiting for each line in turn would take
// most of a walk's time.
static inline void node_prefetch(const struct node *node)
{
    for (size_t offset = 0; offset < sizeof *node; offset += CACHE_LINE)
        __builtin_prefetch((const char *)node + offset, 1);
}

static inline void node_prefetch_head(const void *node)
{
    __builtin_prefetch(node, 1);
    __builtin_prefetch((const char *)node + CACHE_LINE, 1);
}

// For a loop at `at` that finishes nodes: loads the heads of later ones, and of their followers.
static inline void nodes_prefetch_ahead(struct node *const *nodes, size_t at, size_t count)
{
    if (at + 4 * PREFETCH_DISTANCE < count)
        node_prefetch_head(nodes[at + 4 * PREFETCH_DISTANCE]);
    if (at + 2 * PREFETCH_DISTANCE < count && nodes[at + 2 * PREFETCH_DISTANCE]->out)
        node_prefetch_head(nodes[at + 2 * PREFETCH_DISTANCE]->out);
}

static inline struct node *node_of(const struct call *call)
{
    return (struct node *)((char *)call - offsetof(struct node, call));
}

static inline struct node *node_hold(struct node *node)
{
    if (node)
        node->references++;
    return node;
}

static inline void node_release(struct node *node)
{
    if (node && --node->references == 0)
        node_destroy(node);
}

static inline void node_replace(struct node **place, struct node *node)
{
    struct node *old = *place;
    *place = node_hold(node);
    node_release(old);
}

static inline struct stream_state *node_stream(const struct node *node)
{
    return (struct stream_state *)node->call.stream;
}

static inline void clock_release(struct clock *clock)
{
    if (clock && --clock->owners == 0)
        g_free(clock);
}
