#include "tools/analysis/kernels/suspects.h"

#include "format/model/survey/kernel_log.h"
#include "format/schema/facts.h"
#include "tools/base/words.h"

enum { NAMES_MAX = 16 };

// All the launches of one kernel.
struct suspect {
    const struct kernel_note *first;
    uint64_t launches, blocks;
    guint place;
};

// Which of a process's pending kernels to name.
struct choice_of_kernels {
    unsigned at_error;
    // Those that this operation waits for, or with `others` the rest. 0 for all.
    uint64_t operation;
    bool others;
};

static bool is_chosen(const struct kernel_note *note, struct choice_of_kernels choice)
{
    bool awaited = note->operation && note->operation <= choice.operation;
    // A list from before the operation is of an earlier standstill.
    return (note->flags & PENDING_AT_ERROR) == choice.at_error && note->calls >= choice.operation &&
           (!choice.operation || awaited != choice.others);
}

static GArray *gather(const struct process *process, struct choice_of_kernels choice)
{
    size_t count;
    const struct kernel_note *notes = process_kernel_notes(process, RECORD_PENDING_KERNEL, &count);
    GArray *suspects = g_array_new(false, false, sizeof(struct suspect));
    g_autoptr(GHashTable) places = g_hash_table_new(g_str_hash, g_str_equal);
    for (const struct kernel_note *note = notes; note < notes + count; note++) {
        if (!is_chosen(note, choice))
            continue;
        guint place = GPOINTER_TO_UINT(g_hash_table_lookup(places, note->name));
        if (!place) {
            g_array_append_vals(suspects, &(struct suspect){note, .place = suspects->len}, 1);
            g_hash_table_insert(places, (void *)note->name,
                                GUINT_TO_POINTER(place = suspects->len));
        }
        struct suspect *suspect = &g_array_index(suspects, struct suspect, place - 1);
        suspect->launches += note->count;
        suspect->blocks = MAX(suspect->blocks, note->blocks);
    }
    return suspects;
}

static int rarest_first(const void *a, const void *b)
{
    const struct suspect *x = a, *y = b;
    return (x->launches > y->launches) - (x->launches < y->launches);
}

static int widest_first(const void *a, const void *b)
{
    const struct suspect *x = a, *y = b;
    return (x->blocks < y->blocks) - (x->blocks > y->blocks);
}

static int oldest_first(const void *a, const void *b)
{
    return (int)((const struct suspect *)a)->place - (int)((const struct suspect *)b)->place;
}

// Where the GPU counted each launch, the tape has only those that had begun.
static bool show_begun(struct finding *finding, const struct rank *rank, const GArray *suspects)
{
    for (guint i = 0; i < suspects->len; i++)
        if (!(g_array_index(suspects, struct suspect, i).first->flags & PENDING_BEGUN))
            return false;
    // A replay has none of the job's kernels.
    finding->replayable = false;
    finding_next(
        finding,
        "check what that kernel was given; if that is right, look for Xid errors in dmesg");
    for (guint i = 0; i < MIN(suspects->len, NAMES_MAX); i++) {
        const struct kernel_note *note = g_array_index(suspects, struct suspect, i).first;
        finding_add_rank(finding, rank, words_format("was running %s", note->name).text,
                         note->stack);
    }
    return true;
}

static void tell(struct finding *finding, const struct rank *rank, GArray *suspects,
                 const char *opening, GCompareFunc likeliest_first)
{
    if (show_begun(finding, rank, suspects))
        return;
    guint shown = MIN(suspects->len, NAMES_MAX), left_out = suspects->len - shown;
    g_array_sort(suspects, likeliest_first);
    g_array_set_size(suspects, shown);
    g_array_sort(suspects, oldest_first);
    GString *text = g_string_new(NULL);
    g_string_printf(text, "On %s, %s: ", words_rank(rank).text, opening);
    for (guint i = 0; i < shown; i++)
        g_string_append_printf(text, "%s%s", i ? ", " : "",
                               g_array_index(suspects, struct suspect, i).first->name);
    if (left_out)
        g_string_append_printf(text, ", and %u more", left_out);
    g_string_append(text, shown > 1 ? ". Recording with --kernels all tells which, and its line."
                                    : ". Recording with --kernels all gives its line.");
    g_ptr_array_insert(finding->details, 0, g_string_free(text, false));
}

// A kernel that is in every layer has run well many times, so the rare ones are kept.
static bool name_before_error(struct finding *finding, const struct rank *rank)
{
    g_autoptr(GArray) suspects =
        gather(rank->process, (struct choice_of_kernels){PENDING_AT_ERROR, 0, false});
    if (suspects->len)
        tell(finding, rank, suspects, "these kernels came after the last work that ended well",
             rarest_first);
    return suspects->len;
}

static bool name_ahead_of(struct finding *finding, const struct rank *rank, uint64_t operation)
{
    struct choice_of_kernels choice = {.operation = operation};
    g_autoptr(GArray) ahead = gather(rank->process, choice);
    if (ahead->len) {
        tell(finding, rank, ahead, "these kernels are ahead of it and may not have ended",
             rarest_first);
        return true;
    }
    choice.others = true;
    g_autoptr(GArray) others = gather(rank->process, choice);
    if (others->len)
        tell(finding, rank, others, "no kernel is ahead of it, but these may fill the GPU",
             widest_first);
    return others->len;
}

// Otherwise it is only of another call from the same line.
static bool is_of_this_call(const struct kernel_note *note, const struct finding_call *line)
{
    if (note->process != line->process || note->call_stack != line->stack || note->graph)
        return false;
    return note->operation == line->operation ||
           (!g_strcmp0(process_fact(note->process, FACT_KERNELS), "all") &&
            note->operation < line->operation && (!note->until || line->operation < note->until));
}

static bool name_writers(struct finding *finding, const struct rank *rank,
                         const struct finding_call *line)
{
    size_t count;
    const struct kernel_note *notes =
        process_kernel_notes(rank->process, RECORD_INPUT_KERNELS, &count);
    const struct kernel_note *best = NULL;
    for (const struct kernel_note *note = notes; line->stack && note < notes + count; note++)
        if (is_of_this_call(note, line) ||
            (!best && *note->name && stack_site(note->call_stack) == stack_site(line->stack)))
            best = note;
    if (!best || !*best->name)
        return false;
    bool exact = is_of_this_call(best, line);
    if (exact && best->stack && !strchr(best->name, ','))
        finding_add_rank(finding, rank, words_format("%s last had that input", best->name).text,
                         best->stack);
    else
        finding_detail(finding, "The kernels that last had the input of %s call on %s: %s.",
                       exact ? "that" : "such a", words_rank(rank).text, best->name);
    return true;
}

static bool name_kernels(struct finding *finding, const struct rank *rank,
                         const struct finding_call *line)
{
    switch (finding->kind) {
    case FINDING_CALL_FAILED:
        return name_before_error(finding, rank);
    case FINDING_STALLED:
        return line->held_back && line->operation && line->process == rank->process &&
               name_ahead_of(finding, rank, line->operation);
    case FINDING_NONFINITE:
    case FINDING_INPUT_DIFFERS:
        return line->operation && name_writers(finding, rank, line);
    default:
        return false;
    }
}

// Of one rank: the first that is at fault, if any is.
static void explain(const struct run *run, struct finding *finding)
{
    for (guint i = 0; i < finding->calls->len; i++) {
        const struct finding_call *line = finding->calls->pdata[i];
        for (guint j = 0; j < line->ranks->len; j++) {
            int32_t number = g_array_index(line->ranks, int32_t, j);
            const struct rank *rank = finding_rank(run, finding, number);
            if (rank && rank->process &&
                (!finding->against->len || rank_set_has(finding->against, number)) &&
                name_kernels(finding, rank, line))
                return;
        }
    }
}

void suspects_name_kernels(struct verdict *verdict)
{
    for (guint i = 0; i < verdict->findings->len; i++)
        explain(verdict->run, verdict->findings->pdata[i]);
}
