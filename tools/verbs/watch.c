#include "tools/options.h"
#include "tools/progress.h"
#include "tools/render/verdict.h"
#include "tools/verb.h"
#include "tools/watch/hook.h"
#include "tools/watch/metrics.h"

#include <sys/stat.h>

enum {
    LOOK_US = G_USEC_PER_SEC / 2,
    LOG_LINE_US = 10 * G_USEC_PER_SEC,
    // A shared file system may hide another host's writes for a minute.
    GONE_US = 90 * G_USEC_PER_SEC,
    LONG_GONE_SECONDS = 3600,
    // A larger trace is not read whole at each look.
    WHOLE_TRACE_BYTES = 8 << 20,
};

static struct {
    char *run, *patience, *wait, *command, *metrics;
    gboolean exit, forever, once;
} given;

static const GOptionEntry options[] = {
    OPTION_TEXT("patience", &given.patience, "TIME",
                "How long a plain stall may last before it is a finding (default 5m)"),
    OPTION_FLAG("exit", &given.exit, "Exit with status 1 at the first finding"),
    OPTION_TEXT("exec", &given.command, "COMMAND",
                "Run this shell command once for each finding, with NCCLTAPE_KIND, _CERTAINTY, "
                "_SUMMARY, _CULPRITS, _HOSTS and _TRACE set, and the verdict as JSON on its input"),
    OPTION_TEXT("prometheus", &given.metrics, "FILE", "Keep metrics in this text file"),
    OPTION_TEXT("wait", &given.wait, "TIME",
                "How long to wait for the job to start recording (default 0)"),
    OPTION_FLAG("forever", &given.forever, "Do not end with the job, but follow its restarts"),
    OPTION_FLAG("once", &given.once, "Look once and exit"),
    OPTION_RUN(&given.run),
    G_OPTION_ENTRY_NULL,
};

struct watch {
    const char *path;
    uint64_t patience;
    struct input *input;
    bool recent_only;
    struct pulse_meter *meter;
    // Of the run being followed.
    uint64_t run_started;
    GHashTable *reported;
    bool concluded;
    int64_t last_growth, last_log_line;
};

static uint64_t trace_size(const struct trace *trace)
{
    uint64_t size = 0;
    for (size_t i = 0; i < trace_tape_count(trace); i++)
        size += trace_tape_size(trace, i);
    return size;
}

// Returns NULL, or the problem for g_free().
static char *read_again(struct watch *watch)
{
    struct trace *first = NULL;
    if (!watch->input && trace_open(watch->path, &first) != 0)
        first = NULL;
    const struct trace *earlier = watch->input ? watch->input->trace : first;
    watch->recent_only |= earlier && trace_size(earlier) > WHOLE_TRACE_BYTES;
    struct input *input = NULL;
    char *problem = NULL;
    if (input_open_recent(watch->path, given.run, watch->recent_only ? earlier : NULL, &input,
                          &problem) == 0) {
        input_close(watch->input);
        watch->input = input;
    }
    trace_close(first);
    return problem;
}

static void follow_run(struct watch *watch)
{
    const struct run *run = watch->input->run;
    if (watch->last_growth && run->started == watch->run_started)
        return;
    watch->run_started = run->started;
    watch->last_growth = g_get_monotonic_time();
    watch->concluded = false;
    g_hash_table_remove_all(watch->reported);
    g_autofree char *description = run_describe(run);
    inform("watching run %zu of %zu in %s: %s", run->index + 1,
           survey_run_count(watch->input->survey), watch->path, description);
}

// Whether it may yet pass by itself, as when a rank is writing a checkpoint.
static bool is_plain_stall(const struct run *run, const struct finding *finding)
{
    for (guint i = 0; i < finding->culprits->len; i++) {
        const struct rank *rank = run_rank(run, g_array_index(finding->culprits, int32_t, i));
        if (rank && rank->process && (rank->process->exited || process_has_ended(rank->process)))
            return false;
    }
    return finding->kind == FINDING_STALLED || finding->kind == FINDING_RANK_ABSENT ||
           finding->kind == FINDING_INIT_INCOMPLETE || finding->kind == FINDING_SETUP_MISMATCH;
}

static bool has_kind(const struct verdict *verdict, enum finding_kind kind)
{
    for (guint i = 0; i < verdict->findings->len; i++)
        if (((struct finding *)verdict->findings->pdata[i])->kind == kind)
            return true;
    return false;
}

// Sorts the findings into alarms and the first stall that has not yet lasted long enough.
static int find_alarms(const struct watch *watch, const struct verdict *verdict, bool ended,
                       GPtrArray *alarms, const struct finding **stall)
{
    struct verdict *patient = NULL;
    for (guint i = 0; i < verdict->findings->len; i++) {
        struct finding *finding = verdict->findings->pdata[i];
        bool may_pass = !ended && is_plain_stall(verdict->run, finding);
        if (may_pass && !patient &&
            input_diagnose(watch->input, &(struct diagnose_options){.patience = watch->patience},
                           &patient) != 0)
            return STATUS_TROUBLE;
        if (!may_pass || has_kind(patient, finding->kind))
            g_ptr_array_add(alarms, finding);
        else if (!*stall)
            *stall = finding;
    }
    verdict_free(patient);
    return 0;
}

static bool has_ended(struct watch *watch, const struct pulse *pulse)
{
    const struct run *run = watch->input->run;
    if (pulse->grew)
        watch->last_growth = g_get_monotonic_time();
    bool quiet = g_get_monotonic_time() - watch->last_growth > GONE_US;
    for (size_t i = 0; i < run->process_count; i++) {
        const struct process *process = run->processes[i];
        struct stat status;
        bool stale = stat(trace_tape_path(run->trace, process->tape), &status) != 0 ||
                     status.st_mtime + LONG_GONE_SECONDS < time(NULL);
        if (process->status.end == TAPE_END_RUNNING ||
            !(process_has_ended(process) || quiet || stale))
            return false;
    }
    return true;
}

static void show_status(struct watch *watch, const struct pulse *pulse, const struct finding *stall)
{
    g_autoptr(GString) line = g_string_new(NULL);
    g_string_printf(line, "%s of %s live, %s, %s operations/s", words_count(pulse->ranks_live).text,
                    words_plural(watch->input->run->rank_count, "rank").text,
                    words_plural(pulse->operations, "operation").text,
                    words_count((uint64_t)MIN(pulse->rate + 0.5, 0x1p62)).text);
    if (stall && stall->culprits->len > 0)
        g_string_append_printf(line, "; waiting for %s", words_ranks(stall->culprits).text);
    else if (stall)
        g_string_append(line, "; stalled");
    else if (pulse->late->len > 0)
        g_string_append_printf(
            line, "; %s lags, by %s in all",
            words_rank(g_array_index(pulse->late, struct lateness, 0).rank).text,
            words_nanoseconds(g_array_index(pulse->late, struct lateness, 0).cost).text);
    if (pulse->silent->len > 0)
        g_string_append_printf(line, "; no heartbeat from %s", words_ranks(pulse->silent).text);
    if (progress_show_status(line->str) ||
        (watch->last_log_line && g_get_monotonic_time() - watch->last_log_line < LOG_LINE_US))
        return;
    watch->last_log_line = g_get_monotonic_time();
    inform("%s", line->str);
}

// A summary tells how long ranks have waited, and so it cannot stand for its finding.
static char *finding_identity(const struct finding *finding)
{
    return g_strdup_printf("%d %s", finding->kind, words_ranks(finding->culprits).text);
}

static void raise_alarms(struct watch *watch, const struct verdict *verdict, GPtrArray *alarms)
{
    g_autoptr(GPtrArray) fresh = g_ptr_array_new();
    for (guint i = 0; i < alarms->len; i++)
        if (g_hash_table_add(watch->reported, finding_identity(alarms->pdata[i])))
            g_ptr_array_add(fresh, alarms->pdata[i]);
    if (fresh->len == 0)
        return;
    struct verdict news = *verdict;
    news.findings = fresh;
    progress_erase();
    verdict_print(&news, &(struct verdict_style){.replay_path = watch->path, .run = given.run});
    fflush(stdout);
    for (guint i = 0; given.command && i < fresh->len; i++)
        hook_start(given.command, watch->input, &news, fresh->pdata[i]);
}

static void conclude(struct watch *watch, const struct verdict *verdict)
{
    watch->concluded = true;
    inform("the job has ended");
    if (g_hash_table_size(watch->reported) == 0)
        verdict_print(verdict, NULL);
    fflush(stdout);
}

static int look(struct watch *watch)
{
    follow_run(watch);
    const struct pulse *pulse = NULL;
    struct verdict *verdict = NULL;
    const struct finding *stall = NULL;
    g_autoptr(GPtrArray) alarms = g_ptr_array_new();
    int status = pulse_take(watch->meter, watch->input, &pulse, &verdict);
    bool ended = status == 0 && has_ended(watch, pulse);
    if (status == 0)
        status = find_alarms(watch, verdict, ended, alarms, &stall);
    if (status == 0) {
        raise_alarms(watch, verdict, alarms);
        if (!ended)
            show_status(watch, pulse, stall);
        else if (!watch->concluded)
            conclude(watch, verdict);
    }
    if (status == 0 && given.metrics)
        status = metrics_write(given.metrics, watch->input, pulse, alarms,
                               g_hash_table_size(watch->reported));
    verdict_free(verdict);
    return status;
}

static int follow(struct watch *watch, double wait_seconds)
{
    int64_t deadline = g_get_monotonic_time() + (int64_t)(wait_seconds * G_USEC_PER_SEC);
    for (;;) {
        int64_t began = g_get_monotonic_time();
        g_autofree char *problem = read_again(watch);
        if (problem && watch->input && !given.forever)
            return fail("%s", problem);
        if (problem && !watch->input && began >= deadline)
            return fail("%s%s", problem,
                        given.wait ? "" : "; --wait TIME waits for a job to start");
        if (!problem && look(watch) != 0)
            return STATUS_TROUBLE;
        hooks_collect(false);
        bool found = g_hash_table_size(watch->reported) > 0;
        if (!problem &&
            (given.once || (found && given.exit) || (watch->concluded && !given.forever)))
            return found ? STATUS_FINDING : STATUS_OK;
        // The job may share this host, so at least half of the time is spent asleep.
        g_usleep((gulong)MAX(LOOK_US, g_get_monotonic_time() - began));
    }
}

static int run(char **operands)
{
    struct watch watch = {.path = operands[0], .patience = 5 * 60 * G_USEC_PER_SEC};
    double wait_seconds = 0;
    if (option_patience(given.patience, &watch.patience) != 0 ||
        option_seconds("wait", given.wait, &wait_seconds) != 0)
        return STATUS_TROUBLE;
    watch.meter = pulse_meter_new();
    watch.reported = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    int status = follow(&watch, wait_seconds);
    progress_erase();
    hooks_collect(true);
    g_hash_table_unref(watch.reported);
    pulse_meter_free(watch.meter);
    input_close(watch.input);
    return status;
}

const struct verb verb_watch = {
    .name = "watch",
    .operands = "DIR",
    .summary = "Follow a running job, and raise the alarm",
    .description =
        "Follows a job from its trace folder alone, and shows its rate of operations and "
        "who lags. A fault that can be proved is printed within seconds; a plain stall only "
        "after --patience, so that a long checkpoint is no alarm. It ends when the job does.",
    .example = "nccltape watch trace --wait 10m --exit --prometheus job.prom\n"
               "nccltape watch trace --exec 'mail -s \"$NCCLTAPE_SUMMARY\" oncall'",
    .options = options,
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
