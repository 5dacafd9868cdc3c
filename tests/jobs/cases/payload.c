// A job whose every buffer can be worked out from the step and the rank.
#include "tests/jobs/job.h"

#include <math.h>
#include <stdlib.h>

// steps=6 in-place float32 sums, launched as a graph with graph=1, at skew=0 bytes from alignment.
// Element i starts as i % 100 + 10 * step + rank. The culprit has an infinity at step 1 and, from
// step 3 on, a NaN at element at=0.
SCENARIO(known_values)
{
    struct call call = job_call(job);
    call.recv = call.send =
        (char *)job_allocate((call.count + 4) * sizeof(float)) + job_number("skew", 0);
    float *values = calloc(call.count, sizeof *values);
    EXPECT(values);
    CUgraph graph = NULL;
    CUgraphExec exec = NULL;
    if (job_number("graph", 0)) {
        CUDA(cuStreamBeginCapture(job->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
        ISSUE(call);
        CUDA(cuStreamEndCapture(job->stream, &graph));
        CUDA(cuGraphInstantiateWithFlags(&exec, graph, 0));
    }
    for (int step = 0; step < job_number("steps", 6); step++) {
        for (size_t i = 0; i < call.count; i++)
            values[i] = (float)((int)(i % 100) + 10 * step + job->rank);
        if (job_faulty(job) && (step == 1 || step >= 3))
            values[job_number("at", 0)] = step == 1 ? INFINITY : NAN;
        job_write(job, call.send, values, call.count * sizeof *values);
        if (exec)
            CUDA(cuGraphLaunch(exec, job->stream));
        else
            ISSUE(call);
        SYNCHRONIZE(job);
    }
    if (exec) {
        CUDA(cuGraphExecDestroy(exec));
        CUDA(cuGraphDestroy(graph));
    }
    free(values);
}
