// Correct programs that use the corners of CUDA and NCCL which the shim must follow. Each checks
// its own results. They need two ranks unless they say otherwise.
#pragma once

#include "tests/jobs/job.h"

#include <dlfcn.h>

enum { WORDS = 1024, BYTES = WORDS * sizeof(uint32_t) };

// Long enough that a checksum kernel which does not wait for the spin runs before its end.
#define SPIN(job, stream) job_kernel(job, stream, "basic_spin", (void *[]){&(uint64_t){30000000}})

#define SUM(send, recv, comm, stream) \
    NCCL(ncclAllReduce(send, recv, WORDS, ncclUint32, ncclSum, comm, stream))

// Calls a function that the NCCL of the build may not declare.
#define LATER_NCCL(name, parameters, ...) \
    NCCL(((ncclResult_t(*) parameters)dlsym(RTLD_DEFAULT, #name))(__VA_ARGS__))

static inline void expect_words(struct job *job, const void *buffer, uint32_t value)
{
    uint32_t words[WORDS];
    job_read(job, words, buffer, BYTES);
    EXPECT(words[0] == value && words[WORDS - 1] == value);
}

// Each rank gives `value`.
static inline void check_sum(struct job *job, ncclComm_t comm, void *buffer, uint32_t value)
{
    int size;
    NCCL(ncclCommCount(comm, &size));
    job_fill(job, job->stream, buffer, WORDS, value);
    SUM(buffer, buffer, comm, job->stream);
    expect_words(job, buffer, value * size);
}
