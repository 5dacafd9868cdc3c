#include "replay/run/pacer.h"

// How far an operation's start may lie behind later calls on the tape.
enum { LOOKAHEAD_OPERATIONS = 1 << 14 };
// A GPU that stands still for longer looks hung.
enum { GPU_GAP_MAX = 2000000000 };
#define HOST_GAP_MAX G_TIME_SPAN_HOUR

struct pacer {
    bool started;
    uint64_t recorded; // the time of the latest step
    gint64 actual;     // when that was played, or was due

    struct tape_reader *ahead; // NULL at the end
    uint64_t latest_operation;
    struct {
        uint64_t operation, time;
    } starts[2 * LOOKAHEAD_OPERATIONS];
};

struct pacer *pacer_new(const struct trace *script)
{
    struct pacer *pacer = g_new0(struct pacer, 1);
    if (tape_reader_open(script, 0, &pacer->ahead))
        pacer->ahead = NULL;
    return pacer;
}

gint64 pacer_host_delay(struct pacer *pacer, const struct step *step)
{
    if (step->time == 0)
        return 0;
    gint64 now = g_get_monotonic_time();
    if (pacer->started && step->type != RECORD_LEAVE && step->time > pacer->recorded) {
        gint64 due = pacer->actual + (gint64)MIN(step->time - pacer->recorded, HOST_GAP_MAX);
        if (due > now)
            return due - now;
    }
    pacer->started = true;
    pacer->recorded = step->time;
    pacer->actual = now;
    return 0;
}

static void read_ahead(struct pacer *pacer)
{
    struct record record;
    if (tape_read(pacer->ahead, &record) <= 0) {
        g_clear_pointer(&pacer->ahead, tape_reader_close);
        return;
    }
    uint64_t operation = record_get(&record, FIELD_OPERATION, 0);
    pacer->latest_operation = MAX(pacer->latest_operation, operation);
    if (record.type == RECORD_PROGRESS && record_has(&record, FIELD_GPU_TIME) &&
        record_get(&record, FIELD_PHASE, 0) == PHASE_REACHED) {
        size_t slot = operation % G_N_ELEMENTS(pacer->starts);
        pacer->starts[slot].operation = operation;
        pacer->starts[slot].time = record_get(&record, FIELD_GPU_TIME, 0);
    }
}

bool pacer_gpu_gap(struct pacer *pacer, const struct step *step, uint64_t *last, uint64_t *gap)
{
    size_t slot = step->operation % G_N_ELEMENTS(pacer->starts);
    while (pacer->ahead && pacer->starts[slot].operation != step->operation &&
           pacer->latest_operation < step->operation + LOOKAHEAD_OPERATIONS)
        read_ahead(pacer);
    if (step->operation == 0 || pacer->starts[slot].operation != step->operation)
        return false;
    uint64_t start = pacer->starts[slot].time;
    *gap = *last && start > *last ? MIN(start - *last, GPU_GAP_MAX) : 0;
    *last = start;
    return true;
}
