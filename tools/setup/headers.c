// Compiles if the CUDA and NCCL headers are new enough to build with.
#include <cuda.h>
#include <nccl.h>

_Static_assert(CUDA_VERSION >= 12000, "CUDA 12 or later");
_Static_assert(NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 3), "NCCL 2.28 or later");
