// Findings about ranks whose calls differ: in arguments, or by calls left out, added or swapped.
#pragma once

#include "tools/analysis/finding.h"
#include "tools/analysis/history.h"

// Adds at most one finding, and returns it. Call sites alone prove a missing or extra call only if
// the run `hung`, or ended with the members' calls unequal in number.
struct finding *sequence_judge(struct verdict *verdict, const struct history *history, bool hung);

// The slot of a message lane that is alone in differing from the communicator's other lanes, or -1.
int sequence_odd_side(const struct run *run, const struct lane *lane);
