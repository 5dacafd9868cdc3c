// Runs the program in the file `prefix`.RANK, as tests/generator writes it. Each line is a call
// site, a verb and the verb's numbers. Communicators, streams and the rest are small indices.
#include "tests/jobs/job.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OBJECTS_MAX = 256, NUMBERS_MAX = 12, SITE_BITS = 8 };

struct script {
    struct job *job;
    ncclComm_t comms[OBJECTS_MAX];
    CUstream streams[OBJECTS_MAX];
    CUevent events[OBJECTS_MAX];
    char *buffers[OBJECTS_MAX];
    CUgraph graphs[OBJECTS_MAX];
    CUgraphExec execs[OBJECTS_MAX];
};

struct line {
    const char *verb;
    long number[NUMBERS_MAX];
};

static bool is(const struct line *line, const char *verb)
{
    return strcmp(line->verb, verb) == 0;
}

// An address takes two numbers: a buffer and an offset.
static void *address(const struct script *script, const long *pair)
{
    return script->buffers[pair[0]] + pair[1];
}

static bool make_object(struct script *script, const struct line *line)
{
    const long *n = line->number;
    if (is(line, "buffer"))
        script->buffers[n[0]] = job_buffer(script->job, n[1]);
    else if (is(line, "stream"))
        script->streams[n[0]] = job_stream();
    else if (is(line, "event"))
        script->events[n[0]] = job_event();
    else if (is(line, "split"))
        NCCL(ncclCommSplit(script->comms[n[1]], n[2], n[3], &script->comms[n[0]], NULL));
    else if (is(line, "destroy"))
        NCCL(ncclCommDestroy(script->comms[n[0]]));
    else
        return false;
    return true;
}

static bool use_stream(struct script *script, const struct line *line)
{
    const long *n = line->number;
    CUstream stream = script->streams[n[0]];
    if (is(line, "copy"))
        CUDA(cuMemcpyDtoDAsync((CUdeviceptr)address(script, n + 1),
                               (CUdeviceptr)address(script, n + 3), n[5], stream));
    else if (is(line, "memset"))
        CUDA(cuMemsetD8Async((CUdeviceptr)address(script, n + 1), n[3], n[4], stream));
    else if (is(line, "hold"))
        job_hold(stream);
    else if (is(line, "record"))
        CUDA(cuEventRecord(script->events[n[1]], stream));
    else if (is(line, "wait"))
        CUDA(cuStreamWaitEvent(stream, script->events[n[1]], 0));
    else if (is(line, "sync_stream"))
        CUDA(cuStreamSynchronize(stream));
    else if (is(line, "sync_event"))
        CUDA(cuEventSynchronize(script->events[n[0]]));
    else if (is(line, "sync_device"))
        CUDA(cuCtxSynchronize());
    else
        return false;
    return true;
}

static bool use_graph(struct script *script, const struct line *line)
{
    long graph = line->number[0];
    CUstream stream = script->streams[line->number[1]];
    if (is(line, "begin_capture")) {
        CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    } else if (is(line, "end_capture")) {
        CUDA(cuStreamEndCapture(stream, &script->graphs[graph]));
        CUDA(cuGraphInstantiateWithFlags(&script->execs[graph], script->graphs[graph], 0));
    } else if (is(line, "launch")) {
        CUDA(cuGraphLaunch(script->execs[graph], stream));
    } else if (is(line, "destroy_graph")) {
        CUDA(cuGraphExecDestroy(script->execs[graph]));
        CUDA(cuGraphDestroy(script->graphs[graph]));
    } else {
        return false;
    }
    return true;
}

static bool control(const struct line *line)
{
    if (is(line, "group_start"))
        NCCL(ncclGroupStart());
    else if (is(line, "group_end"))
        NCCL(ncclGroupEnd());
    else if (is(line, "exit"))
        exit(3);
    else if (is(line, "kill"))
        raise(SIGKILL);
    else if (is(line, "sleep"))
        job_sleep_forever();
    else
        return false;
    return true;
}

static void execute(struct script *script, const struct line *line)
{
    if (control(line) || make_object(script, line) || use_stream(script, line) ||
        use_graph(script, line))
        return;
    const long *n = line->number;
    struct call call = {
        .function = job_function(line->verb),
        .comm = script->comms[n[0]],
        .stream = script->streams[n[1]],
        .send = address(script, n + 2),
        .recv = address(script, n + 4),
        .count = n[6],
        .type = n[7],
        .op = n[8],
        .root = n[9],
    };
    ISSUE(call);
}

// The two calls give each site a stack of its own.
static void execute_at(struct script *script, const struct line *line, long site, int bits)
{
    if (bits == 0)
        execute(script, line);
    else if (site & 1)
        execute_at(script, line, site >> 1, bits - 1);
    else
        execute_at(script, line, site >> 1, bits - 1);
}

SCENARIO(script)
{
    char path[PATH_MAX], text[256];
    snprintf(path, sizeof path, "%s.%d", job_text("prefix", "script"), job->rank);
    FILE *file = fopen(path, "r");
    EXPECT(file);
    struct script script = {.job = job, .comms = {job->world}};
    while (fgets(text, sizeof text, file)) {
        char *rest;
        long site = strtol(text, &rest, 10);
        struct line line = {strtok_r(rest, " \n", &rest), {0}};
        for (int i = 0; i < NUMBERS_MAX; i++)
            line.number[i] = strtol(rest, &rest, 10);
        execute_at(&script, &line, site, SITE_BITS);
    }
    fclose(file);
}
