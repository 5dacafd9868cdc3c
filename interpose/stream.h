// The job's streams.
#pragma once

#include "interpose/gpu.h"
#include "interpose/handles.h"

struct stream {
    struct handle_entry entry;
    CUstream handle;
    struct gpu *gpu;
    uint32_t id;
    enum stream_kind kind;
    pending_t pending;
    _Atomic uint64_t work;        // counts what was recorded on it
    _Atomic uint64_t others_seen; // at its last wait: work on streams it is ordered with
    _Atomic uint32_t cells;       // the first of GAUGE_SPANS_MAX, plus 1
    // When an event last marked an operation's end: launch_epoch, or 0, and others' work.
    _Atomic uint64_t quiet_epoch, quiet_others;
};

// Defines the stream if it is new. `handle` is not 0. A default stream is that of `gpu`, or of the
// current context if that is NULL. NULL if the stream is not valid.
struct stream *stream_of(CUstream handle, struct gpu *gpu);

// A stream that stands for a branch of a graph.
uint32_t stream_define_branch(const struct gpu *gpu);

void stream_add_work(struct stream *stream);

// pending_await(), counting the work that the legacy stream's rules make this one wait for.
bool stream_await(struct stream *stream);

// The cells of the stream's checksum kernels, which run one after another.
struct cell_range stream_cells(struct stream *stream);

// After an event has marked an operation's end.
void stream_begin_quiet(struct stream *stream);

// Before the next operation: whether nothing that could hold the stream up has been queued since.
bool stream_end_quiet(struct stream *stream);
