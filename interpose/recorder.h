// Where the hooks put their records. Nothing here waits for a disk or for another thread.
#pragma once

#include "format/record.h"

// Starts recording if it has not started yet. False if this process is not being recorded.
bool recorder_start(void);

// True from a successful start until a fault, a fork or the end of exit.
bool recorder_active(void);

// From any thread. False if the record was dropped, which the trace then shows as a gap.
bool recorder_emit(const struct record *record);

void recorder_fact(const char *name, const char *text);

// The value for a TIME field.
uint64_t recorder_now(void);

// One line on stderr, beginning "nccltape: ". Leaves errno alone.
void recorder_warn(const char *format, ...) __attribute__((format(printf, 1, 2)));
