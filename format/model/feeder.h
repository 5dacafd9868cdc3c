// Hands out each tape's calls in batches. With many tapes, a second thread reads one batch ahead.
#pragma once

#include "format/model/cursor.h"

enum { BATCH = 16 };

struct batch {
    struct node *nodes[BATCH]; // with their references
    size_t count;
    int status; // 1 if the tape has more, 0 if not, or -errno
    const char *why;
};

struct feeder;

struct feeder *feeder_new(const struct run *run, struct cursor_context *context);
void feeder_free(struct feeder *feeder);

// The batches are the same whichever thread reads them.
void feeder_take(struct feeder *feeder, const struct process *process, struct batch *batch);

uint64_t feeder_bytes_read(const struct feeder *feeder);
