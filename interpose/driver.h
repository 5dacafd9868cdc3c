// The CUDA driver's own functions, for the shim's use. Calls through these reach no hook.
#pragma once

#include <cuda.h>
#include <stdbool.h>

// X(member, exported name, parameters). The prototypes are spelt out because cuda.h gives one name
// to different ABIs in different releases. Stream 0 is always the legacy stream here.
// clang-format off
#define DRIVER_TABLE(X) \
    X(version,            cuDriverGetVersion,        (int *)) \
    X(capture_mode_exchange, cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode *)) \
    X(host_alloc,         cuMemHostAlloc,            (void **, size_t, unsigned)) \
    X(module_load,        cuModuleLoadData,          (CUmodule *, const void *)) \
    X(module_function,    cuModuleGetFunction,       (CUfunction *, CUmodule, const char *)) \
    X(function_load,      cuFuncLoad,                (CUfunction)) \
    X(launch,             cuLaunchKernel,            (CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream, void **, void **)) \
    X(launch_configured,  cuLaunchKernelEx,          (const CUlaunchConfig *, CUfunction, void **, void **)) \
    X(device_get,         cuDeviceGet,               (CUdevice *, int)) \
    X(device_attribute,   cuDeviceGetAttribute,      (int *, CUdevice_attribute, CUdevice)) \
    X(context_current,    cuCtxGetCurrent,           (CUcontext *)) \
    X(context_device,     cuCtxGetDevice,            (CUdevice *)) \
    X(context_push,       cuCtxPushCurrent_v2,       (CUcontext)) \
    X(context_pop,        cuCtxPopCurrent_v2,        (CUcontext *))
// clang-format on

// A member is NULL where the driver lacks the function.
struct driver {
#define X(member, name, parameters) CUresult(*member) parameters;
    DRIVER_TABLE(X)
#undef X
};

extern struct driver driver;

// Fills `driver`. False if there is no driver.
bool driver_load(void);
