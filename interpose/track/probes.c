#include "interpose/track/probes.h"
#include "format/contracts/settings.h"
#include "format/schema/facts.h"
#include "interpose/base/first_time.h"
#include "interpose/base/inlining.h"
#include "interpose/record/recorder.h"
#include "interpose/track/capture.h"
#include "interpose/track/check_plan.h"
#include "interpose/track/comm.h"
#include "interpose/track/payload.h"

struct batch {
    struct operation *first, *end;
    struct comm *comm;
    struct capture *capture;
    // Where NCCL launches: the last stream to have joined. It waits for the others first, and they
    // wait for it afterwards.
    struct stream *stream;
    bool sampled, several_streams;
};

// The kernels are not launched, but planned for the graph's checked form.
static bool is_planned(const struct batch *batch)
{
    return batch->capture && settings()->budgeted;
}

static bool is_first_on_its_stream(const struct batch *batch, const struct operation *operation)
{
    for (const struct operation *earlier = operation; earlier-- > batch->first;)
        if (earlier->stream == operation->stream)
            return false;
    return true;
}

// False if nothing may be put on these streams.
static bool open_batch(struct batch *batch, struct operation *operations, size_t count)
{
    *batch = (struct batch){operations,
                            operations + count,
                            operations->comm,
                            operations->capture,
                            operations->stream,
                            false,
                            false};
    for (const struct operation *operation = operations; operation < batch->end; operation++) {
        if (!operation->stream || operation->capture != batch->capture ||
            operation->captured_index < 0)
            return false;
        batch->sampled |= operation->sampled;
        if (operation->stream != batch->stream && is_first_on_its_stream(batch, operation)) {
            batch->stream = operation->stream;
            batch->several_streams = true;
        }
    }
    return batch->comm->gpu->alive;
}

SELDOM void probes_abandon(struct operation *operations, size_t count, enum reason reason)
{
    for (const struct operation *operation = operations; operation < operations + count;
         operation++) {
        if (operation->capture)
            capture_unwatch(operation->capture, operation->captured_index, reason);
        else
            progress_note(operation->number, PHASE_UNWATCHED, (int)reason);
    }
}

static void probe_by_events(const struct batch *batch, enum phase phase, int reason)
{
    if (batch->capture) {
        probes_abandon(batch->first, (size_t)(batch->end - batch->first),
                       reason == NO_REASON ? REASON_IN_GRAPH : (enum reason)reason);
        return;
    }
    for (const struct operation *first = batch->first, *next; first < batch->end; first = next) {
        for (next = first + 1; next < batch->end && next->stream == first->stream &&
                               next->number == next[-1].number + 1;)
            next++;
        struct stream *stream = first->stream;
        if (stream_add_progress_event(stream, first->number, (uint32_t)(next - first), phase,
                                      reason) &&
            phase == PHASE_FINISHED && !(batch->sampled && batch->comm->gpu->checksummer))
            stream_begin_quiet(stream);
    }
}

// Spans on their way to one launch, or to several if there are many.
struct launch {
    const struct batch *batch;
    enum phase phase;
    enum checksummer_order order;
    int failure; // a reason
    uint32_t count;
    struct checksummer_span spans[CHECKSUMMER_SPANS_MAX];
    const struct operation *operations[CHECKSUMMER_SPANS_MAX];
};

static void keep_payloads(const struct launch *launch, uint32_t first_cell)
{
    const struct batch *batch = launch->batch;
    for (uint32_t i = 0; i < launch->count; i++) {
        const struct checksummer_span *span = &launch->spans[i];
        if (checksum_span_bytes(span->what) && progress_phase(span->tag) <= PHASE_FINISHED)
            payloads_keep(batch->comm->gpu->payloads, batch->stream->handle, launch->operations[i],
                          span, first_cell + i,
                          launch->order == CHECKSUMMER_TRAILING ||
                              launch->order == CHECKSUMMER_NARROW);
    }
}

SELDOM static int plan(const struct launch *launch, uint32_t first_cell)
{
    struct planned_kernel kernel = {NULL, launch->order, first_cell, launch->count};
    return capture_plan_kernel(launch->batch->first, launch->phase, &kernel, launch->spans)
               ? NO_REASON
               : REASON_NO_ROOM;
}

static void flush(struct launch *launch)
{
    const struct batch *batch = launch->batch;
    if (launch->count && launch->failure == NO_REASON) {
        struct scratch_range scratch =
            batch->capture ? capture_scratch(batch->capture, batch->comm->gpu, launch->count)
                           : stream_scratch(batch->stream);
        if (!scratch.count)
            launch->failure = REASON_NO_ROOM;
        else if (is_planned(batch))
            launch->failure = plan(launch, scratch.first);
        else if (checksummer_launch(batch->comm->gpu->checksummer, batch->stream->handle,
                                    scratch.first, launch->spans, launch->count, launch->order))
            launch->failure = REASON_NO_KERNEL;
        else if (batch->comm->gpu->payloads)
            keep_payloads(launch, scratch.first);
    }
    launch->count = 0;
}

static void add_span(struct launch *launch, const struct operation *operation, enum phase phase,
                     struct side side)
{
    bool read = operation->sampled && checksum_span_bytes(side.span);
    int reason = read ? side.reason : NO_REASON;
    launch->operations[launch->count] = operation;
    launch->spans[launch->count++] = (struct checksummer_span){
        operation->capture
            ? progress_captured_tag(capture_id(operation->capture),
                                    (uint32_t)operation->captured_index, phase, reason)
            : progress_tag(operation->number, phase, reason),
        read && reason == NO_REASON ? side.span : (struct checksum_span){0},
    };
    if (launch->count == CHECKSUMMER_SPANS_MAX)
        flush(launch);
}

static bool keeps_its_input(const struct operation *operation)
{
    struct checksum_span input = operation->input.span, output = operation->output.span;
    return checksum_span_bytes(input) && operation->input.reason == NO_REASON &&
           (input.address + checksum_span_bytes(input) <= output.address ||
            output.address + checksum_span_bytes(output) <= input.address);
}

// Returns NO_REASON, or why it failed.
APART static int probe_by_kernel(const struct batch *batch, enum phase phase,
                                 enum checksummer_order order)
{
    struct launch launch;
    launch.batch = batch;
    launch.phase = phase;
    launch.order = order;
    launch.failure = NO_REASON;
    launch.count = 0;
    for (const struct operation *operation = batch->first; operation < batch->end; operation++) {
        stream_cancel_quiet(operation->stream);
        if (phase == PHASE_REACHED && operation->sampled && operation->scalar.address)
            add_span(&launch, operation, PHASE_SCALAR, (struct side){operation->scalar, NO_REASON});
        if (phase == PHASE_FINISHED && operation->sampled && settings()->deep &&
            keeps_its_input(operation))
            add_span(&launch, operation, PHASE_REREAD, operation->input);
        add_span(&launch, operation, phase,
                 phase == PHASE_REACHED ? operation->input : operation->output);
    }
    flush(&launch);
    return launch.failure;
}

SELDOM static void note_unchecked_outputs(void)
{
    if (FIRST_TIME())
        recorder_fact(FACT_UNSEEN_OUTPUTS,
                      "Outputs have no checksums, so wrong results cannot show: on a GPU before "
                      "Hopper, taking them could hang the job. 'record --gpu-launch unsafe' takes "
                      "them all the same.");
}

// All streams share a few hardware queues, and a plain kernel occupies one until the work before it
// has ended. Behind a call that waits for a peer, that can hold up other streams for ever. Only in
// front of NCCL's own kernel, which would occupy the queue anyway, does it change nothing.
// A one-rank collective may have no such kernel. False if no kernel is safe here.
static bool choose_order(const struct batch *batch, enum phase phase, enum checksummer_order *order)
{
    const struct gpu *gpu = batch->comm->gpu;
    // A dependent launch that is small for the GPU may still fill a green context.
    bool green = batch->stream->green;
    *order = batch->capture || green ? CHECKSUMMER_PLAIN : CHECKSUMMER_LEADING;
    if (phase == PHASE_REACHED && !batch->first->immediate)
        return true;
    // A graph is left with plain edges where it can be, as older calls cannot list others.
    if (batch->capture && !gpu->shares_queue)
        return true;
    if (checksummer_can_trail(gpu->checksummer) && !(green && batch->first->immediate) &&
        (!batch->capture || gpu->captures_dependent_launches)) {
        *order = phase == PHASE_REACHED ? CHECKSUMMER_NARROW : CHECKSUMMER_TRAILING;
        return true;
    }
    *order = CHECKSUMMER_PLAIN;
    return !gpu->has_peers || settings()->launches_unsafely;
}

// Returns NO_REASON, or why there is no kernel.
static int try_kernel(const struct batch *batch, enum phase phase)
{
    enum checksummer_order order;
    if (!batch->comm->gpu->checksummer)
        return REASON_NO_KERNEL;
    if (choose_order(batch, phase, &order))
        return probe_by_kernel(batch, phase, order);
    if (!batch->first->immediate)
        note_unchecked_outputs();
    return REASON_SHARED_QUEUE;
}

static void probe(const struct batch *batch, enum phase phase)
{
    int reason = NO_REASON;
    size_t count = (size_t)(batch->end - batch->first);
    if (batch->sampled && is_planned(batch) && batch->comm->gpu->checksummer) {
        if (capture_plan_moment(batch->first, count, phase))
            capture_plan_outcome(batch->first, count, phase, try_kernel(batch, phase));
    } else if (batch->sampled && (reason = try_kernel(batch, phase)) == NO_REASON) {
        return;
    }
    probe_by_events(batch, phase, reason);
}

// NCCL orders a communicator's operations even across streams, and a job may rely on that. The
// kernels are given the same order, and no more.
static bool needs_order(const struct batch *batch)
{
    if (!batch->comm->gpu->checksummer || batch->first->immediate || is_planned(batch))
        return false;
    // Most calls are unchecked, and follow one like them on the same stream.
    const struct comm_end *last = &batch->comm->ends[0];
    return batch->sampled || batch->capture || !last->unmarked || last->stream != batch->stream->id;
}

APART static void wait_as_nccl_will(const struct batch *batch)
{
    struct comm *comm = batch->comm;
    const struct comm_end *last = &comm->ends[batch->capture != NULL];
    if (last->stream && last->stream != batch->stream->id && !last->unmarked &&
        (batch->sampled || last->checked) &&
        last->capture == (batch->capture ? capture_id(batch->capture) : 0))
        driver.stream_wait(batch->stream->handle, last->event, 0);
    for (const struct operation *operation = batch->first;
         batch->sampled && batch->several_streams && operation < batch->end; operation++)
        if (operation->stream != batch->stream && is_first_on_its_stream(batch, operation) &&
            driver_record_own_event(&comm->joined, operation->stream->handle))
            driver.stream_wait(batch->stream->handle, comm->joined, 0);
}

APART static void release_as_nccl_did(const struct batch *batch)
{
    struct comm_end *last = &batch->comm->ends[batch->capture != NULL];
    last->moves |= last->stream && last->stream != batch->stream->id;
    last->checked = batch->sampled;
    // Most communicators keep to one stream, and then an unchecked call needs no event.
    last->unmarked = !batch->sampled && !last->moves && settings()->budgeted;
    last->stream = last->unmarked || driver_record_own_event(&last->event, batch->stream->handle)
                       ? batch->stream->id
                       : 0;
    last->capture = batch->capture ? capture_id(batch->capture) : 0;
    for (const struct operation *operation = batch->first;
         last->stream && batch->sampled && batch->several_streams && operation < batch->end;
         operation++)
        if (operation->stream != batch->stream && is_first_on_its_stream(batch, operation))
            driver.stream_wait(operation->stream->handle, last->event, 0);
}

// The first time that a communicator changes streams, there may be no event for a kernel to wait
// for. Its checksum could then be early, so it is left out.
static void uncheck_if_unordered(struct batch *batch)
{
    const struct comm_end *last = &batch->comm->ends[batch->capture != NULL];
    if (!last->unmarked || last->stream == batch->stream->id)
        return;
    batch->sampled = false;
    for (struct operation *operation = batch->first; operation < batch->end; operation++)
        operation->sampled = false;
}

void probes_before(struct operation *operations, size_t count)
{
    struct batch batch;
    if (!open_batch(&batch, operations, count)) {
        probes_abandon(operations, count, REASON_NO_KERNEL);
        return;
    }
    bool entered = gpu_enter(batch.comm->gpu);
    if (needs_order(&batch)) {
        uncheck_if_unordered(&batch);
        wait_as_nccl_will(&batch);
    }
    probe(&batch, PHASE_REACHED);
    gpu_leave(entered);
}

void probes_after(struct operation *operations, size_t count)
{
    struct batch batch;
    if (!open_batch(&batch, operations, count))
        return;
    bool entered = gpu_enter(batch.comm->gpu);
    probe(&batch, PHASE_FINISHED);
    if (needs_order(&batch))
        release_as_nccl_did(&batch);
    gpu_leave(entered);
}
