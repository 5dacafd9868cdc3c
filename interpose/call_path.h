// Most of a recorded call's cost is fetching its code, which the driver has pushed out of the
// caches. So that code is laid out in few straight pieces, and what is seldom needed is kept apart.
#pragma once

// With all that it calls inlined.
#define CALL_PATH __attribute__((flatten, hot, noinline))
// Exceptions to that: a function that most calls do not need, and one that is long anyway.
#define SELDOM __attribute__((cold, noinline))
#define APART __attribute__((noinline))
