// Runs every check in one walk, then keeps the findings that are causes.
#include "tools/analysis/diagnose.h"

#include "format/model/thresholds.h"
#include "tools/analysis/calls/history.h"
#include "tools/analysis/calls/lanes.h"
#include "tools/analysis/calls/rounds.h"
#include "tools/analysis/calls/shapes.h"
#include "tools/analysis/calls/wrong_comm.h"
#include "tools/analysis/calls/wrong_peer.h"
#include "tools/analysis/checks/buffers.h"
#include "tools/analysis/checks/comm_init.h"
#include "tools/analysis/checks/coverage.h"
#include "tools/analysis/checks/failures.h"
#include "tools/analysis/checks/misuse.h"
#include "tools/analysis/checks/setup.h"
#include "tools/analysis/checks/timing.h"
#include "tools/analysis/checks/unread.h"
#include "tools/analysis/data/data.h"
#include "tools/analysis/hang/hang.h"
#include "tools/analysis/hang/links.h"
#include "tools/analysis/hang/queued_calls.h"
#include "tools/analysis/health/hardware.h"
#include "tools/analysis/health/stragglers.h"
#include "tools/analysis/kernels/kernel_races.h"
#include "tools/analysis/kernels/suspects.h"
#include "tools/analysis/notes/notes.h"
#include "tools/analysis/replicas/drift.h"
#include "tools/analysis/replicas/nan_names.h"
#include "tools/analysis/verdict/blame.h"

struct checks {
    struct diagnosis_state diagnosis;
    struct buffers *buffers;
    struct kernel_races *kernel_races; // or NULL
    struct misuse *misuse;
    struct deadlocks *deadlocks;
    struct data_checks *data;
    struct timing *timing;
    struct symptoms *symptoms;
    struct shapes *shapes;
    struct drifts *drifts;
    struct notes *notes;
    struct unread *unread; // or NULL
    uint64_t partial;
};

static void see_work(struct checks *checks, const struct call *call)
{
    struct diagnosis_state *diagnosis = &checks->diagnosis;
    coverage_see_call(&diagnosis->verdict->coverage, call);
    waits_see_call(diagnosis->waits, call);
    histories_see_call(diagnosis->histories, call);
    failures_see_call(diagnosis->failures, call);
    buffers_see_call(checks->buffers, call);
    kernel_races_see_call(checks->kernel_races, call);
    symptoms_see_call(checks->symptoms, call);
    notes_see_call(checks->notes, call);
    if (checks->unread)
        unread_see_call(checks->unread, call);
}

static void see_call(void *context, const struct call *call)
{
    struct checks *checks = context;
    // Most calls are event calls and copies, which neither wait nor fail.
    if (record_table[call->type].class != CLASS_CUDA || call->result)
        see_work(checks, call);
    misuse_see_call(checks->misuse, call);
}

static void see_match(void *context, const struct match *match)
{
    struct checks *checks = context;
    struct diagnosis_state *diagnosis = &checks->diagnosis;
    struct match_time time;
    diagnosis->order = match->order + 1;
    checks->partial += match->present < match->size && !call_is_unfinished(match->first);
    coverage_see_match(&diagnosis->verdict->coverage, match);
    waits_see_match(diagnosis->waits, match);
    queued_see_match(diagnosis->queued, match);
    deadlocks_see_match(checks->deadlocks, match);
    histories_see_match(diagnosis->histories, match);
    shapes_see_match(checks->shapes, match);
    drifts_see_match(checks->drifts, match);
    setup_see_match(diagnosis->setup, match);
    buffers_see_match(checks->buffers, match);
    data_checks_match(checks->data, match);
    notes_see_match(checks->notes, match);
    timing_see_match(checks->timing, match, &time);
    if (checks->unread)
        unread_see_match(checks->unread, match);
}

static void see_circle(void *context, const struct circle *circle)
{
    deadlocks_see(((struct checks *)context)->deadlocks, circle);
}

static void see_race(void *context, const struct race *race)
{
    buffers_see_race(((struct checks *)context)->buffers, race);
}

// Claims about what a rank did come first, so that the errors, ends and waits that follow from them
// are not taken for causes.
static void conclude(struct checks *checks, enum history_need *need)
{
    struct diagnosis_state *diagnosis = &checks->diagnosis;
    const GPtrArray *points = waits_finish(diagnosis->waits);
    bool hung = false;
    for (guint i = 0; i < points->len; i++)
        hung |= ((const struct wait_point *)points->pdata[i])->hung;
    coverage_finish(diagnosis->verdict, checks->partial);
    comm_init_judge(diagnosis);
    wrong_comm_judge(diagnosis, points);
    lanes_judge(diagnosis, hung);
    shapes_finish(checks->shapes);
    wrong_peer_judge(diagnosis, points);
    buffers_finish(checks->buffers);
    data_checks_finish(checks->data);
    kernel_races_finish(checks->kernel_races);
    hang_judge(diagnosis, checks->deadlocks, points);
    deadlocks_finish(checks->deadlocks);
    failures_finish(diagnosis->failures);
    links_tell_reports(diagnosis);
    hardware_judge(diagnosis, checks->symptoms, points);
    drifts_finish(checks->drifts);
    nan_names_add(diagnosis->verdict);
    blame_keep_causes(diagnosis->verdict, waits_clock(diagnosis->waits));
    setup_explain_corruption(diagnosis->setup, diagnosis->verdict);
    suspects_name_kernels(diagnosis->verdict);
    blame_assign(diagnosis->verdict);
    if (need)
        *need = checks->unread ? unread_judge(checks->unread, diagnosis, points) : NEEDS_NO_HISTORY;
    setup_finish(diagnosis->setup, diagnosis->verdict);
    notes_finish(checks->notes);
    stragglers_add_note(checks->timing, diagnosis->verdict);
    if (diagnosis->verdict->findings->len)
        rounds_count(diagnosis->run, diagnosis->verdict->findings->pdata[0]);
}

static void checks_open(struct checks *checks, const struct run *run,
                        const struct diagnose_options *options)
{
    struct diagnosis_state *diagnosis = &checks->diagnosis;
    uint64_t hang_timeout = options->hang_timeout ?: thresholds.hang;
    *checks = (struct checks){0};
    *diagnosis = (struct diagnosis_state){
        .run = run,
        .verdict = verdict_new(run),
        .hang_timeout = hang_timeout,
        .waits = waits_new(run, hang_timeout),
        .queued = queued_new(run),
        .histories = histories_new(run),
        .setup = setup_new(run),
        .of_lane = g_new0(struct finding *, run_lane_count(run)),
        .of_comm = g_new0(struct finding *, run->comm_count),
        .waits_for = g_new0(struct finding *, run->rank_count),
        .of_rank = g_new0(struct finding *, run->rank_count),
    };
    diagnosis->failures = failures_new(diagnosis);
    checks->buffers = buffers_new(diagnosis);
    checks->kernel_races = kernel_races_new(diagnosis);
    checks->misuse = misuse_new(diagnosis);
    checks->deadlocks = deadlocks_new(diagnosis);
    checks->data = data_checks_new(diagnosis->verdict);
    checks->symptoms = symptoms_new(diagnosis);
    checks->timing = timing_new(run);
    checks->notes = notes_new(diagnosis);
    checks->shapes = shapes_new(diagnosis);
    checks->drifts = drifts_new(diagnosis->verdict);
    checks->unread = options->need && run->partial ? unread_new(run) : NULL;
}

// Leaves the verdict.
static void checks_close(struct checks *checks)
{
    struct diagnosis_state *diagnosis = &checks->diagnosis;
    notes_free(checks->notes);
    shapes_free(checks->shapes);
    drifts_free(checks->drifts);
    unread_free(checks->unread);
    symptoms_free(checks->symptoms);
    timing_free(checks->timing);
    data_checks_free(checks->data);
    deadlocks_free(checks->deadlocks);
    misuse_free(checks->misuse);
    kernel_races_free(checks->kernel_races);
    buffers_free(checks->buffers);
    failures_free(diagnosis->failures);
    setup_free(diagnosis->setup);
    histories_free(diagnosis->histories);
    queued_free(diagnosis->queued);
    waits_free(diagnosis->waits);
    g_free(diagnosis->of_lane);
    g_free(diagnosis->of_comm);
    g_free(diagnosis->of_rank);
    g_free(diagnosis->waits_for);
}

int diagnose_run(const struct run *run, const struct diagnose_options *options,
                 struct verdict **verdict, const char **why)
{
    static const struct diagnose_options defaults;
    options = options ?: &defaults;
    struct checks checks;
    checks_open(&checks, run, options);
    struct visitor visitor = {&checks, NULL, see_call, see_match, see_circle, see_race};
    struct visitor pair[] = {visitor, options->also ? *options->also : (struct visitor){0}};
    if (options->also)
        visitor = visitor_of_both(pair);
    struct walk *walk = walk_open(run, &visitor);
    int status = walk_to_end(walk, run, options->progress, why);
    if (status == 0)
        conclude(&checks, options->need);
    checks_close(&checks);
    walk_close(walk);
    *verdict = checks.diagnosis.verdict;
    if (status < 0)
        verdict_free(g_steal_pointer(verdict));
    return status;
}
