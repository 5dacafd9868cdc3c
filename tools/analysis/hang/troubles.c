#include "tools/analysis/hang/troubles.h"

#include "format/model/survey/lifetime.h"
#include "tools/analysis/hang/first_trouble.h"

// Each trouble is compared with so many of the earliest, and with the earliest of its host and of
// its team, which keeps the work linear in the ranks.
enum { LEADERS_MAX = 32 };

// A launcher stops the other ranks within this fraction of the time that it took to notice.
enum { STOP_FASTER = 8 };

enum { SIGNALS = 64 };

// Of processes that work together. What another team does says nothing about them.
struct team {
    // When one was last alive, before any signal to stop the job; and the same among those whose
    // tapes are known to be up to date.
    struct moment last_alive, last_in_sight;
    bool any_error;
};

struct inquest {
    const struct diagnosis_state *diagnosis;
    const struct job_clock *clock;
    struct trouble *troubles;
    struct team *teams; // by job_clock_team()
    size_t count;
};

static const struct process *process_of(const struct trouble *trouble)
{
    return trouble->latest.process;
}

static struct team *team_of(const struct inquest *inquest, const struct trouble *trouble)
{
    return &inquest->teams[job_clock_team(inquest->clock, process_of(trouble))];
}

void trouble_add_ranks(GArray *ranks, const struct trouble *trouble)
{
    for (size_t i = 0; i < process_of(trouble)->rank_count; i++)
        rank_set_add(ranks, process_of(trouble)->ranks[i]);
}

static const char *host_of(const struct trouble *trouble)
{
    return process_of(trouble)->host ?: "";
}

static bool came_before(const struct inquest *inquest, const struct trouble *first,
                        const struct trouble *second)
{
    return job_clock_proves_order(inquest->clock, first->latest, second->earliest);
}

bool troubles_are_related(const struct diagnosis_state *diagnosis, const struct trouble *first,
                          const struct trouble *second)
{
    const struct job_clock *clock = waits_clock(diagnosis->waits);
    bool launcher_may_have_acted =
        second->kind == TROUBLE_STOPPED || second->kind == TROUBLE_UNWITNESSED;
    return job_clock_team(clock, process_of(first)) == job_clock_team(clock, process_of(second)) ||
           (launcher_may_have_acted && !strcmp(host_of(first), host_of(second)));
}

// Each process by itself

static void note_stuck(const struct cause *cause, struct circumstances *circumstances)
{
    for (guint i = 0; i < cause->behind->len; i++) {
        const struct wait_point *point = cause->behind->pdata[i];
        for (uint32_t j = 0; j < point->count; j++)
            if (participant_waits(&point->participants[j]))
                circumstances[point->participants[j].call->process->index].stuck = true;
    }
}

// Fills in, by number, when each signal first reached a launcher from outside.
static void find_job_signals(const struct inquest *inquest, struct moment *firsts)
{
    for (size_t i = 0; i < inquest->count; i++) {
        const struct process *process = inquest->diagnosis->run->processes[i];
        const struct process_end *end = waits_end(inquest->diagnosis->waits, process);
        struct moment *first = &firsts[end->job_signal % SIGNALS],
                      own = {process, end->job_signal_time};
        if (end->job_signal && (!first->process || job_clock_elapsed(inquest->clock, own, *first)))
            *first = own;
    }
}

// Whoever cancels a job that a kill has left hanging did not send that kill.
static uint64_t job_signals_in_time(const struct inquest *inquest, const struct moment *firsts,
                                    const struct process *process)
{
    const struct process_end *end = waits_end(inquest->diagnosis->waits, process);
    struct moment stop_ends = {process, end->latest + thresholds.stop_spread};
    uint64_t signals = 0;
    for (int signal = 1; signal < SIGNALS; signal++)
        if (firsts[signal].process &&
            !job_clock_proves_order(inquest->clock, stop_ends, firsts[signal]))
            signals |= 1ULL << signal;
    return signals;
}

static bool waits_for_suspended(const struct waits *waits, const struct cause *cause)
{
    return cause->absentees->len &&
           waits_whereabouts(waits, g_array_index(cause->absentees, struct absentee, 0).rank)
               ->suspended;
}

static void find_first_troubles(struct inquest *inquest, const GPtrArray *causes)
{
    const struct run *run = inquest->diagnosis->run;
    g_autofree struct circumstances *circumstances = g_new0(struct circumstances, inquest->count);
    for (guint i = 0; i < causes->len; i++) {
        const struct cause *cause = causes->pdata[i];
        if (cause->hung && (cause->kind == CAUSE_EXPLAINED || cause->sure ||
                            waits_for_suspended(inquest->diagnosis->waits, cause)))
            note_stuck(cause, circumstances);
        for (guint j = 0; j < cause->absentees->len; j++) {
            const struct absentee *absentee = &g_array_index(cause->absentees, struct absentee, j);
            const struct process *process = absentee->rank->process;
            if (!process)
                continue;
            circumstances[process->index].dropped_out |= absentee_dropped_out(absentee);
            struct trouble *trouble = &inquest->troubles[process->index];
            trouble->missed = trouble->missed ?: absentee;
            trouble->hangs_others |= cause->hung;
        }
    }
    struct moment job_signals[SIGNALS] = {0};
    find_job_signals(inquest, job_signals);
    for (size_t i = 0; i < inquest->count; i++) {
        circumstances[i].job_signals = job_signals_in_time(inquest, job_signals, run->processes[i]);
        struct trouble *trouble = &inquest->troubles[i];
        first_trouble_find(inquest->diagnosis, run->processes[i], circumstances[i], trouble);
        trouble->stands = trouble->kind;
        team_of(inquest, trouble)->any_error |= trouble_is_error(trouble);
    }
}

// Ends that may be no failure

static void keep_later(const struct inquest *inquest, struct moment *last, struct moment moment)
{
    if (!last->process || job_clock_elapsed(inquest->clock, *last, moment))
        *last = moment;
}

static void find_last_signs_of_life(struct inquest *inquest)
{
    for (const struct trouble *trouble = inquest->troubles;
         trouble < inquest->troubles + inquest->count; trouble++) {
        const struct process_end *end = trouble_end(inquest->diagnosis, trouble);
        struct team *team = team_of(inquest, trouble);
        struct moment alive = {process_of(trouble), end->job_signal
                                                        ? MIN(end->job_signal_time, end->last_alive)
                                                        : end->last_alive};
        keep_later(inquest, &team->last_alive, alive);
        alive.time = end->kind == END_UNSEEN ? 0 : alive.time;
        keep_later(inquest, &team->last_in_sight, alive);
    }
}

// Whether the job went on without the process for longer than stopping a job takes.
static bool was_outlived(const struct inquest *inquest, const struct trouble *trouble)
{
    const struct absentee *missed = trouble->missed;
    struct moment stop_ends = {process_of(trouble), trouble->latest.time + thresholds.stop_spread};
    return job_clock_proves_order(inquest->clock, stop_ends,
                                  team_of(inquest, trouble)->last_alive) ||
           (missed && waits_fell_silent(inquest->diagnosis->waits, missed->point, missed->rank));
}

static bool is_unexplained_disappearance(const struct inquest *inquest,
                                         const struct trouble *trouble)
{
    return (trouble->kind == TROUBLE_SILENT || trouble->kind == TROUBLE_UNWITNESSED) &&
           end_could_be_a_stop(trouble_end(inquest->diagnosis, trouble));
}

// The others may have waited for it outside NCCL, most likely if somebody had to stop them.
static bool was_long_silent(const struct inquest *inquest, const struct trouble *trouble)
{
    struct moment last = team_of(inquest, trouble)->last_in_sight;
    bool stopped = waits_end(inquest->diagnosis->waits, last.process)->job_signal;
    return job_clock_elapsed(inquest->clock, trouble->latest, last) >=
           (stopped ? thresholds.silence : thresholds.slow_work);
}

// A process may leave by _exit() when its work is done, and a tape may have been copied early. That
// is trouble only if the process was missed, or one of its host went wrong soon after.
static void drop_harmless_disappearances(struct inquest *inquest)
{
    g_autoptr(GHashTable) harmful = g_hash_table_new(g_str_hash, g_str_equal);
    for (int pass = 0; pass < 2; pass++) {
        for (struct trouble *trouble = inquest->troubles;
             trouble < inquest->troubles + inquest->count; trouble++) {
            bool silent = trouble->kind == TROUBLE_SILENT;
            if (!is_unexplained_disappearance(inquest, trouble)) {
                if (trouble->kind == TROUBLE_UNWITNESSED)
                    g_hash_table_insert(harmful, (char *)host_of(trouble), trouble);
                continue;
            }
            bool harmed = !silent ? trouble->missed || team_of(inquest, trouble)->any_error
                          : trouble->hangs_others ? was_outlived(inquest, trouble)
                                                  : was_long_silent(inquest, trouble);
            if (harmed) {
                g_hash_table_insert(harmful, (char *)host_of(trouble), trouble);
                continue;
            }
            const struct trouble *other = g_hash_table_lookup(harmful, host_of(trouble));
            bool went_with_it =
                other &&
                job_clock_elapsed(inquest->clock, trouble->latest, other->earliest) <
                    (silent ? thresholds.last_moment : thresholds.slow_work) &&
                (!silent || was_outlived(inquest, trouble));
            if (pass == 1 && !went_with_it)
                trouble->kind = TROUBLE_NONE, trouble->stands = false;
        }
    }
}

// A handler of a launcher's signal may exit with status 0, which only a witness tells from leaving
// early. A launcher may stop its own host alone, so the job's going on elsewhere does not.
static void presume_stops(struct inquest *inquest)
{
    struct trouble *last = inquest->troubles + inquest->count;
    g_autoptr(GHashTable) first_of_host = g_hash_table_new(g_str_hash, g_str_equal);
    for (const struct trouble *trouble = inquest->troubles; trouble < last; trouble++) {
        const struct trouble *first = g_hash_table_lookup(first_of_host, host_of(trouble));
        if (trouble->kind && (!first || came_before(inquest, trouble, first)))
            g_hash_table_insert(first_of_host, (char *)host_of(trouble), (void *)trouble);
    }
    for (struct trouble *trouble = inquest->troubles; trouble < last; trouble++) {
        const struct process_end *end = trouble_end(inquest->diagnosis, trouble);
        const struct trouble *first = g_hash_table_lookup(first_of_host, host_of(trouble));
        if (trouble->kind || !trouble->missed || end->kind != END_EXITED || end->witnessed ||
            !first)
            continue;
        const struct process_end *failure = trouble_end(inquest->diagnosis, first);
        struct moment failed = {process_of(first), failure->earliest};
        if ((end_is_bad(failure) || failure->kind == END_VANISHED) &&
            job_clock_proves_order(inquest->clock, failed, trouble->earliest))
            trouble->kind = TROUBLE_STOPPED, trouble->stands = true;
    }
}

// Which troubles brought on which

// A team has got over a trouble if it made calls on a new communicator, or long afterwards.
static void find_those_survived(struct inquest *inquest)
{
    const struct run *run = inquest->diagnosis->run;
    g_autofree struct moment *went_on = g_new0(struct moment, inquest->count);
    for (size_t i = 0; i < run->rank_count; i++) {
        const struct whereabouts *seen =
            waits_whereabouts(inquest->diagnosis->waits, run->ranks[i]);
        const struct call *last = seen->last_operation;
        uint64_t margin = whereabouts_recovered(seen) ? 0 : thresholds.slow_work;
        if (!last || last->entered == UNKNOWN_NUMBER || last->entered < margin)
            continue;
        struct moment moment = {last->process, last->entered - margin};
        keep_later(inquest, &went_on[job_clock_team(inquest->clock, last->process)], moment);
    }
    for (struct trouble *trouble = inquest->troubles; trouble < inquest->troubles + inquest->count;
         trouble++) {
        struct moment team = went_on[job_clock_team(inquest->clock, process_of(trouble))];
        // Ranks that do not need the process can work on until it holds them up too.
        const struct participant *waiter =
            trouble->missed ? trouble->missed->point->longest_waiter : NULL;
        bool still_missed =
            waiter &&
            !whereabouts_recovered(waits_whereabouts(inquest->diagnosis->waits, waiter->rank));
        trouble->survived = trouble->kind && team.process && !still_missed &&
                            job_clock_elapsed(inquest->clock, trouble->earliest, team);
    }
}

static bool was_started_by(const struct process *child, const struct process *parent)
{
    g_autoptr(GArray) ancestors = process_ancestors(child);
    for (guint i = 0; i < ancestors->len; i++)
        if (g_array_index(ancestors, uint64_t, i) == process_identity(parent))
            return process_identity(parent) != 0;
    return false;
}

// After a failure, what is left of the job may be killed by a user, a supervisor or a rank that
// started the others. Kills that come close together are of one cause.
static bool is_clearing_up(const struct inquest *inquest, const struct trouble *failure,
                           const struct trouble *kill)
{
    if (failure->kind < TROUBLE_OWN_ERROR ||
        !end_could_be_a_stop(trouble_end(inquest->diagnosis, kill)))
        return false;
    return failure->kind != TROUBLE_KILLED ||
           !end_could_be_a_stop(trouble_end(inquest->diagnosis, failure)) ||
           job_clock_elapsed(inquest->clock, failure->latest, kill->earliest) >
               thresholds.stop_spread ||
           was_started_by(process_of(failure), process_of(kill));
}

static bool explains_by_time(const struct inquest *inquest, const struct trouble *first,
                             const struct trouble *second)
{
    if (second->kind == TROUBLE_KILLED)
        return came_before(inquest, first, second) && is_clearing_up(inquest, first, second);
    // A tape that merely stops does not outweigh a failure that was recorded.
    return came_before(inquest, first, second) &&
           (first->kind != TROUBLE_SILENT || second->kind <= TROUBLE_UNWITNESSED);
}

static bool explains_by_kind(const struct inquest *inquest, const struct trouble *first,
                             const struct trouble *second)
{
    // Another rank's failure gives no CUDA error, unless it takes shared memory away at once.
    return first->kind > second->kind && !came_before(inquest, second, first) &&
           (second->kind != TROUBLE_OWN_ERROR || first->kind == TROUBLE_KILLED);
}

static int by_time(const void *a, const void *b, void *clock)
{
    int64_t x = job_clock_time(clock, (*(struct trouble *const *)a)->latest),
            y = job_clock_time(clock, (*(struct trouble *const *)b)->latest);
    return (x > y) - (x < y);
}

static int by_kind(const void *a, const void *b, void *clock)
{
    return (int)(*(struct trouble *const *)b)->kind - (int)(*(struct trouble *const *)a)->kind
               ?: by_time(a, b, clock);
}

static void excuse(struct inquest *inquest, bool survived, GCompareDataFunc order,
                   bool (*explains)(const struct inquest *, const struct trouble *,
                                    const struct trouble *))
{
    g_autoptr(GPtrArray) standing = g_ptr_array_new();
    for (size_t i = 0; i < inquest->count; i++)
        if (inquest->troubles[i].stands && inquest->troubles[i].survived == survived)
            g_ptr_array_add(standing, &inquest->troubles[i]);
    g_ptr_array_sort_with_data(standing, order, (void *)inquest->clock);
    g_autoptr(GHashTable) of_host = g_hash_table_new(g_str_hash, g_str_equal);
    g_autofree const struct trouble **of_team = g_new0(const struct trouble *, inquest->count);
    for (guint i = 0; i < standing->len; i++) {
        struct trouble *trouble = standing->pdata[i];
        size_t team = job_clock_team(inquest->clock, process_of(trouble));
        const struct trouble *leaders[LEADERS_MAX + 2] = {
            g_hash_table_lookup(of_host, host_of(trouble)) ?: trouble, of_team[team] ?: trouble};
        g_hash_table_insert(of_host, (char *)host_of(trouble), (void *)leaders[0]);
        of_team[team] = leaders[1];
        guint count = 2 + MIN(i, LEADERS_MAX);
        memcpy(leaders + 2, standing->pdata, (count - 2) * sizeof(void *));
        for (guint j = 0; trouble->stands && j < count; j++) {
            if (troubles_are_related(inquest->diagnosis, leaders[j], trouble) &&
                explains(inquest, leaders[j], trouble)) {
                trouble->stands = false;
                trouble->follows_silence = leaders[j]->kind == TROUBLE_SILENT;
            }
        }
    }
}

// A launcher ends the ranks of all hosts at once, and their clocks are lined up only roughly. So if
// some deaths are known to have followed a failure, one that came no sooner is of the same sweep.
static void excuse_those_swept_away(struct inquest *inquest)
{
    struct trouble *end = inquest->troubles + inquest->count;
    const struct trouble *last = NULL;
    g_autoptr(GHashTable) last_of_host = g_hash_table_new(g_str_hash, g_str_equal);
    for (const struct trouble *trouble = inquest->troubles; trouble < end; trouble++) {
        if (trouble->kind != TROUBLE_UNWITNESSED || trouble->stands)
            continue;
        const struct trouble *other = g_hash_table_lookup(last_of_host, host_of(trouble));
        if (!other || job_clock_elapsed(inquest->clock, other->earliest, trouble->earliest))
            g_hash_table_insert(last_of_host, (char *)host_of(trouble), (void *)trouble);
        if (!last || job_clock_elapsed(inquest->clock, last->earliest, trouble->earliest))
            last = trouble;
    }
    for (struct trouble *trouble = inquest->troubles; last && trouble < end; trouble++) {
        const struct trouble *neighbour = g_hash_table_lookup(last_of_host, host_of(trouble));
        if (trouble->kind == TROUBLE_UNWITNESSED && !trouble->survived && !last->survived &&
            is_unexplained_disappearance(inquest, trouble) &&
            troubles_are_related(inquest->diagnosis, last, trouble) &&
            !came_before(inquest, trouble, last) &&
            !(neighbour && came_before(inquest, trouble, neighbour)))
            trouble->stands = false;
    }
}

// A job that was stopped as a whole

bool troubles_stop_went_on(const struct diagnosis_state *diagnosis, const struct trouble *troubles,
                           const struct trouble *first)
{
    // A launcher that is known to stop the rest would do the same after a crash.
    bool may_be_launcher = process_launcher(process_of(first)) != NULL;
    for (size_t i = 0; i < diagnosis->run->process_count; i++) {
        const struct process_end *end = trouble_end(diagnosis, &troubles[i]);
        struct moment ended = {process_of(&troubles[i]), end->earliest};
        if (end_is_seen(end) && end_could_be_a_stop(end) && !end->stop_signal &&
            (end->witnessed || !may_be_launcher) &&
            job_clock_proves_order(waits_clock(diagnosis->waits), first->latest, ended))
            return true;
    }
    return false;
}

// With no witness, a crash still shows on its host's clock: its peers get errors, or a launcher
// ends them all at once a little later. Whoever stops a job takes its ranks evenly.
static bool stands_apart(const struct inquest *inquest, const struct trouble *first)
{
    int64_t next = INT64_MAX, last = INT64_MIN;
    size_t others = 0;
    for (const struct trouble *other = inquest->troubles;
         other < inquest->troubles + inquest->count; other++) {
        if (other == first || !other->kind ||
            !job_clock_is_exact(inquest->clock, process_of(first), process_of(other)))
            continue;
        int64_t after =
            (int64_t)job_clock_elapsed(inquest->clock, first->earliest, other->earliest);
        next = MIN(next, after);
        last = MAX(last, after);
        others++;
    }
    bool noticed = others > 1 && next / STOP_FASTER > last - next &&
                   (uint64_t)next > first->latest.time - first->earliest.time;
    bool broke_others = others && team_of(inquest, first)->any_error &&
                        !troubles_stop_went_on(inquest->diagnosis, inquest->troubles, first);
    return noticed || broke_others;
}

static bool was_killed_past_its_launcher(const struct process_end *end)
{
    return end->witnessed && end_could_be_a_stop(end) && !end->stop_signal;
}

// As when srun answers a kill by ending the other ranks together with their witnesses.
static bool vanished_after(const struct inquest *inquest, const struct trouble *other,
                           const GPtrArray *firsts)
{
    const struct process_end *end = trouble_end(inquest->diagnosis, other);
    struct moment vanished = {process_of(other), end->earliest};
    for (guint i = 0; end->kind == END_VANISHED && i < MIN(firsts->len, LEADERS_MAX); i++) {
        // One sweep takes a moment to reach all the processes of a host.
        struct moment swept = ((const struct trouble *)firsts->pdata[i])->latest;
        swept.time += thresholds.last_moment;
        if (job_clock_proves_order(inquest->clock, swept, vanished))
            return true;
    }
    return false;
}

// Whoever stops a job and leaves its launchers alive signals every rank.
static bool hit_only_some(const struct inquest *inquest, const GPtrArray *firsts)
{
    for (guint i = 0; i < firsts->len; i++)
        if (!trouble_end(inquest->diagnosis, firsts->pdata[i])->witnessed)
            return false;
    for (const struct trouble *other = inquest->troubles;
         other < inquest->troubles + inquest->count; other++)
        if (!other->kind
                ? vanished_after(inquest, other, firsts)
                : other->kind != TROUBLE_JOB_STOPPED && !trouble_is_crash(other) &&
                      !was_killed_past_its_launcher(trouble_end(inquest->diagnosis, other)))
            return true;
    return false;
}

static void recognise_a_stop(struct inquest *inquest)
{
    g_autoptr(GPtrArray) firsts = g_ptr_array_new();
    for (struct trouble *trouble = inquest->troubles; trouble < inquest->troubles + inquest->count;
         trouble++) {
        if (!trouble_is_crash(trouble) ||
            !end_could_be_a_stop(trouble_end(inquest->diagnosis, trouble)))
            continue;
        // A log tells a stop from a kill itself, by the launcher's lines.
        if (was_outlived(inquest, trouble) || !process_shows(process_of(trouble), SHOWS_WAITS))
            return;
        g_ptr_array_add(firsts, trouble);
    }
    if (firsts->len == 1 && (trouble_end(inquest->diagnosis, firsts->pdata[0])->witnessed ||
                             stands_apart(inquest, firsts->pdata[0])))
        return;
    if (hit_only_some(inquest, firsts))
        return;
    for (guint i = 0; i < firsts->len; i++)
        ((struct trouble *)firsts->pdata[i])->kind = TROUBLE_JOB_STOPPED;
}

struct trouble *troubles_find(const struct diagnosis_state *diagnosis, const GPtrArray *causes)
{
    size_t count = diagnosis->run->process_count;
    g_autofree struct team *teams = g_new0(struct team, count);
    struct inquest inquest = {diagnosis, waits_clock(diagnosis->waits),
                              g_new0(struct trouble, count), teams, count};
    find_first_troubles(&inquest, causes);
    find_last_signs_of_life(&inquest);
    drop_harmless_disappearances(&inquest);
    presume_stops(&inquest);
    find_those_survived(&inquest);
    for (int survived = 0; survived < 2; survived++)
        excuse(&inquest, survived, by_time, explains_by_time);
    excuse_those_swept_away(&inquest);
    for (int survived = 0; survived < 2; survived++)
        excuse(&inquest, survived, by_kind, explains_by_kind);
    recognise_a_stop(&inquest);
    return inquest.troubles;
}

bool trouble_came_early(const struct diagnosis_state *diagnosis, const struct trouble *troubles,
                        const struct wait_point *point, const struct rank *rank)
{
    const struct trouble *trouble = rank && rank->process ? &troubles[rank->process->index] : NULL;
    // A launcher stops ranks only after something else has ended, which no clock need show.
    if (trouble && trouble->kind == TROUBLE_STOPPED && !process_shows(rank->process, SHOWS_WAITS))
        return false;
    return trouble && trouble->kind && trouble->kind != TROUBLE_GAVE_UP &&
           trouble->kind != TROUBLE_ENDED_WAITING &&
           (!point->hung || !point->longest ||
            waits_lasted_until(diagnosis->waits, point, trouble->earliest) <
                MIN(diagnosis->hang_timeout, point->longest / 2));
}
