// The fault injector, preloaded behind the shim. docs/testing-simulator.md gives its rules.
#pragma once

#include "tests/sim/elements.h"

#include <cuda.h>

enum { RULES_MAX = 16 };

// Those from FLIP on damage an output.
// clang-format off
#define ACTIONS(X) \
    X(DELAY) X(BLOCK) X(KILL) X(FAIL) X(ASYNC) X(LAG) X(STALL) X(HANG) X(LOSE) \
    X(FLIP) X(WRONG) X(NAN) X(NOISE)
// clang-format on

enum action {
#define X(name) ACTION_##name,
    ACTIONS(X)
#undef X
};

struct range {
    uint64_t first;
    uint64_t last;
};

struct rule {
    enum action action;
    // False if its `if` or `unless` rules it out.
    bool enabled;
    const char *function;
    struct range call, rank, bytes, version;
    double probability;
    bool seeded;
    uint64_t seed, offset, bit, count, milliseconds, code;
};

// Reads INJECT, once. A bad rule ends the process.
const struct rule *rules_get(size_t *count);

_Noreturn void give_up(const char *what, const char *detail);

static inline uint64_t mix(uint64_t a, uint64_t b)
{
    uint64_t value = a * 0x9e3779b97f4a7c15 + b + 1;
    value = (value ^ value >> 32) * 0xd6e8feb86659fd93;
    value = (value ^ value >> 32) * 0xd6e8feb86659fd93;
    return value ^ value >> 32;
}

// The function of this name that comes after the injector's, past any hook on dlsym; or NULL.
void *next_function(const char *library, const char *name);

// What a rule does in a stream.
struct effect {
    const struct rule *rule;
    CUdevice device;
    CUstream stream;
    char *output;
    size_t bytes;
    enum element type;
    // Equal on all ranks.
    uint64_t random;
};

// Allocates pinned memory, once. That may wait for running kernels, so it precedes the first.
void gpu_prepare(CUdevice device);
void gpu_enqueue(const struct effect *effect);
// Memory that a GPU reads as zeros.
const void *gpu_zeros(size_t bytes);
// Ends every stall and hang of this process.
void gpu_release(void);
