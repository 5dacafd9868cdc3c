// Made-up elements of any type.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum values {
    VALUES_ORDINARY,  // finite, of either sign, over a few octaves around 1
    VALUES_EXTREME,   // finite, in runs of zeros, denormals, the largest and the ordinary
    VALUES_NONFINITE, // ordinary, with a rare NaN or infinity
    VALUES_ANY_BITS,
    VALUES_LIMIT,
};

uint64_t values_random(uint64_t *state);
void values_fill(void *bytes, size_t size, int datatype, enum values kind, uint64_t seed);
