#include "tests/jobs/job.h"

#include <stdio.h>
#include <stdlib.h>

static _Noreturn void fail(const char *why, const char *what, const char *file, int line)
{
    fprintf(stderr, "%s:%d: %s: %.100s\n", file, line, why, what);
    exit(1);
}

void job_check_cuda(CUresult result, const char *what, const char *file, int line)
{
    if (result == CUDA_SUCCESS)
        return;
    const char *name = NULL;
    cuGetErrorName(result, &name);
    fail(name ? name : "CUDA error", what, file, line);
}

void job_check_nccl(ncclResult_t result, const char *what, const char *file, int line)
{
    if (result != ncclSuccess)
        fail(ncclGetErrorString(result), what, file, line);
}

void job_check(bool holds, const char *what, const char *file, int line)
{
    if (!holds)
        fail("not true", what, file, line);
}
