#include "interpose/kernels/kernel.h"
#include "format/schema/facts.h"
#include "format/schema/layout.h"
#include "interpose/base/first_time.h"
#include "interpose/base/inlining.h"
#include "interpose/gpu/driver.h"
#include "interpose/record/recorder.h"

enum { PARAMETERS_MAX = 256 };

_Atomic uint64_t kernel_unloads;

static struct handle_map kernels;

struct description {
    const char *symbol;
    bool is_refused;
    uint32_t count;
    struct parameter parameters[PARAMETERS_MAX];
};

// False if the handle is not of the sort that these functions take.
static bool ask(struct description *description, CUfunction handle,
                CUresult (*name)(const char **, CUfunction),
                CUresult (*parameter)(CUfunction, size_t, size_t *, size_t *))
{
    const char *symbol = NULL;
    if (!name || name(&symbol, handle) || !symbol)
        return false;
    description->symbol = symbol;
    CUresult result = CUDA_SUCCESS;
    for (size_t offset, size; parameter && description->count < PARAMETERS_MAX &&
                              !(result = parameter(handle, description->count, &offset, &size));)
        description->parameters[description->count++] =
            (struct parameter){(uint32_t)offset, (uint32_t)size};
    description->is_refused = result == CUDA_ERROR_NOT_SUPPORTED;
    return description->count || result != CUDA_ERROR_INVALID_HANDLE;
}

static void note_old_driver(void)
{
    if (FIRST_TIME())
        recorder_fact(FACT_UNSEEN_KERNEL_ARGUMENTS,
                      "A driver before CUDA 12.4 does not tell a kernel's arguments, so a race "
                      "with a kernel shows only if it spoils a checksum.");
}

static struct kernel *kernel_new(const struct description *description, uint64_t identity)
{
    size_t size = description->count * sizeof(struct parameter);
    struct kernel *kernel = cache_lines_allocate(sizeof(*kernel) + size);
    if (!kernel)
        return NULL;
    kernel->identity = identity;
    name_plainly(kernel->name, description->symbol);
    signature_learn(&kernel->signature, description->symbol,
                    memcpy(kernel + 1, description->parameters, size), description->count);
    return kernel;
}

SELDOM static struct kernel *describe(const void *handle, struct kernel *known)
{
    uint64_t unloads = kernel_unloads;
    struct description description = {.symbol = "a kernel"};
    if (!ask(&description, (CUfunction)handle, driver.function_name, driver.function_parameter))
        ask(&description, (CUfunction)handle, driver.kernel_name, driver.kernel_parameter);
    if (!driver.function_parameter || description.is_refused)
        note_old_driver();
    uint64_t identity =
        XXH3_64bits_withSeed(description.parameters, description.count * sizeof(struct parameter),
                             XXH3_64bits(description.symbol, strlen(description.symbol)));
    if (known && known->identity == identity) {
        known->unloads = unloads;
        return known;
    }
    struct kernel *kernel = kernel_new(&description, identity);
    if (!kernel)
        return NULL;
    kernel->unloads = unloads;
    if (known)
        handle_remove(&kernels, handle);
    struct kernel *added = handle_add(&kernels, handle, kernel);
    if (added != kernel)
        free(kernel);
    return added;
}

struct kernel *kernel_of(const void *handle)
{
    struct kernel *kernel = handle_find(&kernels, handle);
    return kernel && kernel->unloads == kernel_unloads ? kernel : describe(handle, kernel);
}
