// What belongs to no communicator: version, errors, settings and memory.
#include "tests/sim/nccl/comm.h"

#include <pthread.h>
#include <stdio.h>

static char last_error[1024];
static pthread_mutex_t error_mutex = PTHREAD_MUTEX_INITIALIZER;

int library_version(void)
{
    return (int)sim_setting("SIM_NCCL_VERSION", built_version);
}

void complain(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    pthread_mutex_lock(&error_mutex);
    g_vsnprintf(last_error, sizeof last_error, format, arguments);
    if (getenv("NCCL_DEBUG"))
        printf("NCCL WARN %s\n", last_error);
    pthread_mutex_unlock(&error_mutex);
    va_end(arguments);
}

ncclResult_t from_cuda(CUresult result)
{
    if (result == CUDA_SUCCESS)
        return ncclSuccess;
    const char *text;
    cuGetErrorString(result, &text);
    complain("Cuda failure %d '%s'", result, text ? text : "");
    return ncclUnhandledCudaError;
}

ncclResult_t current_context(CUcontext *context)
{
    TRY(from_cuda(cuInit(0)));
    TRY(from_cuda(cuCtxGetCurrent(context)));
    if (*context)
        return ncclSuccess;
    TRY(from_cuda(cuDevicePrimaryCtxRetain(context, 0)));
    return from_cuda(cuCtxSetCurrent(*context));
}

const char *function_name(enum function function)
{
    static const char *const names[] = {
        "Broadcast", "Reduce",   "AllGather", "ReduceScatter", "AllReduce", "Send",
        "Recv",      "AlltoAll", "Gather",    "Scatter",       "PutSignal", "WaitSignal",
    };
    return names[function];
}

static bool setting_is(const char *name, const char *value)
{
    const char *text = getenv(name);
    return text && !g_ascii_strcasecmp(text, value);
}

const char *chosen_algorithm(const struct operation *operation)
{
    return operation->function == ALL_REDUCE && setting_is("NCCL_ALGO", "Tree") ? "TREE" : "RING";
}

const char *chosen_protocol(const struct operation *operation)
{
    static const char *const protocols[] = {"LL", "LL128", "SIMPLE"};
    for (size_t i = 0; i < G_N_ELEMENTS(protocols); i++)
        if (setting_is("NCCL_PROTO", protocols[i]))
            return protocols[i];
    return operation_bytes(operation) <= 64 << 10 ? "LL" : "SIMPLE";
}

ncclResult_t ncclGetVersion(int *version)
{
    REQUIRE(version, "version argument is NULL");
    *version = library_version();
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    static const char *const texts[] = {
        "no error",
        "unhandled cuda error",
        "unhandled system error",
        "internal error",
        "invalid argument",
        "invalid usage",
        "remote process exited or there was a network error",
        "NCCL operation in progress",
        "timeout",
    };
    return (size_t)result < G_N_ELEMENTS(texts) ? texts[result] : "unknown result code";
}

const char *ncclGetLastError(ncclComm_t comm)
{
    (void)comm;
    return last_error;
}

// Settings are read anew at each use, so there is nothing to reset.
NEWER(ncclResetDebugInit, void)
{
    return ncclSuccess;
}

NEWER(ncclSetEncryption, const void *config)
{
    REQUIRE(config, "config argument is NULL");
    return ncclSuccess;
}

ncclResult_t ncclMemAlloc(void **address, size_t size)
{
    CUcontext context;
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    size_t page;
    CUmemGenericAllocationHandle handle;
    CUdeviceptr base;
    REQUIRE(address, "ptr argument is NULL");
    *address = NULL;
    if (size == 0)
        return ncclSuccess;
    TRY(current_context(&context));
    TRY(from_cuda(cuCtxGetDevice(&properties.location.id)));
    TRY(from_cuda(cuMemGetAllocationGranularity(&page, &properties, 0)));
    size += -size % page;
    TRY(from_cuda(cuMemCreate(&handle, size, &properties, 0)));
    TRY(from_cuda(cuMemAddressReserve(&base, size, page, 0, 0)));
    TRY(from_cuda(cuMemMap(base, size, 0, handle, 0)));
    TRY(from_cuda(cuMemRelease(handle)));
    int devices;
    TRY(from_cuda(cuDeviceGetCount(&devices)));
    CUmemAccessDesc rights = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    for (rights.location.id = 0; rights.location.id < devices; rights.location.id++)
        TRY(from_cuda(cuMemSetAccess(base, size, &rights, 1)));
    memcpy(address, &base, sizeof base);
    return ncclSuccess;
}

ncclResult_t ncclMemFree(void *address)
{
    if (!address)
        return ncclSuccess;
    CUcontext context;
    size_t size;
    TRY(current_context(&context));
    TRY(from_cuda(cuMemGetAddressRange(NULL, &size, (uintptr_t)address)));
    TRY(from_cuda(cuMemUnmap((uintptr_t)address, size)));
    return from_cuda(cuMemAddressFree((uintptr_t)address, size));
}
