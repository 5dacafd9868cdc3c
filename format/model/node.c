#include "format/model/node.h"

#include <sanitizer/asan_interface.h>

enum { SLAB_NODES = 128, SLAB_EDGES = 1024 };

static void *add_slab(GPtrArray **slabs, size_t bytes)
{
    if (!*slabs)
        *slabs = g_ptr_array_new_with_free_func(g_free);
    void *slab = g_malloc(bytes);
    g_ptr_array_add(*slabs, slab);
    return slab;
}

struct node *node_new(struct node_pool *pool)
{
    if (!pool->free_nodes) {
        struct node *slab = add_slab(&pool->node_slabs, SLAB_NODES * sizeof *slab);
        for (int i = SLAB_NODES; i-- > 0;) {
            slab[i].references = 0;
            slab[i].next = pool->free_nodes;
            pool->free_nodes = &slab[i];
        }
    }
    struct node *node = pool->free_nodes;
    pool->free_nodes = node->next;
    pool->live++;
    ASAN_UNPOISON_MEMORY_REGION(&node->call, sizeof node->call);
    memset(node, 0, offsetof(struct node, call));
    node->pool = pool;
    node->references = 1;
    node->call.extras = NULL;
    return node;
}

struct call_extras *node_extras(struct node *node)
{
    if (!node->call.extras)
        node->call.extras = g_new0(struct call_extras, 1);
    return (struct call_extras *)node->call.extras;
}

static void free_belongings(struct node *node)
{
    clock_release(node->clock);
    struct call_extras *extras = (struct call_extras *)node->call.extras;
    if (!extras)
        return;
    free(extras->record);
    free(extras->custom_redop);
    g_free(extras->error_text);
    g_free(extras);
}

void node_destroy(struct node *node)
{
    free_belongings(node);
    node_release(node->blocker);
    node_release(node->via);
    ASAN_POISON_MEMORY_REGION(&node->call, sizeof node->call);
    node->next = node->pool->free_nodes;
    node->pool->free_nodes = node;
    node->pool->live--;
}

struct edge *edge_new(struct node_pool *pool)
{
    if (!pool->free_edges) {
        struct edge *slab = add_slab(&pool->edge_slabs, SLAB_EDGES * sizeof *slab);
        for (int i = 0; i < SLAB_EDGES; i++)
            slab[i].next_in = i + 1 < SLAB_EDGES ? &slab[i + 1] : NULL;
        pool->free_edges = slab;
    }
    struct edge *edge = pool->free_edges;
    pool->free_edges = edge->next_in;
    return edge;
}

void edges_free(struct node_pool *pool, struct edge *first_in)
{
    for (struct edge *edge = first_in, *next; edge; edge = next) {
        next = edge->next_in;
        edge->next_in = pool->free_edges;
        pool->free_edges = edge;
    }
}

void node_pool_clear(struct node_pool *pool)
{
    for (guint i = 0; pool->node_slabs && i < pool->node_slabs->len; i++) {
        struct node *slab = pool->node_slabs->pdata[i];
        for (int j = 0; j < SLAB_NODES; j++)
            if (slab[j].references)
                free_belongings(&slab[j]);
    }
    g_clear_pointer(&pool->node_slabs, g_ptr_array_unref);
    g_clear_pointer(&pool->edge_slabs, g_ptr_array_unref);
    *pool = (struct node_pool){0};
}

const struct call *call_hold(const struct call *call)
{
    if (call)
        node_hold(node_of(call));
    return call;
}

void call_release(const struct call *call)
{
    if (call)
        node_release(node_of(call));
}

void call_release_notify(void *call)
{
    call_release(call);
}
