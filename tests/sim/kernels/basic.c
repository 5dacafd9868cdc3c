// The simulator's versions of the kernels in basic.h.
#include "tests/sim/kernel.h"

static void run_spin(const struct sim_launch *launch)
{
    sim_sleep(SIM_PARAMETER(launch, 0, uint64_t));
}

static void run_wait(const struct sim_launch *launch)
{
    const uint32_t *flag = SIM_PARAMETER(launch, 0, const uint32_t *);
    if (!sim_touch(flag, sizeof *flag))
        return;
    while (__atomic_load_n(flag, __ATOMIC_ACQUIRE) < SIM_PARAMETER(launch, 1, uint32_t))
        if (!sim_sleep(1000000))
            return;
}

static void run_fill(const struct sim_launch *launch)
{
    uint32_t *words = SIM_PARAMETER(launch, 0, uint32_t *);
    uint64_t count = SIM_PARAMETER(launch, 1, uint64_t);
    uint32_t value = SIM_PARAMETER(launch, 2, uint32_t);
    if (!sim_touch(words, count * sizeof *words))
        return;
    for (uint64_t i = 0; i < count; i++)
        words[i] = value;
}

static void run_fault(const struct sim_launch *launch)
{
    (void)launch;
    sim_touch(NULL, 1);
}

SIM_KERNEL(basic_spin, run_spin, sizeof(uint64_t));
SIM_KERNEL(basic_wait, run_wait, sizeof(uint32_t *), sizeof(uint32_t));
SIM_KERNEL(basic_fill, run_fill, sizeof(uint32_t *), sizeof(uint64_t), sizeof(uint32_t));
SIM_KERNEL(basic_fault, run_fault, 0);
