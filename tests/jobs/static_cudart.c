// The calls of routes.c, made through a static CUDA runtime. Needs a real driver.
#include <cuda_runtime_api.h>
#include <nccl.h>

enum { COUNT = 256 };

int main(void)
{
    cudaStream_t stream, other;
    cudaEvent_t event;
    void *buffer;
    int failed = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) ||
                 cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking) ||
                 cudaEventCreateWithFlags(&event, cudaEventDisableTiming) ||
                 cudaMalloc(&buffer, COUNT);
    ncclUniqueId id;
    ncclComm_t comm;
    return failed || ncclGetUniqueId(&id) || ncclCommInitRank(&comm, 1, id, 0) ||
           ncclAllReduce(buffer, buffer, COUNT, ncclInt8, ncclSum, comm, stream) ||
           cudaEventRecord(event, stream) || cudaStreamWaitEvent(other, event, 0) ||
           cudaStreamSynchronize(other) || ncclCommDestroy(comm);
}
