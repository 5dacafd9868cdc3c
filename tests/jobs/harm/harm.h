// Jobs that do what is hard on a preloaded library. Each prints a result that must be the same
// without the shim.
#pragma once

#include "tests/jobs/job.h"

// Every AllReduce of these jobs has this count, so that a test can tell them from the set-up's.
enum { WORK_COUNT = 100 };

struct call work_begin(struct job *job);
// In-place integer sums, each of which depends on the last.
void work(struct job *job, struct call call, int64_t steps);
void work_end(struct job *job, struct call call);
