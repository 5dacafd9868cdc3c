// Another tool that hooks dlsym() and an NCCL function, as GPU sharing layers and profilers
// do. It prints how many calls it saw, which the shim must not change.
#include <dlfcn.h>
#include <nccl.h>
#include <stdio.h>
#include <string.h>

static _Atomic int sums;
static __typeof__(ncclAllReduce) *looked_up;

static void *real_dlsym(void *handle, const char *name)
{
    void *(*lookup)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    return lookup(handle, name);
}

static ncclResult_t count_sum(const void *input, void *output, size_t count, ncclDataType_t type,
                              ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    sums++;
    __typeof__(ncclAllReduce) *next =
        looked_up ? looked_up : real_dlsym(RTLD_NEXT, "ncclAllReduce");
    return next(input, output, count, type, op, comm, stream);
}

// NOLINTNEXTLINE(readability-redundant-declaration)
__typeof__(count_sum) ncclAllReduce __attribute__((alias("count_sum")));

void *dlsym(void *handle, const char *name)
{
    void *address = real_dlsym(handle, name);
    if (!address || handle == RTLD_NEXT || handle == RTLD_DEFAULT || strcmp(name, "ncclAllReduce"))
        return address;
    looked_up = address;
    return count_sum;
}

__attribute__((destructor)) static void report(void)
{
    printf("result %d sums\n", sums);
}
