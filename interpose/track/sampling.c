#include "interpose/track/sampling.h"
#include "format/contracts/settings.h"
#include "format/schema/facts.h"
#include "format/tape/journal/journal.h"
#include "interpose/base/first_time.h"
#include "interpose/track/comm.h"
#include "interpose/track/launches.h"

// Measured on an H100. A launch takes 3.7 us on the host, and 3 to 4 us on the GPU beside it.
enum { LAUNCH_NANOSECONDS = 4000, SPAN_NANOSECONDS = 250 };
// What Python takes to find a tensor's address and to name it: 2 us on a fast core.
enum { NAMING_NANOSECONDS = 4000 };
// About 25 GB/s, as over PCIe 4.
#define NANOSECONDS_A_HOST_BYTE 0.04F

struct budget job_budget;

void sampling_add_gpu(void)
{
    budget_allow(&job_budget, BUDGET_START_ALLOWANCE);
}

uint64_t sampling_cost(const struct operation *operation, bool shares_launches)
{
    uint64_t bytes =
        checksum_span_bytes(operation->input.span) + checksum_span_bytes(operation->output.span);
    uint64_t launches = 2 * (uint64_t)(shares_launches ? SPAN_NANOSECONDS : LAUNCH_NANOSECONDS);
    float each = operation->in_host_memory ? NANOSECONDS_A_HOST_BYTE
                                           : operation->comm->gpu->nanoseconds_a_byte;
    return launches + (uint64_t)((float)bytes * each);
}

void sampling_note_thinned(uint64_t operation)
{
    if (FIRST_TIME())
        recorder_number_fact(FACT_THINNED, operation);
}

// The sends and receives of an all-to-all have one sequence number, and so are chosen together.
static bool is_chosen_with_last(const struct operation *operation, const struct group *group)
{
    const struct operation *last =
        group && group->count ? &group->operations[group->count - 1] : NULL;
    return last && last->comm == operation->comm && last->sequence == operation->sequence;
}

bool sampling_chooses_call(const struct operation *operation, uint64_t stack,
                           const struct group *group, uint64_t now)
{
    const struct settings *chosen = settings();
    if (!chosen->sample_period)
        return false;
    // A capture always gets the same nodes, or its graph could not be updated from a later one.
    if (operation->capture)
        return true;
    if (!chosen->budgeted || !operation->stream || !operation->comm->gpu->checksummer)
        return operation->sequence % chosen->sample_period == 0;
    struct expense expense = {
        .spender = SPENDER_CALLS,
        .owner = operation->comm->id,
        // Not the peer, which differs between a send and its receive, nor the communicator's
        // lineage, which differs between runs. One-sided calls have no sequence, and no partner.
        .number = operation->counter ? operation->sequence : operation->number,
        .cost = sampling_cost(operation, is_chosen_with_last(operation, group)),
        .site = stack * RECORD_LIMIT + operation->type,
        .size = MAX(checksum_span_bytes(operation->input.span),
                    checksum_span_bytes(operation->output.span)),
    };
    bool admitted = budget_admits(&job_budget, &expense, now);
    if (!admitted)
        sampling_note_thinned(operation->number);
    return admitted;
}

bool sampling_chooses_buffers(uint64_t step, uint64_t number, uint64_t site, uint64_t cost)
{
    if (!settings()->budgeted)
        return settings()->sample_period && step % settings()->sample_period == 0;
    // Their account is that of a communicator 0, which does not exist.
    struct expense expense = {SPENDER_CALLS, 0, number, cost, .site = site};
    return budget_admits(&job_budget, &expense, journal_clock());
}

uint64_t sampling_buffer_cost(const struct gpu *gpu, uint64_t bytes)
{
    return LAUNCH_NANOSECONDS + NAMING_NANOSECONDS +
           (uint64_t)((float)bytes * gpu->nanoseconds_a_byte);
}

void sampling_watch_job(uint64_t now)
{
    static uint64_t epoch_before;
    if (!settings()->budgeted && settings()->kernels != KERNELS_AUTO)
        return;
    struct job_sight sight = {
        .now = now * 1000,
        .issued = operations_so_far(),
        .reached = progress_newest(PHASE_REACHED),
        .finished = progress_newest(PHASE_FINISHED),
        .launched = epoch_before && launch_epoch != epoch_before,
    };
    budget_watch_job(&job_budget, sight);
    epoch_before = launches_watch();
}
