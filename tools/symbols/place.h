// A place in the code that a call came through, and whether that code is the user's.
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum { BUILD_ID_MAX = 64 };

// Any text may be NULL, and is untrusted.
struct place {
    const char *module; // the native file that holds `address`
    uint64_t address;
    const char *file;
    uint64_t line; // 0 if unknown
    const char *function;
};

// Whose code a place is in. The lower, the better it tells a user where a call came from.
enum place_owner {
    OWNER_USER_PYTHON,
    OWNER_INSTALLED_PYTHON, // such as vLLM, when it is the application
    OWNER_USER_NATIVE,
    OWNER_USER_NATIVE_NO_LINE,
    OWNER_FRAMEWORK_PYTHON,
    OWNER_FRAMEWORK_NATIVE,
};

enum place_owner place_owner(const struct place *place);

// The part of a path that says which package it is in and nothing about its user:
// "site-packages/torch/optim/adam.py", or else the last name alone. Points into `path`.
const char *path_public_part(const char *path);

// "train.py:88 in step", or "libmodel.so+0x1f2e in step". Not escaped.
void place_append(GString *out, const struct place *place, bool whole_path);
