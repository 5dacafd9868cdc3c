// Streams, buffers and kernels.
#include "tests/jobs/job.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

CUstream job_stream(void)
{
    CUstream stream;
    CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

CUevent job_event(void)
{
    CUevent event;
    CUDA(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    return event;
}

uint64_t job_random(struct job *job)
{
    return job->random = XXH3_64bits(&job->random, sizeof job->random);
}

void *job_allocate(size_t bytes)
{
    CUdeviceptr buffer;
    CUDA(cuMemAlloc(&buffer, bytes));
    return (void *)buffer;
}

// Whichever byte is a value's highest, it holds a sign and an exponent a little below that of 1.
static uint64_t finite_word(struct job *job)
{
    return (job_random(job) & 0x8383838383838383U) | 0x3838383838383838U;
}

void *job_buffer(struct job *job, size_t bytes)
{
    size_t words = bytes / sizeof(uint64_t) + 1;
    uint64_t *data = malloc(words * sizeof *data);
    EXPECT(data);
    for (size_t i = 0; i < words; i++)
        data[i] = finite_word(job);
    void *buffer = job_allocate(bytes);
    job_write(job, buffer, data, bytes);
    free(data);
    return buffer;
}

// A copy of pageable memory can hold up the other threads of the process while it waits.
static void synchronize_before_copy(const struct job *job)
{
    SYNCHRONIZE(job);
}

void job_write(struct job *job, void *buffer, const void *data, size_t bytes)
{
    synchronize_before_copy(job);
    CUDA(cuMemcpyHtoDAsync((CUdeviceptr)buffer, data, bytes, job->stream));
    SYNCHRONIZE(job);
}

void job_read(struct job *job, void *data, const void *buffer, size_t bytes)
{
    synchronize_before_copy(job);
    CUDA(cuMemcpyDtoHAsync(data, (CUdeviceptr)buffer, bytes, job->stream));
    SYNCHRONIZE(job);
}

void job_print_result(struct job *job, const void *buffer, size_t bytes)
{
    void *data = malloc(bytes);
    EXPECT(data);
    job_read(job, data, buffer, bytes);
    printf("result %d %016" PRIx64 "\n", job->rank, XXH3_64bits(data, bytes));
    free(data);
}

void job_kernel(const struct job *job, CUstream stream, const char *name, void **parameters)
{
    CUfunction function;
    CUDA(cuModuleGetFunction(&function, job->kernels, name));
    CUDA(cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, stream, parameters, NULL));
}

void job_order(CUstream first, CUstream then)
{
    CUevent event = job_event();
    CUDA(cuEventRecord(event, first));
    CUDA(cuStreamWaitEvent(then, event, 0));
    CUDA(cuEventDestroy(event));
}

void job_fill(const struct job *job, CUstream stream, void *words, uint64_t count, uint32_t value)
{
    job_kernel(job, stream, "basic_fill", (void *[]){&words, &count, &value});
}

static void never_return(void *unused)
{
    (void)unused;
    job_sleep_forever();
}

void job_hold(CUstream stream)
{
    CUDA(cuLaunchHostFunc(stream, never_return, NULL));
}
