// A set of address ranges, joined where they touch or lie close together.
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct span {
    uint64_t start, end;
    uint64_t offset; // free for the set's owner to use once nothing more is added
};

// Of struct span, ascending.
GArray *spans_new(void);

// Ranges that are no more than `reach` apart become one. start + size + reach must not overflow.
void spans_add(GArray *spans, uint64_t start, uint64_t size, uint64_t reach);

// The first span that shares a byte with the range, or NULL.
const struct span *spans_find(const GArray *spans, uint64_t start, uint64_t size);
