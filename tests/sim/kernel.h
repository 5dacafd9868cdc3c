// Kernels of the simulated driver. It ignores the image given to cuModuleLoadData and finds a
// kernel by its name among the files of tests/sim/kernels/.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SIM_PARAMETERS_MAX = 16 };

struct sim_launch {
    unsigned grid[3];
    unsigned block[3];
    // Copies taken at the launch or capture, each aligned to 16 bytes.
    void *parameters[SIM_PARAMETERS_MAX];
};

struct sim_kernel {
    const char *name;
    // Does the work of the whole grid. Kernels on different streams run at the same time.
    void (*run)(const struct sim_launch *);
    size_t parameter_sizes[SIM_PARAMETERS_MAX];
};

// SIM_KERNEL(scale, run_scale, sizeof(float *), sizeof(float));
#define SIM_KERNEL(name, function, ...)                                           \
    __attribute__((constructor)) static void register_##name(void)                \
    {                                                                             \
        static const struct sim_kernel kernel = {#name, function, {__VA_ARGS__}}; \
        sim_register_kernel(&kernel);                                             \
    }                                                                             \
    _Static_assert(true, "")

#define SIM_PARAMETER(launch, index, type) (*(type *)(launch)->parameters[index])

void sim_register_kernel(const struct sim_kernel *kernel);

// Device pointers are host addresses, but a kernel must ask before it uses a range. If its GPU may
// not use every byte, the context gets a sticky error and the kernel must return.
bool sim_touch(const void *address, size_t bytes);

// Returns false, early, once the context has a sticky error; the kernel must then return.
bool sim_sleep(uint64_t nanoseconds);

// The GPU's %globaltimer, in nanoseconds.
uint64_t sim_gpu_time(void);
