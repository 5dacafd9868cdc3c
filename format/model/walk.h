// Streams the tapes of a run side by side, holding only the calls that still wait for others.
#pragma once

#include "format/model/call.h"

// Any callback may be NULL.
struct visitor {
    void *context;
    // Every record of every tape as it is read, some way ahead of `call`. For definitions,
    // payloads and copying tapes. `position` is as in struct call.
    void (*record)(void *context, const struct process *process, uint64_t position,
                   const struct record *record);
    // Every call, in its tape's order, with its final state.
    void (*call)(void *context, const struct call *call);
    // Every match, after `call` for each of its calls. A match comes after the earlier ones of its
    // lane and after all that its calls wait for through streams, events, communicators and host
    // syncs; where those waits form a circle, in some order that breaks it. The order is the same
    // in every walk of one run.
    void (*match)(void *context, const struct match *match);
};

struct walk;

struct walk *walk_open(const struct run *run, const struct visitor *visitor);
void walk_close(struct walk *walk);

// Does a bounded amount of work, a few dozen calls a tape. Returns 1 if there is more, 0 at the
// end, or -errno.
int walk_step(struct walk *walk);

// A static phrase for the error that walk_step() returned.
const char *walk_error(const struct walk *walk);

// Out of run->bytes.
uint64_t walk_bytes_read(const struct walk *walk);

// Opens, steps to the end and closes, for a visitor that holds no calls. Returns 0 or -errno, then
// with a static phrase in *why.
int walk_run(const struct run *run, const struct visitor *visitor, model_progress *progress,
             const char **why);

// Lanes are numbered by their `index`.
size_t run_lane_count(const struct run *run);
