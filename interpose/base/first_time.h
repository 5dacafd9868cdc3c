// For what is said or done once in a process, whichever threads get there.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

// True the first time that this place in the code is reached.
#define FIRST_TIME()                                                                               \
    ({                                                                                             \
        static _Atomic bool reached;                                                               \
        !atomic_load_explicit(&reached, memory_order_relaxed) && !atomic_exchange(&reached, true); \
    })
