// The messages of PyTorch's ProcessGroupNCCL, from 1.13 on.
#include "format/model/survey/run.h"
#include "tools/import/console/state.h"

enum { WRAPPED_LINES_MAX = 6, WRAPPED_LENGTH_MAX = 2000, STACK_DEPTH_MAX = 64 };

// "[PG ID 2 PG GUID 7(mesh_dp) Rank 1]". Until 2.4 it is "[PG 2 Rank 1]", whose number is the
// process's own, so that only 0 means the same group on all ranks.
#define GROUP \
    "\\[PG (?:ID )?(\\w+?) (?:PG GUID ([^\\s(]{1,100}))? (?:\\(([^)]{0,100})\\))? Rank (\\d+)\\]"

struct group_label {
    char *key, *name; // as in struct account_work
    int64_t position;
    bool is_private;
};

static struct group_label read_group(struct line *line)
{
    if (!line_matches(line, GROUP))
        return (struct group_label){
            .position = line_matches(line, "\\[Rank (\\d+)\\]") ? line_number(line, 1) : -1};
    struct group_label label = {line_text(line, 2), line_text(line, 3), line_number(line, 4),
                                false};
    if (label.key ? g_str_equal(label.key, "0") : line_number(line, 1) == 0) {
        g_free(label.key);
        label.key = g_strdup("");
    } else if (!label.key) {
        label.key = line_text(line, 1);
        label.is_private = true;
    }
    return label;
}

// Before 2.2 nothing but the group's rank says who speaks. That is taken for the job's rank, unless
// the group is known to be another.
static struct account *speaker_of(struct line *line, const struct group_label *group)
{
    // The prefix may be a launcher's, for the local rank.
    if (group->key && !*group->key && group->position >= 0 && line_has(line, "what():"))
        return console_rank(line->console, group->position);
    struct account *speaker = line_speaker(line);
    if (speaker->rank >= 0 || group->position < 0 || (group->key && *group->key))
        return speaker;
    struct account *ranked = console_rank(line->console, group->position);
    ranked->rank_is_guessed |= !group->key && !account_tells(ranked);
    ranked->rank_is_guessed &= !group->key;
    ranked->pid = ranked->pid ?: speaker->pid;
    account_set_host(ranked, speaker->host);
    return ranked;
}

// An earlier line of that group, such as a dump signal's, says how far the rank had got by then.
static void name_group(struct account *account, guint index, const char *key)
{
    struct account_work *works = &g_array_index(account->works, struct account_work, 0);
    for (guint i = 0; i < account->works->len; i++) {
        if (g_strcmp0(works[i].group, key) != 0)
            continue;
        if (works[i].number < 0 || (works[i].number == works[index].number && !works[i].type)) {
            works[i].came_late = works[i].enqueued >= 0 && works[i].enqueued < works[index].number;
            works[i].number = works[index].number;
            works[i].type = works[index].type;
            works[i].count = works[index].count;
            works[i].comparable &= works[index].comparable;
        }
        g_array_remove_index(account->works, index);
        return;
    }
    works[index].group = g_strdup(key);
    works[index].is_mixed = false;
}

// The timeout's own line names no group. The next one does, and gives the same number.
static struct account_work *work_of(struct account *account, const struct group_label *group,
                                    int64_t number)
{
    for (guint i = 0; group->key && account->works && number >= 0 && i < account->works->len; i++) {
        const struct account_work *work = &g_array_index(account->works, struct account_work, i);
        if (!work->group && work->number == number) {
            name_group(account, i, group->key);
            break;
        }
    }
    struct account_work *work = account_work(account, group->key);
    if (work && (group->key || work->position < 0) && group->position < MODEL_RANKS_MAX)
        work->position = (int32_t)group->position;
    if (work) {
        work->is_private |= group->is_private;
        work->group_name = work->group_name ?: g_strdup(group->name);
    }
    return work;
}

static void note_timeout(struct account *account, const struct line *line, const char *words)
{
    if (!account->timeout)
        account->timeout_spot = line->spot;
    if (account->timeout && (g_str_has_prefix(account->timeout, "Work") || *words != 'W'))
        return;
    g_free(account->timeout);
    account->timeout = g_strdup(words);
}

static void set_function(struct account_work *work, const char *name, int64_t in, int64_t out)
{
    // Sizes may rightly differ in an all-to-all, and between a root and the rest.
    enum size { NONE, IN, OUT };
    static const struct {
        const char *part;
        enum record_type type;
        enum size size;
    } functions[] = {
        {"ALLREDUCE", RECORD_ALL_REDUCE, IN},  {"BARRIER", RECORD_ALL_REDUCE, NONE},
        {"ALLGATHER", RECORD_ALL_GATHER, IN},  {"REDUCE_SCATTER", RECORD_REDUCE_SCATTER, OUT},
        {"ALLTOALL", RECORD_ALL_TO_ALL, NONE}, {"BROADCAST", RECORD_BROADCAST, IN},
        {"REDUCE", RECORD_REDUCE, IN},         {"GATHER", RECORD_GATHER, NONE},
        {"SCATTER", RECORD_SCATTER, NONE},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(functions) && !work->type; i++) {
        if (!strstr(name, functions[i].part))
            continue;
        work->type = functions[i].type;
        work->count = functions[i].size == IN ? in : functions[i].size == OUT ? out : -1;
    }
    // Sends and receives, which a COALESCED may hold, are counted by each rank for itself.
    work->comparable &= work->type != 0;
}

// Each group has a watchdog thread, and their lines interleave. Of two calls with one number, which
// belongs to the group that is named next cannot be told.
static void describe_work(struct account_work *work, const char *name, int64_t in, int64_t out)
{
    struct account_work said = {.count = -1};
    set_function(&said, name, in, out);
    work->is_mixed |= !work->group && work->type && said.type &&
                      (said.type != work->type ||
                       (said.count != work->count && MIN(said.count, work->count) >= 0));
    if (work->is_mixed) {
        work->type = 0;
        work->count = -1;
    } else {
        set_function(work, name, in, out);
    }
}

static bool take_work(struct line *line, const struct group_label *group)
{
    if (!line_matches(line, "WorkNCCL\\((?:SeqNum=(\\d+), )?OpType=(\\w{1,40})(?=,)"
                            "(?:, NumelIn=(\\d+), NumelOut=(\\d+),)?(,? (?:TensorShape=.*?)?Timeout"
                            "\\(ms\\)=(\\d+)\\))?")) {
        if (line_has(line, "Watchdog caught"))
            note_timeout(speaker_of(line, group), line, UNNAMED_OPERATION);
        return false;
    }
    int64_t number = line_number(line, 1), in = line_number(line, 3), out = line_number(line, 4);
    int64_t limit = line_number(line, 6);
    g_autofree char *function = line_text(line, 2);
    g_autoptr(GString) words = g_string_new("WorkNCCL(");
    if (number >= 0)
        g_string_append_printf(words, "SeqNum=%" G_GINT64_FORMAT ", ", number);
    g_string_append_printf(words, "OpType=%s", function);
    if (in >= 0)
        g_string_append_printf(words, ", NumelIn=%" G_GINT64_FORMAT ", NumelOut=%" G_GINT64_FORMAT,
                               in, out);
    if (limit >= 0)
        g_string_append_printf(words, ", Timeout(ms)=%" G_GINT64_FORMAT, limit);
    g_string_append_c(words, ')');

    struct account *account = speaker_of(line, group);
    struct account_work *work = work_of(account, group, number);
    if (work && (work->number < 0 || work->number == number)) {
        // A wrapped line is read again as it grows.
        if (work->count < 0 && account->timeout && account->timeout_spot.line == line->spot.line) {
            g_clear_pointer(&account->timeout, g_free);
            work->type = 0;
        }
        work->number = number;
        describe_work(work, function, in, out);
    }
    if (!line_has(line, "async exception"))
        note_timeout(account, line, words->str);
    return limit >= 0;
}

// The counters start at -1, which some versions print as a huge number.
static bool take_status(struct line *line, const struct group_label *group)
{
    int64_t number = line_matches(line, "(?:at work sequence id|at work|at NCCL work): (\\d+)\\D")
                         ? line_number(line, 1)
                         : -1;
    if (!line_matches(line, "ast enqueued (?:NCCL )?work: (-?\\d+),(?: last started work: [^,]*,)?"
                            " last completed (?:NCCL )?work: (-?\\d+)(\\D|$)"))
        return false;
    int64_t enqueued = MAX(line_number(line, 1), 0), completed = line_number(line, 2);
    g_autofree char *after = line_text(line, 3);
    struct account *account = speaker_of(line, group);
    struct account_work *work = work_of(account, group, number);
    if (work &&
        (work->enqueued < 0 || (!after && !work->came_late) || enqueued == work->enqueued)) {
        work->enqueued = enqueued;
        work->completed = completed < 0 || completed > enqueued ? 0 : completed;
        work->number = work->number < 0 ? number : work->number;
    }
    // "An error or timeout" and "failure detected" are also said of an error, whose text follows.
    if (line_matches(line, "from this local rank|Timeout at NCCL work") || number >= 0)
        note_timeout(account, line, UNNAMED_OPERATION);
    return true;
}

// With TORCH_NCCL_DESYNC_DEBUG: "[2, 5] finished collective #40, but didn't join collective #41".
static void take_desync_report(struct line *line)
{
    g_autofree char *list = line_text(line, 1), *absent = line_text(line, 2);
    g_auto(GStrv) ranks = g_strsplit(list, ",", -1);
    int64_t number = line_number(line, 3);
    for (char **rank = ranks; *rank && number > 0; rank++) {
        struct account *account =
            console_rank(line->console, MAX(g_ascii_strtoll(*rank, NULL, 10), 0));
        struct account_work *work = account->works ? NULL : account_work(account, NULL);
        if (!work)
            continue;
        work->position = account->rank;
        work->enqueued = number - (absent != NULL);
        work->completed = number - 1;
    }
}

// The rank whose watchdog gave up first tells the others, by its number in the job.
static void take_sender(struct line *line)
{
    if (line_matches(line, "(?:collective timeout|dump signal) from rank (\\d+) (?:and|,)"))
        console_rank(line->console, line_number(line, 1))->sent_dump_signal = true;
}

// Returns whether the message is whole, or of no interest.
static bool take_message(struct line *line)
{
    struct group_label group = read_group(line);
    bool whole = true;
    if (line_has(line, "WorkNCCL(")) {
        whole = take_work(line, &group);
    } else if (line_matches(line, "ast enqueued|dump signal due|detected by watchdog")) {
        take_sender(line);
        whole = line_has(line, "periodically") || take_status(line, &group);
    } else if (line_matches(line, "\\[([\\d,\\s]+)\\] (?:joined but didn't finish|finished "
                                  "collective #\\d+, but didn't (join)) collective #(\\d+)")) {
        take_desync_report(line);
    } else if (line_matches(line, "watchdog got stuck|Heartbeat monitor timed out")) {
        note_timeout(speaker_of(line, &group), line,
                     "a call of CUDA or NCCL that blocked its watchdog");
    } else if (line_matches(
                   line,
                   "\\] Watchdog|Watchdog caught|Operation timed out after|"
                   "Aborting process due to timeout|Some NCCL operations have "
                   "failed or timed out|NCCL operation timed out|To avoid data inconsistency")) {
        if (group.position < 0 && line_matches(line, "\\[rank=(\\d+)\\]"))
            group.position = line_number(line, 1);
        note_timeout(speaker_of(line, &group), line, UNNAMED_OPERATION);
        whole = !line_has(line, "Watchdog");
    } else {
        whole = !line_matches(line, "ProcessGroupNCCL\\.cpp:\\d+\\](?: \\[[^\\]]*\\]?)?.{0,40}$");
    }
    g_free(group.key);
    g_free(group.name);
    return whole;
}

// With the Flight Recorder on, lines such as "#2 step from train.py:41" follow a heading. They name
// no rank, so one that is out of turn ends the stack.
static bool take_stack(struct line *line)
{
    struct console *console = line->console;
    if (line_has(line, "Stack trace of the failed collective:")) {
        struct account *account = line_speaker(line);
        console->stacked = account->rank >= 0 && !account->timeout_frames ? account : NULL;
        console->stacked_frames = 0;
        if (account->rank >= 0)
            note_timeout(account, line, UNNAMED_OPERATION);
    } else if (!console->stacked ||
               !line_matches(line, "#(\\d+)\\s(\\S{1,200})\\sfrom\\s(\\S{1,500}):(\\d+) $")) {
        return false;
    } else if (line_number(line, 1) != (int64_t)console->stacked_frames++ ||
               console->stacked_frames > STACK_DEPTH_MAX) {
        console->stacked = NULL;
    } else {
        struct account_frame frame = {line_text(line, 3), line_text(line, 2),
                                      (uint64_t)MAX(line_number(line, 4), 0)};
        GArray **frames = &console->stacked->timeout_frames;
        *frames = *frames ?: account_frames_new();
        g_array_prepend_val(*frames, frame);
    }
    line_follow(line, &watchdog_reader, 2);
    return true;
}

// The watchdog's own stack shows whether it ran out of time, or got an error when it asked CUDA.
static bool take_own_stack(struct line *line)
{
    if (!line_matches(line, "(?:raised from|frame #\\d+: \\S*WorkNCCL::) "
                            "(?:checkTimeout|finishedGPUExecution)"))
        return false;
    struct console *console = line->console;
    console->statements++;
    if (!console->stack_spot.line) {
        console->stack_spot = line->spot;
        console->stack_is_of_timeout = line_has(line, "checkTimeout");
    }
    g_string_truncate(console->wrapped, 0);
    return true;
}

static void take(struct line *line)
{
    if (take_stack(line) || take_own_stack(line))
        return;
    GString *wrapped = line->console->wrapped;
    struct line message = line_of(line->console, line->text, line->spot);
    message.follows_prefix = line->follows_prefix;
    bool continues = wrapped->len && wrapped->len < WRAPPED_LENGTH_MAX &&
                     line->spot.line <= line->console->wrapped_spot.line + WRAPPED_LINES_MAX &&
                     !line_matches(line, "\\[rank\\d|ProcessGroupNCCL\\.cpp");
    if (continues) {
        g_string_append(wrapped, line->text);
        message = line_of(line->console, wrapped->str, line->console->wrapped_spot);
    }
    if (take_message(&message)) {
        g_string_truncate(wrapped, 0);
    } else if (!continues) {
        g_string_assign(wrapped, line->text);
        line->console->wrapped_spot = line->spot;
        line_follow(line, &watchdog_reader, WRAPPED_LINES_MAX);
    }
    g_match_info_free(message.match);
}

const struct reader watchdog_reader = {
    take,
    (const char *const[]){"ProcessGroupNCCL.cpp:", "WorkNCCL(", "Watchdog caught", "ast enqueued ",
                          "watchdog got stuck", "[TC][rank=", "but didn't ", "Some NCCL operations",
                          "NCCL operation timed out", "checkTimeout", "finishedGPUExec", NULL}};
