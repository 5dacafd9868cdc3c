// Capture and graphs.
#include "replay/run/player.h"

static struct live_graph *live(struct actor *actor, struct object *object)
{
    if (!object->handle)
        object->handle = player_keep(actor->player, sizeof(struct live_graph));
    return object->handle;
}

// An update is made as a new exec: the fills and checks in a graph need not keep its shape.
static CUresult instantiate(struct live_graph *exec, const struct live_graph *graph)
{
    CUgraphExec old = exec->handle;
    *exec = *graph;
    CUresult result = cuda.graph_instantiate((CUgraphExec *)&exec->handle, graph->handle, 0);
    return result || !old ? result : cuda.exec_destroy(old);
}

static CUresult launch(struct actor *actor, const struct step *step)
{
    CUstream stream = stream_use(actor, step)->handle;
    const struct live_graph *exec = live(actor, step->exec);
    struct gpu *gpu = actor->current;
    uint32_t number = 0;
    CUresult result =
        exec->launch_word ? gpu_announce_launch(gpu, stream, exec->launch_word, &number) : 0;
    if (result)
        return result;
    result = BLOCKING(actor, cuda.graph_launch(exec->handle, stream));
    if (number)
        gpu_name_launch(gpu, number, annotate(ANNOTATE_LAST_OPERATION, NULL));
    return result;
}

CUresult perform_graph_call(struct actor *actor, const struct step *step)
{
    if (step->type == RECORD_GRAPH_LAUNCH)
        return launch(actor, step);
    if (step->type == RECORD_GRAPH_DESTROY && step->exec)
        return cuda.exec_destroy(g_steal_pointer(&live(actor, step->exec)->handle));
    struct live_graph *graph = live(actor, step->graph);
    if (step->type == RECORD_GRAPH_DESTROY)
        return graph->handle ? cuda.graph_destroy(g_steal_pointer(&graph->handle)) : CUDA_SUCCESS;
    if (step->exec)
        return instantiate(live(actor, step->exec), graph);
    CUstream stream = stream_use(actor, step)->handle;
    if (step->type == RECORD_CAPTURE_END)
        return cuda.capture_end(stream, (CUgraph *)&graph->handle);
    *graph = (struct live_graph){0};
    return cuda.capture_begin(stream, CU_STREAM_CAPTURE_MODE_RELAXED);
}
