// The yardstick for the checksum kernel: how fast CUB reads the same bytes.
#include <cub/device/device_reduce.cuh>

// `scratch` holds a megabyte. Returns a cudaError_t.
extern "C" int cub_sum(const float *data, size_t count, char *scratch, cudaStream_t stream)
{
    size_t size = 1 << 19;
    return cub::DeviceReduce::Sum(scratch, size, data, reinterpret_cast<float *>(scratch + size),
                                  count, stream);
}
