// What an analysis returns. Text is plain, not escaped, and holds no source lines: stacks are left
// for the renderer to resolve. A verdict points into its survey, which must outlive it.
#pragma once

#include "format/model/survey/call.h"
#include "tools/base/rank_set.h"

// X(NAME, name, its effect unless the check knows better or ranks wait because of it)
#define FINDING_TABLE(X)                                  \
    X(ARGUMENT_MISMATCH, "argument_mismatch", WRONG_DATA) \
    X(MISSING_CALL, "missing_call", WRONG_DATA)           \
    X(EXTRA_CALL, "extra_call", WRONG_DATA)               \
    X(ORDER_MISMATCH, "order_mismatch", WRONG_DATA)       \
    X(RANK_ABSENT, "rank_absent", STOPPED)                \
    X(DEADLOCK, "deadlock", STOPPED)                      \
    X(LATENT_DEADLOCK, "latent_deadlock", RISK)           \
    X(STALLED, "stalled", STOPPED)                        \
    X(INIT_INCOMPLETE, "init_incomplete", STOPPED)        \
    X(SETUP_MISMATCH, "setup_mismatch", STOPPED)          \
    X(CALL_FAILED, "call_failed", STOPPED)                \
    X(MISUSE, "misuse", WRONG_DATA)                       \
    X(BAD_BUFFER, "bad_buffer", WRONG_DATA)               \
    X(BUFFER_RACE, "buffer_race", WRONG_DATA)             \
    X(CORRUPTION, "corruption", WRONG_DATA)               \
    X(NONFINITE, "nonfinite", WRONG_DATA)                 \
    X(REPLICA_DRIFT, "replica_drift", WRONG_DATA)         \
    X(NONDETERMINISM, "nondeterminism", RISK)             \
    X(HARDWARE_FAULT, "hardware_fault", STOPPED)          \
    X(CALL_DIFFERS, "call_differs", WRONG_DATA)           \
    X(INPUT_DIFFERS, "input_differs", WRONG_DATA)

enum finding_kind {
#define X(NAME, name, effect) FINDING_##NAME,
    FINDING_TABLE(X)
#undef X
};

// What a claim rests on.
enum basis {
    BASIS_OBSERVED, // the tapes hold it
    BASIS_MAJORITY, // ranks differ, and most of them, or their own earlier calls, tell how
    BASIS_INFERRED, // it is the best reading of tapes that lack something
    BASIS_TIMING,   // ranks have waited for long, and the wait might still have ended
};

enum certainty { CERTAINTY_PROVEN, CERTAINTY_SUSPECT };

// What a finding means for the job.
enum effect {
    EFFECT_STOPPED,    // it cannot go on, or ended through this
    EFFECT_WRONG_DATA, // results are wrong or depend on a race
    EFFECT_RISK,       // no harm so far
};

// One line under the summary: ranks that did the same thing at the same place.
struct finding_call {
    GArray *ranks;             // of int32_t job-wide numbers, ascending
    char *text;                // such as "1,024 × float32"; never NULL
    const struct stack *stack; // or NULL
    // The rest is of the first of the ranks; `process` is NULL on a line that shows no call.
    const struct process *process;
    const struct thread_sample *thread; // that was seen at `stack`, or NULL
    enum record_type type;
    const char *function; // as it is shown
    enum call_state state;
    bool held_back;          // its stream did not get to it in time, and its rank never went on
    const struct comm *comm; // or NULL
    uint64_t sequence, step; // or UNKNOWN_NUMBER
    uint32_t seq_num;        // or 0
    uint64_t operation;      // or 0
    uint64_t original;       // or 0
};

// Where a call is in its rank's loop, for a job that marks no steps.
struct finding_round {
    uint64_t number; // from 1; 0 if unknown
    bool is_over;    // the call came after that round's work
    const struct finding_call *line;
    const struct rank *rank;
    const struct stack *start; // of the call that begins each round, or NULL
};

// A connection that stopped.
struct finding_link {
    struct finding_link_end {
        GArray *ranks; // a rank set; all of a process's, where the evidence is the process's
        const char *host, *address; // each NULL if unknown
        uint16_t port;              // with `address`
    } sender, receiver;
    uint64_t stalled_for; // at least, in microseconds
};

// A GPU or a port that failed. Each text is NULL if it is unknown or does not apply.
struct faulty_part {
    const char *host, *pci, *uuid, *port;
};

// A check makes a claim, with its evidence in words. Only blame.c makes a finding of it.
struct finding {
    enum finding_kind kind;
    enum effect effect;
    enum basis basis;
    bool has_rival; // something else could explain the same evidence
    // Rank sets: those that the evidence points at, and those that wait because of it.
    GArray *against, *waiting;
    GPtrArray *replaced; // of struct rank: those it names whose number a replacement has now
    GArray *parts;       // of struct faulty_part: the hardware that the evidence points at
    struct finding *explained_by; // a claim of which this one is only the symptom, or NULL
    // Set by blame.c. finding_rank() gives the culprits' hosts and GPUs.
    GArray *culprits;
    enum certainty certainty;
    bool names_process; // its summary does, as the rank's number is in doubt
    char *summary;      // one line, with no capital and no full stop
    GPtrArray *calls;   // of struct finding_call, the culprits' first; a circle's in its order
    GArray *links;      // of struct finding_link
    GPtrArray *details; // of char *, a sentence each
    // What to do about it, or NULL. A renderer may add a replay command if `replayable`.
    char *next;
    bool replayable;
    // Where it happened: the `order` of the match, which sorts findings, and the match itself.
    uint64_t order;
    const struct comm *comm; // or NULL
    uint64_t sequence;       // or UNKNOWN_NUMBER
    uint64_t step;           // of one that is about no call; else UNKNOWN_NUMBER
    struct finding_round round;
};

// What a limit is about, which decides the verdicts that it is printed under.
enum limit_topic {
    LIMIT_CALLS,      // calls or ranks that were not seen, which can hide any fault
    LIMIT_DATA,       // values that were not checked, which cannot explain a hang
    LIMIT_FINE_PRINT, // adds detail to something that the verdict says anyway
};

// One thing that could not be checked.
struct limit {
    enum limit_topic topic;
    char *sentence;
};

struct comm_coverage {
    uint64_t operations, checksummed; // as below
    // The matches that finished and moved data, and those of them with a digest on every rank.
    uint64_t matches, checked;
};

struct coverage {
    uint64_t operations;  // calls of class OPERATION that ran or tried to, over all ranks
    uint64_t checksummed; // those among them with a digest
    uint64_t unfinished;
    uint64_t unmatched;      // those that have no place among the calls of other ranks
    uint64_t unknown;        // those whose end the trace does not show
    uint64_t replica_checks; // how often the same buffers were compared between ranks, at most
    size_t ranks, ranks_observed;
    GArray *missing_ranks;       // of int32_t
    bool running;                // some process is still alive
    GArray *limits;              // of struct limit
    struct comm_coverage *comms; // by index
};

struct verdict {
    const struct run *run;
    GPtrArray *findings;   // of struct finding, the first cause first
    GPtrArray *notes;      // of char *, a sentence each
    GHashTable *note_ends; // a note to the stack whose source line ends its sentence
    struct coverage coverage;
};

const char *finding_kind_name(enum finding_kind kind);
const char *certainty_name(enum certainty certainty);
const char *effect_name(enum effect effect);

struct verdict *verdict_new(const struct run *run);
void verdict_free(struct verdict *verdict);

// NULL if there is none.
static inline const struct finding *verdict_first(const struct verdict *verdict)
{
    return verdict->findings->len ? verdict->findings->pdata[0] : NULL;
}

// Adds a claim that the verdict owns. `where` may be NULL, which sorts it last.
struct finding *claim_add(struct verdict *verdict, enum finding_kind kind, enum basis basis,
                          const struct match *where, const char *format, ...) G_GNUC_PRINTF(5, 6);
// Accepts a NULL rank, and one that is already there.
void claim_against(struct finding *claim, const struct rank *rank);
void claim_against_all(struct finding *claim, const GArray *ranks);
// The rank that a finding means by a number, which may be one that was replaced since.
const struct rank *finding_rank(const struct run *run, const struct finding *finding,
                                int32_t number);
// Says in a sentence what else could explain the evidence.
void claim_rival(struct finding *claim, const char *format, ...) G_GNUC_PRINTF(2, 3);

void verdict_note(struct verdict *verdict, const char *format, ...) G_GNUC_PRINTF(2, 3);
// Has the renderer end the last note with the source line of `stack`, unless that is NULL.
void verdict_end_note_with(struct verdict *verdict, const struct stack *stack);
void verdict_limit(struct verdict *verdict, enum limit_topic topic, const char *format, ...)
    G_GNUC_PRINTF(3, 4);

// Accepts a NULL rank, and one that is already there.
void finding_add_waiting(struct finding *finding, const struct rank *rank);

// Adds the call's rank to the line with the same text, function and call site, or starts a line.
void finding_add_call(struct finding *finding, const struct call *call, const char *text);
// The same for a rank with no call to show.
void finding_add_rank(struct finding *finding, const struct rank *rank, const char *text,
                      const struct stack *stack);
// The same for a rank one of whose threads was seen somewhere. Accepts a NULL thread.
void finding_add_thread(struct finding *finding, const struct rank *rank, const char *text,
                        const struct thread_sample *thread);
void finding_detail(struct finding *finding, const char *format, ...) G_GNUC_PRINTF(2, 3);
void finding_next(struct finding *finding, const char *format, ...) G_GNUC_PRINTF(2, 3);
