// Entry points by name, and those that only forward to another. This file must not include
// cuda.h, which renames many of them.
#include "tests/sim/cuda/entries.h"

#include <stddef.h>
#include <stdint.h>
#include <string.h>

__thread bool per_thread_default;

// No entry point takes a floating-point argument or more than eleven others, and the Linux ABIs let
// a callee ignore the surplus. So one type serves to forward them all.
#define PARAMETERS                                                                             \
    uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t f, uintptr_t g, \
        uintptr_t h, uintptr_t i, uintptr_t j, uintptr_t k
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j, k

typedef int entry_point(PARAMETERS);

#define DECLARE(name, since, symbol) entry_point symbol;

#define DEFINE_TWIN(name, since, symbol, suffix) \
    entry_point symbol, symbol##_##suffix;       \
    int symbol##_##suffix(PARAMETERS)            \
    {                                            \
        per_thread_default = true;               \
        int result = symbol(ARGUMENTS);          \
        per_thread_default = false;              \
        return result;                           \
    }

#define DEFINE_ALIAS(symbol, target) \
    entry_point symbol;              \
    int symbol(PARAMETERS)           \
    {                                \
        return target(ARGUMENTS);    \
    }

ENTRIES(DECLARE, DEFINE_TWIN, DEFINE_ALIAS)

#define SINGLE_ROW(name, since, symbol) {#name, since, symbol, symbol},
#define TWINNED_ROW(name, since, symbol, suffix) {#name, since, symbol, symbol##_##suffix},
#define ALIAS_ROW(symbol, target) {#symbol, 0, symbol, symbol},

static const struct entry {
    const char *name;
    int since;
    entry_point *legacy;
    entry_point *per_thread;
} entries[] = {ENTRIES(SINGLE_ROW, TWINNED_ROW, ALIAS_ROW)};

void *entry_find(const char *name, int version, bool per_thread)
{
    const struct entry *best = NULL;
    for (size_t i = 0; i < sizeof entries / sizeof *entries; i++)
        if (!strcmp(entries[i].name, name) && entries[i].since <= version &&
            (!best || entries[i].since > best->since))
            best = &entries[i];
    if (!best)
        return NULL;
    return (void *)(per_thread ? best->per_thread : best->legacy);
}
