// Calls NCCL along random paths of functions, and prints each path, innermost first. Many paths are
// equally deep, and the space that alloca() takes still holds the last path's return addresses.
#include "tests/jobs/job.h"

#include <alloca.h>
#include <stdio.h>

enum { PATHS = 3000, DEPTH_MAX = 3 };

static char path[DEPTH_MAX + 1];
static size_t padding;
static int descend(int depth);

#define STEP(name, space)                                \
    __attribute__((noinline)) static int name(int depth) \
    {                                                    \
        space;                                           \
        bytes[0] = #name[0];                             \
        return descend(depth) + bytes[0];                \
    }

STEP(a, volatile char bytes[16])
STEP(b, volatile char bytes[48])
STEP(c, volatile char *bytes = alloca(padding))
STEP(d, volatile char bytes[16])

static int descend(int depth)
{
    static int (*const steps[])(int) = {a, b, c, d};
    if (depth)
        return steps[path[depth - 1] - 'a'](depth - 1);
    return ncclGroupStart() + ncclGroupEnd();
}

SCENARIO(paths)
{
    for (int i = 0; i < PATHS; i++) {
        int depth = 1 + (int)(job_random(job) % DEPTH_MAX);
        for (int level = 0; level < depth; level++)
            path[level] = (char)('a' + job_random(job) % 4);
        path[depth] = '\0';
        padding = 16 + 16 * (job_random(job) % 12);
        printf("path %s\n", path);
        descend(depth);
    }
}
