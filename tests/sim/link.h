// What the simulated driver offers the simulated NCCL beyond cuda.h, in place of real kernels.
#pragma once

#include "tests/sim/kernel.h"

#include <cuda.h>
#include <stdlib.h>

// Work that names one `sim_serial` runs in the order of its launch, whatever its streams or graphs.
struct sim_serial {
    struct task *last;
};

struct sim_work {
    void (*run)(void *data);
    // Called once no stream or graph holds the work, also after a failed launch. Calls no CUDA.
    void (*release)(void *data);
    void *data;
    struct sim_serial *serial;
};

// Launches or captures `work` as a kernel of the current context.
CUresult sim_launch_work(CUstream stream, struct sim_work work);

// Waits for all launched work of `serial`.
void sim_drain(struct sim_serial *serial);

// As sim_touch(), but an overrun goes unnoticed while it stays in the allocation's last GPU page.
bool sim_touch_pages(const void *address, size_t bytes);

// Whether the running kernel's context has a sticky error.
bool sim_faulted(void);

static inline long sim_setting(const char *name, long otherwise)
{
    const char *text = getenv(name);
    return text && *text ? strtol(text, NULL, 0) : otherwise;
}
