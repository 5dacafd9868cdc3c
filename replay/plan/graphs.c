// Graphs are captured as the tape shows. Where that does not give what a launch ran, as when the
// capture is no longer on the tape, the graph is rebuilt from the launch's own records.
#include "replay/plan/planner.h"

#include <stdlib.h>

// A sum, since a launch may list the graph's branches in another order than they were captured in.
static uint64_t signature_term(const struct record *record)
{
    static const enum field fields[] = {FIELD_COMM, FIELD_COUNT, FIELD_DATATYPE, FIELD_PEER,
                                        FIELD_ROOT, FIELD_SEND,  FIELD_RECV};
    if (record_class(record) != CLASS_OPERATION)
        return 0;
    uint64_t term = record->type;
    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++) {
        term = (term ^ record_get(record, fields[i], 0)) * 0x9e3779b97f4a7c15U;
        term ^= term >> 29;
    }
    return term;
}

void plan_note_captured(struct plan *plan, const struct record *record, struct step *step)
{
    struct plan_graph *graph = object_get(plan, OBJECT_GRAPH, record_get(record, FIELD_CAPTURE, 0));
    graph->signature += signature_term(record);
    step->captured = true;
    step->graph = &graph->object;
}

static struct plan_graph *made(const struct plan *plan, enum object_kind kind,
                               const struct record *record)
{
    enum field field = kind == OBJECT_GRAPH ? FIELD_GRAPH : FIELD_EXEC;
    struct plan_graph *graph = object_find(plan, kind, record_get(record, field, 0));
    return graph && graph->made ? graph : NULL;
}

static bool plan_capture(struct plan *plan, const struct record *record, struct step *step)
{
    struct plan_graph *graph = object_get(plan, OBJECT_GRAPH, record_get(record, FIELD_GRAPH, 0));
    step->graph = &graph->object;
    if (!step->stream)
        return false;
    if (record->type == RECORD_CAPTURE_BEGIN) {
        graph->signature = 0;
        ((struct planned_stream *)step->stream)->capture = graph;
        return true;
    }
    graph->made = ((struct planned_stream *)step->stream)->capture == graph;
    return graph->made;
}

static bool plan_instantiate(struct plan *plan, const struct record *record, struct step *step)
{
    struct plan_graph *graph = made(plan, OBJECT_GRAPH, record);
    struct plan_graph *exec = object_get(plan, OBJECT_EXEC, record_get(record, FIELD_EXEC, 0));
    if (!graph)
        return false;
    step->type = exec->made ? RECORD_GRAPH_UPDATE : RECORD_GRAPH_INSTANTIATE;
    step->graph = &graph->object;
    step->exec = &exec->object;
    exec->signature = graph->signature;
    exec->made = true;
    return true;
}

static bool plan_destroy(struct plan *plan, const struct record *record, struct step *step)
{
    bool of_exec = record_has(record, FIELD_EXEC);
    struct plan_graph *graph = made(plan, of_exec ? OBJECT_EXEC : OBJECT_GRAPH, record);
    if (!graph)
        return false;
    graph->made = false;
    *(of_exec ? &step->exec : &step->graph) = &graph->object;
    return true;
}

bool plan_graph_call(struct plan *plan, const struct record *record, struct step *step)
{
    if (record->type == RECORD_CAPTURE_BEGIN || record->type == RECORD_CAPTURE_END)
        return plan_capture(plan, record, step);
    if (record->type == RECORD_GRAPH_DESTROY)
        return plan_destroy(plan, record, step);
    return plan_instantiate(plan, record, step);
}

// The capture that stands in for a lost one.
struct rebuild {
    struct plan *plan;
    const struct step *launch;
    struct plan_stream *origin; // the launch's stream may be one that cannot be captured
    struct plan_event *event;
    struct object *graph;
    GPtrArray *branches;
    uint64_t group;
};

static void push_made_up(struct rebuild *rebuild, struct step step)
{
    step.made_up = true;
    step.thread = rebuild->launch->thread;
    step.stack = step.stack ? step.stack : rebuild->launch->stack;
    step.time = 0;
    step.device = step.device ? step.device : rebuild->launch->device;
    plan_push(rebuild->plan, &step);
}

static void order_streams(struct rebuild *rebuild, struct plan_stream *first,
                          struct plan_stream *then)
{
    struct step step = {.event = rebuild->event, .captured = true};
    step.type = RECORD_EVENT_RECORD;
    step.stream = first;
    step.device = first->device;
    push_made_up(rebuild, step);
    step.type = RECORD_STREAM_WAIT;
    step.stream = then;
    step.device = then->device;
    push_made_up(rebuild, step);
}

static void enter_group(struct rebuild *rebuild, uint64_t group)
{
    if (group == rebuild->group)
        return;
    struct plan_thread *thread = step_thread(rebuild->plan, rebuild->launch);
    if (rebuild->group)
        push_made_up(rebuild, (struct step){.type = RECORD_GROUP_END});
    if (group)
        push_made_up(rebuild, (struct step){.type = RECORD_GROUP_START});
    rebuild->group = group;
    plan_set_grouped(thread, group != 0);
}

// Other calls belong to a group only if they lie between two of its operations.
static uint64_t group_at(const struct rebuild *rebuild, const GPtrArray *records, guint index)
{
    guint next = index;
    while (rebuild->group && next + 1 < records->len &&
           record_class(records->pdata[next]) != CLASS_OPERATION)
        next++;
    uint64_t group = record_get(records->pdata[next], FIELD_GROUP, 0);
    return next == index || group == rebuild->group ? group : 0;
}

static void rebuild_record(struct rebuild *rebuild, const struct record *record)
{
    struct step step = step_from_record(rebuild->plan, record);
    step.thread = rebuild->launch->thread;
    if (!step.stream || step.stream == rebuild->launch->stream) {
        step.stream = rebuild->origin;
    } else if (!g_ptr_array_find(rebuild->branches, step.stream, NULL)) {
        g_ptr_array_add(rebuild->branches, step.stream);
        step.stream->device = step.stream->device ? step.stream->device : rebuild->origin->device;
        // The event still stands for the start of the capture.
        push_made_up(rebuild, (struct step){RECORD_STREAM_WAIT, .stream = step.stream,
                                            .event = rebuild->event, .captured = true,
                                            .device = step.stream->device});
    }
    step.captured = true;
    step.graph = rebuild->graph;
    if (plan_queued_step(rebuild->plan, record, &step))
        push_made_up(rebuild, step);
}

static void rebuild_graph(struct plan *plan, const struct step *launch, const GPtrArray *records)
{
    struct rebuild rebuild = {plan,
                              launch,
                              object_new(plan, OBJECT_STREAM),
                              object_new(plan, OBJECT_EVENT),
                              object_new(plan, OBJECT_GRAPH),
                              g_ptr_array_new(),
                              0};
    rebuild.origin->kind = STREAM_NON_BLOCKING;
    rebuild.origin->device = launch->device;
    struct object *graph = rebuild.graph;
    struct step step = {RECORD_CAPTURE_BEGIN, .stream = rebuild.origin, .graph = graph};
    push_made_up(&rebuild, step);
    push_made_up(&rebuild, (struct step){RECORD_EVENT_RECORD, .stream = rebuild.origin,
                                         .event = rebuild.event, .captured = true});
    for (guint i = 0; i < records->len; i++) {
        enter_group(&rebuild, group_at(&rebuild, records, i));
        rebuild_record(&rebuild, records->pdata[i]);
    }
    enter_group(&rebuild, 0);
    for (guint i = 0; i < rebuild.branches->len; i++)
        order_streams(&rebuild, rebuild.branches->pdata[i], rebuild.origin);
    step.type = RECORD_CAPTURE_END;
    push_made_up(&rebuild, step);
    bool replaces = ((struct plan_graph *)launch->exec)->made;
    push_made_up(&rebuild, (struct step){replaces ? RECORD_GRAPH_UPDATE : RECORD_GRAPH_INSTANTIATE,
                                         .graph = graph, .exec = launch->exec});
    push_made_up(&rebuild, (struct step){RECORD_GRAPH_DESTROY, .graph = graph});
    g_ptr_array_unref(rebuild.branches);
}

// A wait for an event from outside the graph comes before the whole launch, and an event that
// nothing inside waits for is recorded after it.
static void push_launch(struct plan *plan, const struct step *launch, const GPtrArray *records)
{
    g_autoptr(GHashTable) awaited = g_hash_table_new(NULL, NULL); // by event recorded in the graph
    struct step step = {.thread = launch->thread,
                        .made_up = true,
                        .device = launch->device,
                        .stream = launch->stream};
    for (guint i = 0; i < records->len; i++) {
        const struct record *record = records->pdata[i];
        if (!record_has(record, FIELD_EVENT))
            continue;
        step.type = record->type;
        step.event = object_get(plan, OBJECT_EVENT, record_get(record, FIELD_EVENT, 0));
        if (step.type == RECORD_EVENT_RECORD || g_hash_table_contains(awaited, step.event))
            g_hash_table_insert(awaited, step.event,
                                GINT_TO_POINTER(step.type == RECORD_STREAM_WAIT));
        else if (step.event->device && !step.event->graph)
            plan_push(plan, &step);
    }
    plan_push(plan, launch);
    for (guint i = 0; i < records->len; i++) {
        const struct record *record = records->pdata[i];
        if ((step.type = record->type) != RECORD_EVENT_RECORD)
            continue;
        step.event = object_get(plan, OBJECT_EVENT, record_get(record, FIELD_EVENT, 0));
        if (g_hash_table_lookup(awaited, step.event))
            continue;
        step.event->device = launch->device;
        step.event->graph = NULL;
        plan_push(plan, &step);
    }
}

void plan_graph_launch(struct plan *plan, const struct record *record, struct step *launch)
{
    struct plan_graph *exec = object_get(plan, OBJECT_EXEC, record_get(record, FIELD_EXEC, 0));
    launch->exec = &exec->object;

    g_autoptr(GPtrArray) records = g_ptr_array_new_with_free_func(free);
    uint64_t signature = 0;
    while (!plan->error && (record = plan_read(plan))) {
        if (record->restated)
            continue;
        if (!record_has(record, FIELD_LAUNCH)) {
            plan->record_unread = true;
            break;
        }
        signature += signature_term(record);
        g_ptr_array_add(records, plan_keep(plan, record));
    }
    if (!launch->stream || plan->error || signature == 0)
        return;
    if (!exec->made || exec->signature != signature)
        rebuild_graph(plan, launch, records);
    exec->made = true;
    exec->signature = signature;
    push_launch(plan, launch, records);
}
