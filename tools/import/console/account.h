// What a job's output says about one of its processes: who it is, what went wrong, and its end.
#pragma once

#include "format/schema/records.h"
#include "tools/base/known_errors.h"
#include "tools/import/common/sink.h"

#include <stdbool.h>

// A line of the input. Lines are counted through all files, from 1; all zeros is nowhere.
struct spot {
    uint64_t file, line;
};

// Only lines of one file have an order.
static inline bool spot_precedes(struct spot first, struct spot second)
{
    return first.line && first.file == second.file && first.line < second.line;
}

struct account_error {
    char *text; // NULL if there is none
    enum error_sort sort;
    int32_t result; // NCCL's, or 0 if the output does not give it
    struct spot spot;
};

struct account_frame {
    char *path, *function;
    uint64_t line;
};

struct account_exception {
    char *type, *text; // NULL if there is none
    GArray *frames;    // of struct account_frame, outermost first; or NULL
    struct spot spot;
    bool is_error; // of CUDA or of communication, which `error` then has too
    bool is_late;  // it was printed after other ranks had timed out
};

struct account_end {
    struct spot spot;
    int status, signal; // how it ended, or 0
    int stop_signal;    // what its launcher sent it, or 0
    bool out_of_memory;
    bool of_any_command; // a shell reported it, and did not say of which command
};

// How far the process got in one group of ranks. Numbers count from 1, and are -1 if unknown.
struct account_work {
    char *group;      // its name; "" for the default group, NULL if the output does not say
    char *group_name; // to show, or NULL
    int32_t position; // its rank in the group, or -1
    int32_t size;     // of the group, or 0
    int64_t enqueued, completed;
    int64_t number;        // the operation that it waits in
    enum record_type type; // of that, or 0
    int64_t count;
    bool is_mixed;   // no group is named, and lines of different calls gave this number
    bool came_late;  // it had not made the call when another rank gave up on it
    bool comparable; // the number is one that all ranks of the group share
    bool is_private; // `group` is only this process's own number for it

    // Set by accounts_settle(): its part in the first operation that the group never finished.
    struct group *seat;
    enum { WORK_ABSENT, WORK_WAITING, WORK_FINISHED } role;
};

// The first operation that it is known not to have finished, or -1.
static inline int64_t first_unfinished(const struct account_work *work)
{
    return work->number > 0                   ? work->number
           : work->enqueued > work->completed ? work->completed + 1
                                              : -1;
}

struct account {
    struct spot first;
    uint32_t attempt; // which start of the job, from 0

    // Who it is. Numbers are -1, and the rest 0, if unknown.
    int32_t rank, local_rank, task, device;
    uint32_t pid;
    char *host;
    bool rank_is_guessed;
    bool numbered_by_comms; // its tape states no rank, as its communicators give one or several
    bool needs_rank;        // a verdict may have to speak of it
    bool is_copy;           // of lines that another account has too
    bool may_be_a_stranger; // the line that names it is not about this job alone
    void *owner;            // what NCCL's own lines say of it, or NULL

    struct account_error error;
    struct account_exception exception;
    bool may_have_caught; // nothing says that those two ended the process
    struct account_end end;
    // What is known only of the job as a whole.
    enum { JOB_UNTOLD, JOB_STOPPED, JOB_OUT_OF_MEMORY, JOB_FAILED } job_end;
    char *timeout; // the watchdog's words, or NULL
    struct spot timeout_spot;
    bool sent_dump_signal;  // as other ranks say
    GArray *timeout_frames; // of the call that timed out, as an exception has them; or NULL
    GArray *works;          // of struct account_work, or NULL
    GArray *xids;           // of struct account_xid, or NULL; such an account is a host's
    uint64_t earlier_xid;   // that one of those is said to follow from, or 0

    // While lines are read.
    GArray *open_frames;
    uint64_t open_until; // the line up to which its traceback, or "Last error:", may go on
    bool awaits_last_error, chains, ignores_traceback;
    uint32_t exceptions;
    bool merged;
    bool absorbed; // by another account of the same process
};

struct account_xid {
    char *pci;
    uint64_t number, count;
};

struct account *account_new(struct spot first);
void account_free(void *pointer);

// Keeps the first error, unless it said nothing of a cause. `result` may be 0.
void account_add_error(struct account *account, struct spot spot, const char *text, int32_t result);
void account_drop_error(struct account *account);
void account_drop_exception(struct account *account);
// Whether its error or exception is one that it may have caught and gone on from.
bool account_may_have_survived(const struct account *account);
// Drops both, as the process went on.
void account_forget_trouble(struct account *account);
GArray *account_frames_new(void);
// The entry for the group, made if need be. NULL past a limit.
struct account_work *account_work(struct account *account, const char *group);
// Takes over what `other`, which tells of the same process, adds.
void account_absorb(struct account *account, struct account *other);

bool account_has_trouble(const struct account *account);
// Whether it holds anything but who the process is.
bool account_tells(const struct account *account);
