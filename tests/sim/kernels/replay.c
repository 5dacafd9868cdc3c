// The simulator's versions of the replayer's kernels.
#include "replay/run/kernels.h"
#include "tests/sim/kernel.h"

static bool touch(const struct pattern *pattern, uint64_t address, uint32_t segments)
{
    return !address || sim_touch((void *)address, segments * pattern->count * pattern->width);
}

static void run_fill(const struct sim_launch *launch)
{
    const struct pattern *pattern = &SIM_PARAMETER(launch, 0, struct pattern);
    if (touch(pattern, pattern->input, pattern->input_segments) &&
        touch(pattern, pattern->output, pattern->output_segments))
        pattern_fill(pattern, 0, 1);
}

static void publish(const struct check *check, const struct tally *tally)
{
    uint32_t place = __atomic_fetch_add((uint32_t *)check->reports_used, 1, __ATOMIC_RELAXED);
    if (place >= REPORTS_MAX)
        return;
    struct report *report = (struct report *)check->reports + place;
    report->operation = check->operation;
    report->launch = check->launch ? *(const uint32_t *)check->launch : 0;
    report->tally = *tally;
    __atomic_store_n(&report->ready, 1, __ATOMIC_RELEASE);
}

static void run_check(const struct sim_launch *launch)
{
    const struct check *check = &SIM_PARAMETER(launch, 0, struct check);
    const struct pattern *pattern = &check->pattern;
    if (!touch(pattern, pattern->output, pattern->output_segments) ||
        !sim_touch((void *)check->tally, sizeof(struct tally)) ||
        !sim_touch((void *)check->reports, REPORTS_MAX * sizeof(struct report)))
        return;
    struct tally tally = {0};
    for (uint32_t segment = 0; segment < pattern->output_segments; segment++) {
        for (uint64_t i = 0; i < pattern->count; i++) {
            if (pattern_is_right(pattern, segment, i))
                continue;
            tally.wrong++;
            if (tally.listed < TALLY_OFFSETS)
                tally.offsets[tally.listed++] = segment * pattern->count + i;
        }
    }
    tally.first_inverted = ~tally.offsets[0];
    if (tally.wrong)
        publish(check, &tally);
}

static void run_pace(const struct sim_launch *launch)
{
    uint64_t *last = SIM_PARAMETER(launch, 0, uint64_t *);
    uint64_t gap = SIM_PARAMETER(launch, 1, uint64_t);
    if (!sim_touch(last, sizeof *last))
        return;
    uint64_t passed = sim_gpu_time() - *last;
    if (*last && passed < gap && !sim_sleep(gap - passed))
        return;
    *last = sim_gpu_time();
}

SIM_KERNEL(replay_fill, run_fill, sizeof(struct pattern));
SIM_KERNEL(replay_check, run_check, sizeof(struct check));
SIM_KERNEL(replay_pace, run_pace, sizeof(uint64_t *), sizeof(uint64_t));
