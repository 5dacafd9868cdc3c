// The state of a watched job, in Prometheus's text format.
#pragma once

#include "tools/watch/pulse.h"

// Replaces the file at once. `alarms` is of struct finding. Returns 0, or STATUS_TROUBLE after a
// message.
int metrics_write(const char *path, const struct input *input, const struct pulse *pulse,
                  const GPtrArray *alarms, size_t alarms_so_far);
