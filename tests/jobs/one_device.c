// Preloaded into a program that wants a GPU for each of its threads: shows it eight, all of which
// are the first. The program must link cudart dynamically.
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#define QUOTE(name) #name
#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, QUOTE(name)))

cudaError_t cudaGetDeviceCount(int *count)
{
    *count = 8;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device)
{
    (void)device;
    return NEXT(cudaSetDevice)(0);
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    (void)device;
    return NEXT(cudaGetDeviceProperties)(prop, 0);
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device)
{
    (void)device;
    return NEXT(cudaDeviceGetAttribute)(value, attr, 0);
}

// The whole device includes another rank's collective, which may be waiting for this thread.
cudaError_t cudaDeviceSynchronize(void)
{
    return NEXT(cudaStreamSynchronize)(cudaStreamLegacy);
}
