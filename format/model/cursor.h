// Reads one tape as calls with their final states, looking ahead no further than that takes.
#pragma once

#include "format/model/scope.h"
#include "format/model/walk.h"
#include "format/model/window.h"

// What the cursors of one walk share.
struct cursor_context {
    const struct trace *trace;
    const struct visitor *visitor;
    struct node_pool pool;
    GMutex lock;         // over the next two
    GHashTable *choices; // a hash to struct choice
    GStringChunk *texts;
};

struct cursor {
    struct cursor_context *context;
    struct tape_reader *reader;
    struct scope scope;
    struct window window;
    struct node_cache *cache; // of the thread that is reading
    uint64_t bytes_read;
    const char *why;
    bool ended;
    // Reads the whole tape for the outcomes of calls that stay open for very long.
    struct cursor *scout;
    guint next_parked;
    bool is_scout;
};

void cursor_context_init(struct cursor_context *context, const struct trace *trace,
                         const struct visitor *visitor);
void cursor_context_clear(struct cursor_context *context);

void cursor_init(struct cursor *cursor, struct cursor_context *context,
                 const struct process *process);
void cursor_clear(struct cursor *cursor);

// Returns 1 with a call and its reference, 0 at the end, or -errno with `why` set. With any cache
// but the pool's own, -EAGAIN means that the walk's own thread must ask.
int cursor_next(struct cursor *cursor, struct node_cache *cache, struct node **node);
