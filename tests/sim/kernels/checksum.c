// The simulator's version of the checksum kernel, by the definition in format/checksum.h.
#include "interpose/kernel/protocol.h"
#include "tests/sim/kernel.h"

#include <pthread.h>
#include <stdlib.h>

// What the real kernel keeps in its module's variables. Each module has a ring of its own.
struct module {
    struct module *next;
    const struct kernel_result *ring;
    uint64_t results;
    struct {
        uint64_t label;
        uint32_t runs;
    } cells[KERNEL_CELLS];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct module *modules;

static struct module *module_of(const struct kernel_result *ring)
{
    // A ring with no result in it is new, even where an earlier one had its address.
    bool is_new = ring[0].word[RESULT_NUMBER] == 0;
    for (struct module *module = modules; module && !is_new; module = module->next)
        if (module->ring == ring)
            return module;
    struct module *module = calloc(1, sizeof *module);
    if (!module)
        abort();
    module->ring = ring;
    module->next = modules;
    modules = module;
    return module;
}

static void publish(struct kernel_result *ring, uint32_t cell, struct kernel_result *result)
{
    pthread_mutex_lock(&lock);
    struct module *module = module_of(ring);
    if (module->cells[cell].label != result->word[RESULT_LABEL])
        module->cells[cell].runs = 0;
    module->cells[cell].label = result->word[RESULT_LABEL];
    result->word[RESULT_RUN] = module->cells[cell].runs++;
    struct kernel_result *slot = &ring[module->results % KERNEL_RING_SLOTS];
    result->word[RESULT_NUMBER] = ++module->results;
    result->word[RESULT_RUN] |= (uint64_t)kernel_result_check(result) << 32;
    for (int i = 0; i < RESULT_WORDS; i++)
        __atomic_store_n(&slot->word[i], result->word[i], __ATOMIC_RELEASE);
    pthread_mutex_unlock(&lock);
}

static void run(const struct kernel_header *header, const struct kernel_span *spans)
{
    if (!sim_touch(header->ring, KERNEL_RING_SLOTS * sizeof *header->ring))
        return;
    uint64_t start = sim_gpu_time();
    for (uint32_t i = 0; i < header->spans; i++) {
        struct checksum_span span = kernel_span_unpack(spans[i]);
        const void *data = (const void *)span.address;
        if (checksum_span_bytes(span) && !sim_touch(data, checksum_span_bytes(span)))
            return;
        struct digest sums;
        checksum_add_up(span, data, &sums);
        struct kernel_result result = {{
            [RESULT_HASH] = sums.hash,
            [RESULT_HASH2] = sums.hash2,
            [RESULT_NONFINITE] = sums.nonfinite,
            [RESULT_LABEL] = spans[i].label,
            [RESULT_TIME] = header->timed_at_start ? start : sim_gpu_time(),
        }};
        memcpy(&result.word[RESULT_SQUARES], &sums.norm, sizeof sums.norm);
        memcpy(&result.word[RESULT_SKETCH], &sums.sketch, sizeof sums.sketch);
        publish(header->ring, header->first_cell + i, &result);
    }
}

static void run_few(const struct sim_launch *launch)
{
    const struct kernel_few *few = launch->parameters[0];
    run(&few->header, few->span);
}

static void run_many(const struct sim_launch *launch)
{
    const struct kernel_many *many = launch->parameters[0];
    run(&many->header, many->span);
}

// Expands the name before SIM_KERNEL quotes it.
#define NAMED_KERNEL(name, ...) SIM_KERNEL(name, __VA_ARGS__)

NAMED_KERNEL(KERNEL_FEW, run_few, sizeof(struct kernel_few));
NAMED_KERNEL(KERNEL_MANY, run_many, sizeof(struct kernel_many));
