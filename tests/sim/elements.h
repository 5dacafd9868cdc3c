// NCCL's element types on the host. Written apart from the product's own, which it checks.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

// In the order of ncclDataType_t.
enum element {
    INT8,
    UINT8,
    INT32,
    UINT32,
    INT64,
    UINT64,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    BFLOAT16,
    FLOAT8_E4M3,
    FLOAT8_E5M2,
    ELEMENT_TYPES
};

static inline size_t element_size(enum element type)
{
    static const uint8_t sizes[ELEMENT_TYPES] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
    return sizes[type];
}

static inline bool element_is_float(enum element type)
{
    return type >= FLOAT16;
}

// The bits of one element, at any alignment.
static inline uint64_t element_bits(enum element type, const void *at)
{
    uint64_t bits = 0;
    memcpy(&bits, at, element_size(type));
    return bits;
}

static inline void element_set_bits(enum element type, void *at, uint64_t bits)
{
    memcpy(at, &bits, element_size(type));
}

// A float narrower than 32 bits. Codes are without the sign.
struct narrow_float {
    int exponent_bits;
    int fraction_bits;
    uint32_t largest;
    // What a larger value becomes: infinity in 16 bits, while 8 bits saturate.
    uint32_t overflow;
};

static inline struct narrow_float narrow_float_of(enum element type)
{
    switch (type) {
    case FLOAT16:
        return (struct narrow_float){5, 10, 0x7bff, 0x7c00};
    case BFLOAT16:
        return (struct narrow_float){8, 7, 0x7f7f, 0x7f80};
    case FLOAT8_E4M3:
        return (struct narrow_float){4, 3, 0x7e, 0x7e};
    default:
        return (struct narrow_float){5, 2, 0x7b, 0x7b};
    }
}

union float_bits {
    float value;
    uint32_t bits;
};

static inline float narrow_float_decode(struct narrow_float format, uint32_t code)
{
    uint32_t sign = 1U << (format.exponent_bits + format.fraction_bits);
    uint32_t magnitude = code & (sign - 1);
    int bias = (1 << (format.exponent_bits - 1)) - 1;
    union float_bits wide = {.bits = (magnitude << (23 - format.fraction_bits)) +
                                     ((uint32_t)(127 - bias) << 23)};
    if (magnitude > format.largest)
        wide.value = magnitude % (1U << format.fraction_bits) ? NAN : INFINITY;
    else if (magnitude < 1U << format.fraction_bits)
        wide.value = ldexpf((float)magnitude, 1 - bias - format.fraction_bits);
    return code & sign ? -wide.value : wide.value;
}

// Rounds to nearest, ties to even.
static inline uint32_t narrow_float_encode(struct narrow_float format, float value)
{
    uint32_t sign = 1U << (format.exponent_bits + format.fraction_bits);
    if (isnan(value))
        return sign - 1;
    int bias = (1 << (format.exponent_bits - 1)) - 1;
    int dropped = 23 - format.fraction_bits;
    union float_bits wide = {fabsf(value)};
    uint32_t code;
    if (wide.bits < (uint32_t)(128 - bias) << 23) {
        code = (uint32_t)lrintf(ldexpf(wide.value, bias - 1 + format.fraction_bits));
    } else {
        uint32_t bits = wide.bits - ((uint32_t)(127 - bias) << 23);
        code = (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
    }
    return (code > format.largest ? format.overflow : code) | (signbit(value) ? sign : 0);
}

static inline double float_get(enum element type, const void *at)
{
    if (type == FLOAT64) {
        double value;
        memcpy(&value, at, sizeof value);
        return value;
    }
    union float_bits wide = {.bits = (uint32_t)element_bits(type, at)};
    return type == FLOAT32 ? wide.value : narrow_float_decode(narrow_float_of(type), wide.bits);
}

static inline void float_set(enum element type, void *at, double value)
{
    union float_bits wide = {(float)value};
    if (type == FLOAT64)
        memcpy(at, &value, sizeof value);
    else if (type == FLOAT32)
        element_set_bits(type, at, wide.bits);
    else
        element_set_bits(type, at, narrow_float_encode(narrow_float_of(type), wide.value));
}
