// A non-blocking call may return before its work is on the stream. The marks that follow that work
// wait here for the job's own poll to report success.
#pragma once

#include "interpose/comm.h"
#include "interpose/operation.h"

void late_keep(struct comm *comm, const struct operation *operations, size_t count);

// `number` is the communicator's late_number from before the poll.
void late_finish(struct comm *comm, uint64_t number);

// The job has gone on without polling.
void late_abandon(struct comm *comm);
