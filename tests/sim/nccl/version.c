// Built once for each library.
#include "tests/sim/nccl/comm.h"

const int built_version = BUILT_VERSION;
