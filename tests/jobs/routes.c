// One rank that links neither CUDA nor NCCL, and finds both at run time:
//
//     routes dlsym|cuGetProcAddress|cuGetProcAddress_v2
#include <cuda.h>
#include <dlfcn.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The oldest CUDA whose prototypes of the functions below are those of cuda.h.
enum { ABI_VERSION = 11030, COUNT = 256 };

static const char *route;
static void *driver, *nccl;

static void *found(void *address, const char *name)
{
    if (!address) {
        fprintf(stderr, "%s not found\n", name);
        exit(1);
    }
    return address;
}

static void *from_driver(const char *name, const char *exported_name)
{
    if (strcmp(route, "dlsym") == 0)
        return found(dlsym(driver, exported_name), exported_name);
    void *address = NULL, *getter = found(dlsym(driver, route), route);
    if (strcmp(route, "cuGetProcAddress") == 0)
        ((CUresult(*)(const char *, void **, int, cuuint64_t))getter)(name, &address, ABI_VERSION,
                                                                      0);
    else
        ((typeof(&cuGetProcAddress_v2))getter)(name, &address, ABI_VERSION, 0, NULL);
    return found(address, name);
}

static void check(int result, const char *name)
{
    if (result != 0) {
        fprintf(stderr, "%s returned %d\n", name, result);
        exit(1);
    }
}

// cuda.h turns some names into those of their later versions, which the driver exports.
#define EXPANDED(name) #name
#define DRIVER(name, ...) \
    check(((typeof(&name))from_driver(#name, EXPANDED(name)))(__VA_ARGS__), #name)
#define LIBRARY(name, ...) \
    check(((typeof(&name))found(dlsym(nccl, #name), #name))(__VA_ARGS__), #name)

int main(int argc, char **argv)
{
    route = argc > 1 ? argv[1] : "dlsym";
    driver = found(dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL), "libcuda.so.1");
    nccl = found(dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL), "libnccl.so.2");

    CUcontext context;
    CUstream stream, other;
    CUevent event;
    CUdeviceptr buffer;
    DRIVER(cuInit, 0);
    DRIVER(cuDevicePrimaryCtxRetain, &context, 0);
    DRIVER(cuCtxSetCurrent, context);
    DRIVER(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    DRIVER(cuStreamCreate, &other, CU_STREAM_NON_BLOCKING);
    DRIVER(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    DRIVER(cuMemAlloc, &buffer, COUNT);

    ncclUniqueId id;
    ncclComm_t comm;
    LIBRARY(ncclGetUniqueId, &id);
    LIBRARY(ncclCommInitRank, &comm, 1, id, 0);
    LIBRARY(ncclAllReduce, (void *)buffer, (void *)buffer, COUNT, ncclInt8, ncclSum, comm, stream);
    DRIVER(cuEventRecord, event, stream);
    DRIVER(cuStreamWaitEvent, other, event, 0);
    DRIVER(cuStreamSynchronize, other);
    LIBRARY(ncclCommDestroy, comm);
    return 0;
}
