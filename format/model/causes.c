// The graph of who waits for whom at the end of a run. Its causes are the parts that lead nowhere
// else: a rank that waits for nobody, a circle, or operations that everyone has entered.
#include "format/model/sites.h"

enum link_kind {
    LINK_ABSENT,  // from a site to a rank that has not come
    LINK_BEHIND,  // from a site to the one that holds up a party's stream
    LINK_GROUP,   // between the sites of a group, which end together
    LINK_BLOCKED, // from a rank to the site that its host waits for
    LINK_LIKELY,  // to a site where the rank has an operation stuck, which may be what holds it up
};

struct link {
    struct vertex *from, *to;
    enum link_kind kind;
    const struct party *party;
    const struct call *via;
};

// A site, a rank, or one rank's group.
struct vertex {
    const struct site *site;
    const struct rank *rank;
    GArray *links;      // of struct link
    GPtrArray *waiters; // of struct link that lead here from a vertex in the search
    bool explained, on_stack, attributed;
    guint number, lowest, next_link, component; // Tarjan's; numbers start at 1
    const struct link *came_by;
};

struct graph {
    struct waits *waits;
    GPtrArray *vertices;
    GHashTable *of_site, *of_group;
    struct vertex **of_rank;
    struct vertex **started; // by rank: leads to the sites where its operations have started
    GPtrArray **stuck_sites; // by rank: vertices of sites where it has an operation stuck
    guint numbered, components;
};

static void vertex_free(void *pointer)
{
    struct vertex *vertex = pointer;
    g_array_unref(vertex->links);
    g_ptr_array_unref(vertex->waiters);
    g_free(vertex);
}

static struct vertex *vertex_new(struct graph *graph)
{
    struct vertex *vertex = g_new0(struct vertex, 1);
    vertex->links = g_array_new(false, false, sizeof(struct link));
    vertex->waiters = g_ptr_array_new();
    g_ptr_array_add(graph->vertices, vertex);
    return vertex;
}

static struct link *link_at(const struct vertex *vertex, guint index)
{
    return &g_array_index(vertex->links, struct link, index);
}

static void add_link(struct link link)
{
    if (link.to)
        g_array_append_val(link.from->links, link);
}

static struct vertex *vertex_of_call(const struct graph *graph, const struct call *call)
{
    return g_hash_table_lookup(graph->of_site, g_hash_table_lookup(graph->waits->site_of, call));
}

static struct vertex *vertex_of_blocker(const struct graph *graph, const struct call *call)
{
    const struct node *blocker = node_of(call)->blocker;
    return blocker ? vertex_of_call(graph, &blocker->call) : NULL;
}

// Operations that are seen to finish only together share a number.
static uint64_t group_of(const struct call *call)
{
    return node_of(call)->vague ? call->launch : call->group;
}

static struct vertex *vertex_of_group(struct graph *graph, const struct call *call)
{
    void *key = GSIZE_TO_POINTER(hash_mix(hash_mix(0, call->process->index), group_of(call)));
    struct vertex *vertex = g_hash_table_lookup(graph->of_group, key);
    if (!vertex)
        g_hash_table_insert(graph->of_group, key, vertex = vertex_new(graph));
    return vertex;
}

// A rank that has begun to destroy the communicator will never come, whatever it waits for now.
static struct vertex *vertex_of_absentee(struct graph *graph, const struct site *site,
                                         const struct party *party)
{
    const struct stack *where;
    if (!site->lane || !waits_has_left(graph->waits, party->member, &where))
        return graph->of_rank[party->rank->index];
    struct vertex *vertex = vertex_new(graph);
    vertex->rank = party->rank;
    return vertex;
}

static void link_party(struct graph *graph, struct vertex *vertex, const struct party *party)
{
    const struct site *site = vertex->site;
    const struct call *call = party->call;
    bool in_group = party_waits(party) && group_of(call) && call->state != CALL_UNKNOWN;
    if (in_group && party->role != PARTY_BEHIND)
        add_link((struct link){vertex_of_group(graph, call), vertex, LINK_GROUP, NULL, NULL});
    if (vertex->explained)
        return;
    if (party->role == PARTY_ABSENT)
        add_link((struct link){vertex, vertex_of_absentee(graph, site, party), LINK_ABSENT, party,
                               NULL});
    if (site->absent || !party_waits(party))
        return;
    const struct node *via = node_of(call)->via;
    if (party->role == PARTY_BEHIND)
        add_link((struct link){vertex, vertex_of_blocker(graph, call), LINK_BEHIND, party,
                               via ? &via->call : NULL});
    else if (in_group)
        add_link((struct link){vertex, vertex_of_group(graph, call), LINK_GROUP, party, NULL});
    // Streams may share a hardware queue, or be ordered by something that no tape shows.
    if (party->role == PARTY_NOT_STARTED)
        add_link(
            (struct link){vertex, graph->started[party->rank->index], LINK_LIKELY, party, NULL});
}

static void link_rank(struct graph *graph, struct vertex *vertex)
{
    const GPtrArray *blocked = graph->waits->ranks[vertex->rank->index].blocked;
    for (guint i = 0; blocked && i < blocked->len; i++) {
        const struct call *call = blocked->pdata[i];
        struct vertex *to = vertex_of_call(graph, call);
        if (call->type == RECORD_GROUP_END && call->group)
            to = vertex_of_group(graph, call);
        if (to && !to->site && !to->links->len)
            to = NULL;
        add_link(
            (struct link){vertex, to ?: vertex_of_blocker(graph, call), LINK_BLOCKED, NULL, call});
    }
    const GPtrArray *stuck = vertex->links->len ? NULL : graph->stuck_sites[vertex->rank->index];
    for (guint i = 0; stuck && i < stuck->len; i++)
        add_link((struct link){vertex, stuck->pdata[i], LINK_LIKELY, NULL, NULL});
}

static void note_stuck_parties(struct graph *graph, struct vertex *vertex)
{
    const struct site *site = vertex->site;
    for (uint32_t i = 0; i < site->count; i++) {
        const struct party *party = &site->parties[i];
        if (!party_waits(party) || party->role == PARTY_BEHIND ||
            (party->call->process->origin == PROCESS_IMPORTED && !site->hung))
            continue;
        GPtrArray **stuck = &graph->stuck_sites[party->rank->index];
        if (!*stuck)
            *stuck = g_ptr_array_new();
        g_ptr_array_add(*stuck, vertex);
        struct vertex **started = &graph->started[party->rank->index];
        if (party->role != PARTY_WAITING)
            continue;
        *started = *started ?: vertex_new(graph);
        add_link((struct link){*started, vertex, LINK_GROUP, NULL, NULL});
    }
}

static void build(struct graph *graph, bool (*explained)(void *, const struct site *),
                  void *context)
{
    const struct waits *waits = graph->waits;
    for (guint i = 0; i < waits->sites->len; i++) {
        struct vertex *vertex = vertex_new(graph);
        vertex->site = waits->sites->pdata[i];
        vertex->explained = explained(context, vertex->site);
        g_hash_table_insert(graph->of_site, (void *)vertex->site, vertex);
    }
    for (size_t i = 0; i < waits->run->rank_count; i++) {
        graph->of_rank[i] = vertex_new(graph);
        graph->of_rank[i]->rank = waits->run->ranks[i];
    }
    for (guint i = 0; i < waits->sites->len; i++)
        note_stuck_parties(graph, graph->vertices->pdata[i]);
    for (guint i = 0; i < waits->sites->len; i++) {
        struct vertex *vertex = graph->vertices->pdata[i];
        for (uint32_t j = 0; j < vertex->site->count; j++)
            link_party(graph, vertex, &vertex->site->parties[j]);
    }
    for (size_t i = 0; i < waits->run->rank_count; i++)
        link_rank(graph, graph->of_rank[i]);
}

// Strongly connected components

static void enter(struct graph *graph, struct vertex *vertex, GPtrArray *path, GPtrArray *stack)
{
    vertex->number = vertex->lowest = ++graph->numbered;
    vertex->on_stack = true;
    g_ptr_array_add(path, vertex);
    g_ptr_array_add(stack, vertex);
}

static void close_component(struct graph *graph, const struct vertex *root, GPtrArray *stack,
                            GPtrArray *sinks)
{
    GPtrArray *component = g_ptr_array_new();
    graph->components++;
    for (struct vertex *vertex = NULL; vertex != root;) {
        vertex = g_ptr_array_steal_index(stack, stack->len - 1);
        vertex->on_stack = false;
        vertex->component = graph->components;
        g_ptr_array_add(component, vertex);
    }
    bool leads_out = false;
    for (guint i = 0; i < component->len; i++) {
        const struct vertex *vertex = component->pdata[i];
        for (guint j = 0; j < vertex->links->len; j++)
            leads_out |= link_at(vertex, j)->to->component != graph->components;
    }
    if (leads_out)
        g_ptr_array_unref(component);
    else
        g_ptr_array_add(sinks, component);
}

static void find_sinks(struct graph *graph, struct vertex *start, GPtrArray *sinks)
{
    g_autoptr(GPtrArray) path = g_ptr_array_new();
    g_autoptr(GPtrArray) stack = g_ptr_array_new();
    enter(graph, start, path, stack);
    while (path->len) {
        struct vertex *vertex = path->pdata[path->len - 1];
        if (vertex->next_link < vertex->links->len) {
            struct link *link = link_at(vertex, vertex->next_link++);
            g_ptr_array_add(link->to->waiters, link);
            if (!link->to->number)
                enter(graph, link->to, path, stack);
            else if (link->to->on_stack)
                vertex->lowest = MIN(vertex->lowest, link->to->number);
            continue;
        }
        g_ptr_array_set_size(path, (int)path->len - 1);
        if (vertex->lowest == vertex->number) {
            close_component(graph, vertex, stack, sinks);
        } else {
            struct vertex *parent = path->pdata[path->len - 1];
            parent->lowest = MIN(parent->lowest, vertex->lowest);
        }
    }
}

// Causes

static void cause_free(void *pointer)
{
    struct cause *cause = pointer;
    g_ptr_array_unref(cause->sites);
    g_ptr_array_unref(cause->behind);
    g_array_unref(cause->absentees);
    g_array_unref(cause->steps);
    g_free(cause);
}

static int by_order(const void *a, const void *b)
{
    const struct site *x = *(struct site *const *)a, *y = *(struct site *const *)b;
    return (x->order > y->order) - (x->order < y->order);
}

// Whether a rank stopped soon after it got here, while others went on waiting.
static bool dropped_out(const struct waits *waits, const struct party *party)
{
    if (!party_waits(party) || party->call->process->origin == PROCESS_IMPORTED)
        return false;
    const struct call *call = party->call;
    if (call->aborted == UNKNOWN_NUMBER && call->process->status.end == TAPE_END_RUNNING)
        return false;
    uint64_t lifetime = party_lifetime(waits, party);
    return process_end_is_known(call->process) && party->role != PARTY_BEHIND &&
           lifetime < waits->patience &&
           (lifetime < waits->patience / 4 || lifetime + waits->patience <= waits->longest);
}

static void add_absentee(struct cause *cause, const struct site *site, const struct party *party,
                         bool sure)
{
    struct absentee absentee = {party->rank, site, party, sure};
    g_array_append_val(cause->absentees, absentee);
    cause->kind = CAUSE_ABSENCE;
}

// Where a rank is missed first, and best where somebody waited long. An import has no order across
// communicators, so there it is where most ranks are missed.
static bool shows_absence_better(const struct site *site, const struct site *than)
{
    if (site->hung != than->hung)
        return site->hung;
    if (site->shown->process->origin == PROCESS_IMPORTED && site->absent != than->absent)
        return site->absent > than->absent;
    return site->order < than->order;
}

static void add_absent_rank(struct cause *cause, const struct vertex *vertex, bool sure)
{
    const struct link *best = NULL;
    for (guint i = 0; i < vertex->waiters->len; i++) {
        const struct link *link = vertex->waiters->pdata[i];
        if (!best || shows_absence_better(link->from->site, best->from->site))
            best = link;
    }
    if (!best)
        return;
    add_absentee(cause, best->from->site, best->party, sure);
    if (!cause->sites->len)
        g_ptr_array_add(cause->sites, (void *)best->from->site);
}

static const struct call *waiter_at(const struct site *site, const struct rank *preferred)
{
    for (uint32_t i = 0; i < site->count; i++)
        if (site->parties[i].rank == preferred && party_waits(&site->parties[i]))
            return site->parties[i].call;
    return site->shown;
}

// The links of a shortest circle that begins with `first`, in order.
static GPtrArray *shortest_circle(const struct link *first)
{
    g_autoptr(GPtrArray) queue = g_ptr_array_new();
    first->to->came_by = first;
    g_ptr_array_add(queue, first->to);
    for (guint i = 0; i < queue->len && !first->from->came_by; i++) {
        const struct vertex *vertex = queue->pdata[i];
        for (guint j = 0; j < vertex->links->len; j++) {
            const struct link *link = link_at(vertex, j);
            if (!link->to->came_by) {
                link->to->came_by = link;
                g_ptr_array_add(queue, link->to);
            }
        }
    }
    GPtrArray *links = g_ptr_array_new();
    for (const struct link *link = first->from->came_by; link != first; link = link->from->came_by)
        g_ptr_array_add(links, (void *)link);
    g_ptr_array_add(links, (void *)first);
    for (guint i = 0, j = links->len - 1; i < j; i++, j--) {
        void *link = links->pdata[i];
        links->pdata[i] = links->pdata[j];
        links->pdata[j] = link;
    }
    return links;
}

static void trace_circle(struct cause *cause, const struct link *first)
{
    g_autoptr(GPtrArray) links = shortest_circle(first);
    g_autoptr(GPtrArray) sites = g_ptr_array_new();
    cause->kind = CAUSE_CIRCLE;
    cause->sure = true;
    for (guint i = 0; i < links->len; i++) {
        const struct link *link = links->pdata[i];
        cause->sure &= link->kind != LINK_LIKELY;
        if (link->kind == LINK_BLOCKED)
            g_array_index(cause->steps, struct circle_step, cause->steps->len - 1).via = link->via;
        if (!link->party || link->kind == LINK_GROUP)
            continue;
        struct circle_step step = {NULL, link->party->rank, link->party->call, link->via};
        g_array_append_val(cause->steps, step);
        g_ptr_array_add(sites, (void *)link->from->site);
    }
    struct circle_step *steps = &g_array_index(cause->steps, struct circle_step, 0);
    for (guint i = 0; i < sites->len; i++)
        steps[i].waiter = waiter_at(sites->pdata[i], steps[(i ?: sites->len) - 1].holder);
}

struct sink_links {
    const struct link *hard, *unstarted; // the earliest of each
    const struct vertex *free_rank;      // one whose host was not seen to be blocked
    guint free_ranks;
    bool several_unstarted;
};

static bool is_earlier(const struct link *link, const struct link *than)
{
    return !than || link->from->site->order < than->from->site->order;
}

static struct sink_links look_at_links(const GPtrArray *sink)
{
    struct sink_links found = {0};
    for (guint i = 0; i < sink->len; i++) {
        const struct vertex *vertex = sink->pdata[i];
        if (vertex->rank && (!vertex->links->len || link_at(vertex, 0)->kind == LINK_LIKELY)) {
            found.free_rank = vertex;
            found.free_ranks++;
        }
        for (guint j = 0; vertex->site && j < vertex->links->len; j++) {
            const struct link *link = link_at(vertex, j);
            if (link->kind == LINK_LIKELY) {
                found.several_unstarted |=
                    found.unstarted && found.unstarted->party->rank != link->party->rank;
                found.unstarted = found.unstarted ?: link;
            } else if (link->kind != LINK_GROUP && is_earlier(link, found.hard)) {
                found.hard = link;
            }
        }
    }
    return found;
}

static void classify(const struct graph *graph, const GPtrArray *sink, struct cause *cause)
{
    if (((const struct vertex *)sink->pdata[0])->explained)
        return;
    for (guint i = 0; i < cause->sites->len; i++) {
        const struct site *site = cause->sites->pdata[i];
        for (uint32_t j = 0; j < site->count; j++)
            if (dropped_out(graph->waits, &site->parties[j]))
                add_absentee(cause, site, &site->parties[j], true);
    }
    if (cause->absentees->len)
        return;
    struct sink_links found = look_at_links(sink);
    cause->kind = CAUSE_STALL;
    // The one rank whose host is free could break the circle by making its call.
    if (found.free_ranks == 1 && !found.unstarted)
        add_absent_rank(cause, found.free_rank, sink->len == 1);
    else if (found.several_unstarted || (found.hard && !found.unstarted))
        trace_circle(cause, found.hard ?: found.unstarted);
}

static void attribute_waiters(const GPtrArray *sink, struct cause *cause)
{
    g_autoptr(GPtrArray) queue = g_ptr_array_copy((GPtrArray *)sink, NULL, NULL);
    for (guint i = 0; i < queue->len; i++) {
        struct vertex *vertex = queue->pdata[i];
        if (vertex->attributed)
            continue;
        vertex->attributed = true;
        if (vertex->site)
            g_ptr_array_add(cause->behind, (void *)vertex->site);
        for (guint j = 0; j < vertex->waiters->len; j++)
            g_ptr_array_add(queue, ((struct link *)vertex->waiters->pdata[j])->from);
    }
}

static struct cause *cause_of(const struct graph *graph, const GPtrArray *sink)
{
    struct cause *cause = g_new(struct cause, 1);
    *cause = (struct cause){
        .kind = CAUSE_EXPLAINED,
        .sites = g_ptr_array_new(),
        .behind = g_ptr_array_new(),
        .absentees = g_array_new(false, false, sizeof(struct absentee)),
        .steps = g_array_new(false, false, sizeof(struct circle_step)),
    };
    for (guint i = 0; i < sink->len; i++)
        if (((const struct vertex *)sink->pdata[i])->site)
            g_ptr_array_add(cause->sites, (void *)((const struct vertex *)sink->pdata[i])->site);
    g_ptr_array_sort(cause->sites, by_order);
    classify(graph, sink, cause);
    attribute_waiters(sink, cause);
    return cause;
}

static int by_first_site(const void *a, const void *b)
{
    return by_order((*(struct cause *const *)a)->sites->pdata,
                    (*(struct cause *const *)b)->sites->pdata);
}

const GPtrArray *waits_causes(struct waits *waits,
                              bool (*explained)(void *context, const struct site *site),
                              void *context)
{
    size_t rank_count = waits->run->rank_count;
    struct graph graph = {
        .waits = waits,
        .vertices = g_ptr_array_new_with_free_func(vertex_free),
        .of_site = g_hash_table_new(NULL, NULL),
        .of_group = g_hash_table_new(NULL, NULL),
        .of_rank = g_new(struct vertex *, rank_count),
        .started = g_new0(struct vertex *, rank_count),
        .stuck_sites = g_new0(GPtrArray *, rank_count),
    };
    if (waits->sites->len)
        build(&graph, explained, context);
    g_autoptr(GPtrArray) sinks = g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref);
    for (guint i = 0; i < waits->sites->len; i++) {
        struct vertex *vertex = graph.vertices->pdata[i];
        if (vertex->site->hung && !vertex->number)
            find_sinks(&graph, vertex, sinks);
    }
    waits->causes = g_ptr_array_new_with_free_func(cause_free);
    for (guint i = 0; i < sinks->len; i++) {
        struct cause *cause = cause_of(&graph, sinks->pdata[i]);
        if (cause->sites->len)
            g_ptr_array_add(waits->causes, cause);
        else
            cause_free(cause);
    }
    g_ptr_array_sort(waits->causes, by_first_site);

    for (size_t i = 0; i < rank_count; i++)
        g_clear_pointer(&graph.stuck_sites[i], g_ptr_array_unref);
    g_free(graph.stuck_sites);
    g_free(graph.started);
    g_free(graph.of_rank);
    g_hash_table_unref(graph.of_group);
    g_hash_table_unref(graph.of_site);
    g_ptr_array_unref(graph.vertices);
    return waits->causes;
}
