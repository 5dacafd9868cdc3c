#include "tools/analysis/sequence.h"

#include "tools/analysis/alignment.h"
#include "tools/analysis/words.h"

#include <inttypes.h>

enum { CAMPS_MAX = 64, SWAPS_TRIED = 64, SIBLINGS_TRIED = 4096, STEADY = 2 };

// The members that made the same call in one row.
struct camp {
    const struct token *token;
    uint32_t size;
    uint32_t speaker; // the slot that went on longest
};

struct dispute {
    struct verdict *verdict;
    const struct history *history;
    size_t row;
    bool by_site;
    struct camp camps[CAMPS_MAX]; // the largest, then the second
    uint32_t camp_count, present;
    bool decided; // the first camp is in the right
    struct alignment alignment;
};

static const struct token *token_at(const struct history *history, size_t row, uint32_t slot)
{
    return row_token(history_row(history, row), slot);
}

static bool in_camp(const struct dispute *dispute, const struct camp *camp, uint32_t slot)
{
    const struct token *token = token_at(dispute->history, dispute->row, slot);
    return token->type && (dispute->by_site ? tokens_same : tokens_agree)(token, camp->token);
}

static int by_size(const void *a, const void *b)
{
    const struct camp *x = a, *y = b;
    if (x->size != y->size)
        return x->size > y->size ? -1 : 1;
    return (x->speaker > y->speaker) - (x->speaker < y->speaker);
}

static void form_camps(struct dispute *dispute)
{
    const struct lane *lane = dispute->history->lane;
    for (uint32_t slot = 0; slot < dispute->history->slots; slot++) {
        const struct token *token = token_at(dispute->history, dispute->row, slot);
        uint32_t i = 0;
        while (token->type && i < dispute->camp_count &&
               !in_camp(dispute, &dispute->camps[i], slot))
            i++;
        dispute->present += token->type != 0;
        if (!token->type || i == CAMPS_MAX)
            continue;
        struct camp *camp = &dispute->camps[i];
        if (i == dispute->camp_count)
            dispute->camps[dispute->camp_count++] = (struct camp){token, 0, slot};
        camp->size++;
        if (lane_call_count(lane, slot) > lane_call_count(lane, camp->speaker))
            camp->speaker = slot;
    }
    qsort(dispute->camps, dispute->camp_count, sizeof *dispute->camps, by_size);
    dispute->decided = dispute->camps[0].size > dispute->camps[1].size &&
                       2 * dispute->camps[0].size >= dispute->present;
}

static struct series series_of(const struct history *history, uint32_t slot)
{
    struct series series = {g_new(const struct token *, history->rows->len + 1), 0};
    for (size_t row = 0; row < history->rows->len; row++)
        if ((series.tokens[row] = token_at(history, row, slot))->type)
            series.length = row + 1;
    return series;
}

static void align_camps(struct dispute *dispute)
{
    const struct history *history = dispute->history;
    struct alignment *alignment = &dispute->alignment;
    uint32_t reference = dispute->camps[0].speaker, other = dispute->camps[1].speaker;
    g_free(alignment->reference.tokens);
    g_free(alignment->other.tokens);
    alignment->reference = series_of(history, reference);
    alignment->other = series_of(history, other);
    alignment->surplus = history->cut_off
                             ? (int64_t)(lane_call_count(history->lane, other) -
                                         lane_call_count(history->lane, reference))
                             : (int64_t)(alignment->other.length - alignment->reference.length);
    alignment->compare_sites = !history->lane->messages;
    alignment->symptom = dispute->row;
}

// False if fewer than two camps can be told apart.
static bool dispute_open(struct dispute *dispute, struct verdict *verdict,
                         const struct history *history, size_t row)
{
    *dispute = (struct dispute){
        .verdict = verdict,
        .history = history,
        .row = row,
        .by_site = history->mismatch < 0,
    };
    form_camps(dispute);
    if (dispute->camp_count >= 2)
        align_camps(dispute);
    return dispute->camp_count >= 2;
}

static void dispute_close(struct dispute *dispute)
{
    g_free(dispute->alignment.reference.tokens);
    g_free(dispute->alignment.other.tokens);
}

// Makes the second camp the reference, and restates the edit from its side.
static void change_sides(struct dispute *dispute, struct edit *edit)
{
    struct camp first = dispute->camps[0];
    dispute->camps[0] = dispute->camps[1];
    dispute->camps[1] = first;
    align_camps(dispute);
    if (edit->kind == EDIT_MISSING || edit->kind == EDIT_EXTRA)
        edit->kind = edit->kind == EDIT_MISSING ? EDIT_EXTRA : EDIT_MISSING;
}

// What earlier calls tell

// 1 if the call at `at` is as it always was at its site, -1 if it always was otherwise, else 0.
static int habit(const struct series *series, size_t at)
{
    const struct token *now = series->tokens[at], *usual = NULL;
    size_t times = 0;
    for (size_t i = 0; now->stack && i < at; i++) {
        const struct token *then = series->tokens[i];
        if (!then->type || stack_site(then->stack) != now->stack->site)
            continue;
        if (usual && !tokens_agree(usual, then))
            return 0;
        usual = then;
        times++;
    }
    return times < STEADY ? 0 : tokens_agree(usual, now) ? 1 : -1;
}

// Whether `second` has come straight after `first` before `end`.
static bool has_followed(const struct series *series, size_t end, const struct token *first,
                         const struct token *second)
{
    for (size_t i = 1; first->stack && second->stack && i < end; i++)
        if (series->tokens[i]->type && tokens_same(series->tokens[i - 1], first) &&
            tokens_same(series->tokens[i], second))
            return true;
    return false;
}

static int keeps_course(const struct series *series, size_t at)
{
    return at > 0 && has_followed(series, at, series->tokens[at - 1], series->tokens[at]);
}

int sequence_odd_side(const struct run *run, const struct lane *lane)
{
    size_t like[2] = {0, 0};
    size_t first = lane->index - MIN(lane->index, SIBLINGS_TRIED);
    for (size_t i = first; i < MIN(run_lane_count(run), lane->index + SIBLINGS_TRIED); i++) {
        const struct lane *other = run_lane(run, i);
        for (uint32_t slot = 0; slot < 2; slot++)
            like[slot] += other->comm == lane->comm && other->messages && other->even &&
                          lane_signature(other, 0) == lane_signature(lane, slot);
    }
    return like[0] >= STEADY && !like[1] ? 1 : like[1] >= STEADY && !like[0] ? 0 : -1;
}

// With no majority, the side that departs from its own past is in the wrong.
static void break_tie(struct dispute *dispute, struct edit *edit)
{
    const struct alignment *alignment = &dispute->alignment;
    const struct lane *lane = dispute->history->lane;
    int reference, other;
    if (dispute->decided || dispute->camp_count > 2)
        return;
    if (edit->kind == EDIT_CHANGED) {
        reference = habit(&alignment->reference, edit->at);
        other = habit(&alignment->other, edit->at);
        dispute->decided = reference * other < 0;
    } else {
        size_t telling = edit->at + (edit->kind == EDIT_SWAPPED);
        reference = keeps_course(&alignment->reference, telling);
        other = keeps_course(&alignment->other, telling);
        dispute->decided = reference != other;
    }
    int odd = dispute->decided || !lane->messages || edit->kind == EDIT_CHANGED
                  ? -1
                  : sequence_odd_side(dispute->verdict->run, lane);
    if (odd >= 0) {
        dispute->decided = true;
        other = (uint32_t)odd == dispute->camps[0].speaker;
        reference = !other;
    }
    // A call that was never made before is more likely an extra one than one left out.
    if (!dispute->decided && edit->kind != EDIT_CHANGED && edit->kind != EDIT_SWAPPED) {
        const struct series *longer =
            edit->kind == EDIT_MISSING ? &alignment->reference : &alignment->other;
        bool known =
            history_knows_site(dispute->history, edit->at, longer->tokens[edit->at]->stack);
        other = known == (edit->kind == EDIT_EXTRA);
        reference = !other;
    }
    if (other > reference && (dispute->decided || edit->kind != EDIT_CHANGED))
        change_sides(dispute, edit);
}

// The others hung before they made their next call. If the culprit's call is the one that has
// always come next, it has left one out.
static bool skips_by_habit(const struct dispute *dispute)
{
    const struct series *reference = &dispute->alignment.reference;
    const struct token *expected = reference->tokens[dispute->row];
    const struct token *made = dispute->alignment.other.tokens[dispute->row];
    return dispute->decided && !dispute->history->lane->messages &&
           reference->length == dispute->row + 1 &&
           stack_site(expected->stack) != stack_site(made->stack) &&
           has_followed(reference, dispute->row, expected, made);
}

// Findings

static GArray *camp_ranks(const struct dispute *dispute, bool first)
{
    GArray *ranks = rank_set_new();
    for (uint32_t slot = 0; slot < dispute->history->slots; slot++)
        if (token_at(dispute->history, dispute->row, slot)->type &&
            in_camp(dispute, &dispute->camps[0], slot) == first)
            rank_set_add(ranks, lane_member(dispute->history->lane, slot)->rank);
    return ranks;
}

static struct words camp_words(const struct dispute *dispute, bool first)
{
    g_autoptr(GArray) ranks = camp_ranks(dispute, first);
    return words_ranks(ranks);
}

static struct finding *add_finding(const struct dispute *dispute, enum finding_kind kind,
                                   bool proven, size_t row, const char *summary)
{
    const struct row *where = history_row(dispute->history, row);
    struct match match = {
        .lane = dispute->history->lane, .order = where->order, .sequence = where->sequence};
    struct finding *finding =
        verdict_add(dispute->verdict, kind, proven ? CERTAINTY_PROVEN : CERTAINTY_SUSPECT, &match,
                    "%s", summary);
    finding->replayable = true;
    if (dispute->decided) {
        g_array_unref(finding->culprits);
        finding->culprits = camp_ranks(dispute, false);
    } else {
        finding_detail(finding, "No majority or earlier call shows which side is in the wrong.");
    }
    return finding;
}

static void show_camp(struct finding *finding, const struct dispute *dispute, bool first,
                      size_t row, const char *prefix)
{
    for (uint32_t slot = 0; slot < dispute->history->slots; slot++) {
        if (!token_at(dispute->history, dispute->row, slot)->type ||
            in_camp(dispute, &dispute->camps[0], slot) != first ||
            !token_at(dispute->history, row, slot)->type)
            continue;
        struct call call = history_call(dispute->history, row, slot);
        finding_add_call(finding, &call,
                         prefix ? words_format("%s%s, %s", prefix, record_table[call.type].name,
                                               words_arguments(&call).text)
                                      .text
                                : words_arguments(&call).text);
    }
}

static const char *difference_words(unsigned differences)
{
    if ((differences & DIFFERS_COUNT) && (differences & DIFFERS_DATATYPE))
        return "count and type";
    return differences & DIFFERS_COUNT      ? "count"
           : differences & DIFFERS_DATATYPE ? "type"
           : differences & DIFFERS_REDOP    ? "operator"
                                            : "root";
}

static char *mismatch_summary(const struct dispute *dispute, const struct call *usual,
                              const struct call *odd)
{
    unsigned differences = call_differences(usual, odd);
    struct words culprits = camp_words(dispute, false), others = camp_words(dispute, true);
    if (dispute->history->lane->messages)
        return g_strdup_printf(
            "%s's %s is %s, but %s's %s is %s, on %s", culprits.text, words_call(odd).text,
            words_bytes(call_segment_bytes(odd)).text, others.text, record_table[usual->type].name,
            words_bytes(call_segment_bytes(usual)).text, words_comm(usual->member->comm).text);
    if (differences & DIFFERS_FUNCTION)
        return g_strdup_printf("%s called %s where %s called %s", culprits.text,
                               record_table[odd->type].name, others.text,
                               words_call_on_comm(usual).text);
    if (!dispute->decided)
        return g_strdup_printf("ranks disagree on the %s of %s", difference_words(differences),
                               words_call_on_comm(usual).text);
    return g_strdup_printf("%s passed a different %s to %s", culprits.text,
                           difference_words(differences), words_call_on_comm(usual).text);
}

static struct finding *report_change(const struct dispute *dispute)
{
    const struct history *history = dispute->history;
    struct call usual = history_call(history, dispute->row, dispute->camps[0].speaker);
    struct call odd = history_call(history, dispute->row, dispute->camps[1].speaker);
    g_autofree char *summary = mismatch_summary(dispute, &usual, &odd);
    struct finding *finding =
        add_finding(dispute, FINDING_ARGUMENT_MISMATCH, true, dispute->row, summary);
    const char *prefix = usual.type != odd.type ? "" : NULL;
    show_camp(finding, dispute, false, dispute->row, prefix);
    show_camp(finding, dispute, true, dispute->row, prefix);
    if (history->mismatch_finished)
        finding_detail(finding, "NCCL finished the call all the same, so its result is not to be "
                                "trusted.");
    if (!history->lane->messages && stack_site(usual.stack) != stack_site(odd.stack))
        finding_detail(finding, "The calls come from different places, so one of them may be a "
                                "call that the other ranks do not make.");
    return finding;
}

static void describe_shift(struct finding *finding, const struct dispute *dispute,
                           const struct edit *edit)
{
    const struct history *history = dispute->history;
    if (edit->earliest < edit->at)
        finding_detail(finding,
                       "The calls from #%" PRIu64 " on look the same, so it may be any of those.",
                       history_row(history, edit->earliest)->sequence);
    if (edit->evidence)
        finding_detail(finding,
                       "Its later calls were paired with the wrong ones; %s line%s up "
                       "once this is undone.",
                       words_count(edit->evidence).text, edit->evidence == 1 ? "s" : "");
    if (history->mismatch > (int64_t)edit->at)
        finding_detail(finding, "The arguments first differ at #%" PRIu64 ".",
                       history_row(history, (size_t)history->mismatch)->sequence);
}

static struct finding *report_shift(const struct dispute *dispute, const struct edit *edit)
{
    bool missing = edit->kind == EDIT_MISSING;
    struct call call = history_call(dispute->history, edit->at, dispute->camps[!missing].speaker);
    struct words more = edit->count > 1 ? words_format(" and the next %s",
                                                       words_plural(edit->count - 1, "call").text)
                                        : words_format("%s", "");
    g_autofree char *summary =
        missing ? g_strdup_printf("%s left out %s%s", camp_words(dispute, false).text,
                                  words_call_on_comm(&call).text, more.text)
                : g_strdup_printf("%s made %s%s, which %s did not", camp_words(dispute, false).text,
                                  words_call_on_comm(&call).text, more.text,
                                  camp_words(dispute, true).text);
    bool proven = edit->evidence > 1 || (edit->evidence && (edit->exact || edit->by_site));
    struct finding *finding = add_finding(
        dispute, missing ? FINDING_MISSING_CALL : FINDING_EXTRA_CALL, proven, edit->at, summary);
    show_camp(finding, dispute, false, edit->at, missing ? "went on to " : "");
    show_camp(finding, dispute, true, edit->at, missing ? "" : "went on to ");
    describe_shift(finding, dispute, edit);
    finding_next(finding,
                 "make every rank of the communicator take the same branch around this call");
    return finding;
}

static struct finding *report_swap(const struct dispute *dispute, const struct edit *edit)
{
    struct call call = history_call(dispute->history, edit->at, dispute->camps[0].speaker);
    g_autofree char *summary =
        g_strdup_printf("%s made %s in another order than %s, from %s",
                        camp_words(dispute, false).text, words_plural(edit->count, "call").text,
                        camp_words(dispute, true).text, words_call_on_comm(&call).text);
    struct finding *finding = add_finding(dispute, FINDING_ORDER_MISMATCH,
                                          dispute->history->mismatch >= 0, edit->at, summary);
    for (int first = 0; first < 2; first++) {
        show_camp(finding, dispute, first, edit->at, "first ");
        show_camp(finding, dispute, first, edit->at + edit->count - 1, "last ");
    }
    if (dispute->history->mismatch < 0)
        finding_detail(finding, "Only their call sites differ, so NCCL paired them without "
                                "complaint and mixed the buffers.");
    finding_next(finding,
                 "give these calls one order on all ranks; a set or a hash table has none");
    return finding;
}

static struct finding *report(struct dispute *dispute, struct edit edit)
{
    break_tie(dispute, &edit);
    if (edit.kind == EDIT_CHANGED && skips_by_habit(dispute))
        edit = (struct edit){EDIT_MISSING, edit.at, 1, edit.at, 0, false, true};
    return edit.kind == EDIT_CHANGED   ? report_change(dispute)
           : edit.kind == EDIT_SWAPPED ? report_swap(dispute, &edit)
                                       : report_shift(dispute, &edit);
}

// NCCL drops a collective of count 0, so a rank that alone passes 0 falls a call behind.
static struct finding *judge_empties(struct verdict *verdict, const struct history *history)
{
    const GPtrArray *empties = history->empties;
    for (guint i = 0; i < empties->len; i++) {
        const struct call *empty = empties->pdata[i];
        uint64_t row = empty->place - history->first_place;
        if (row >= history->rows->len ||
            (history->mismatch >= 0 && (int64_t)row > history->mismatch))
            continue;
        const struct row *usual = history_row(history, row);
        if (!empty->stack || stack_site(usual->common.stack) != empty->stack->site)
            continue;
        g_autoptr(GArray) culprits = rank_set_new();
        for (guint j = 0; j < empties->len; j++)
            if (((const struct call *)empties->pdata[j])->place == empty->place)
                rank_set_add(culprits, ((const struct call *)empties->pdata[j])->rank);
        if (2 * culprits->len >= history->slots || empties->len > history->slots)
            continue;
        struct match match = {
            .lane = history->lane, .order = usual->order, .sequence = usual->sequence};
        struct finding *finding =
            verdict_add(verdict, FINDING_ARGUMENT_MISMATCH, CERTAINTY_PROVEN, &match,
                        "%s passed a count of 0 to %s", words_ranks(culprits).text,
                        words_call_on_comm(empty).text);
        g_array_append_vals(finding->culprits, culprits->data, culprits->len);
        finding_add_call(finding, empty, words_arguments(empty).text);
        for (uint32_t slot = 0; slot < history->slots; slot++) {
            struct call call = history_call(history, row, slot);
            if (call.type && !rank_set_has(culprits, call.rank->number))
                finding_add_call(finding, &call, words_arguments(&call).text);
        }
        finding_detail(finding, "NCCL drops an empty collective, so the others' call was paired "
                                "with its next one.");
        finding->replayable = true;
        return finding;
    }
    return NULL;
}

// Call sites alone

static bool same_exceptions(const struct row *a, const struct row *b)
{
    for (uint32_t i = 0; a->exception_count == b->exception_count && i < a->exception_count; i++)
        if (a->exceptions[i].first != b->exceptions[i].first ||
            a->exceptions[i].count != b->exceptions[i].count)
            return false;
    return a->exception_count == b->exception_count;
}

// Ranks that take turns at a branch also look swapped, but then the odd ones change.
static bool is_true_swap(const struct dispute *dispute, size_t count)
{
    const struct history *history = dispute->history;
    for (size_t i = dispute->row; i < dispute->row + count; i++) {
        const struct row *row = history_row(history, i);
        if (dispute->decided
                ? row->diverges && !same_exceptions(row, history_row(history, dispute->row))
                : !history_knows_site(history, history->rows->len, row->common.stack))
            return false;
    }
    return count > 0;
}

static struct finding *judge_site_swaps(struct verdict *verdict, const struct history *history)
{
    struct finding *finding = NULL;
    for (size_t row = 0, tried = 0; !finding && row < history->rows->len && tried < SWAPS_TRIED;
         row++) {
        if (!history_row(history, row)->diverges ||
            (row && history_row(history, row - 1)->diverges))
            continue;
        tried++;
        struct dispute dispute;
        size_t count = dispute_open(&dispute, verdict, history, row)
                           ? alignment_swap_length(&dispute.alignment, row, true)
                           : 0;
        if (is_true_swap(&dispute, count))
            finding = report(&dispute, (struct edit){EDIT_SWAPPED, row, count, row, 0, true, true});
        dispute_close(&dispute);
    }
    return finding;
}

static bool ended_well(const struct history *history, uint32_t slot)
{
    const struct process *process = lane_member(history->lane, slot)->rank->process;
    return process->exited && !process->exit_status && lane_end_is_known(history->lane, slot);
}

static struct finding *judge_site_shift(struct verdict *verdict, const struct history *history,
                                        bool hung)
{
    size_t row = history->rows->len;
    while (row > 0 && !history_row(history, row - 1)->diverges)
        row--;
    if (row == 0)
        return NULL;
    struct dispute dispute;
    struct finding *finding = NULL;
    if (dispute_open(&dispute, verdict, history, row - 1)) {
        int64_t surplus = dispute.alignment.surplus;
        struct edit edit = alignment_find(&dispute.alignment);
        bool shows = hung || (ended_well(history, dispute.camps[0].speaker) &&
                              ended_well(history, dispute.camps[1].speaker));
        if (shows && edit.by_site &&
            ((edit.kind == EDIT_MISSING && surplus < 0) ||
             (edit.kind == EDIT_EXTRA && surplus > 0)))
            finding = report(&dispute, edit);
    }
    dispute_close(&dispute);
    return finding;
}

struct finding *sequence_judge(struct verdict *verdict, const struct history *history, bool hung)
{
    struct finding *finding =
        hung || history->mismatch >= 0 ? judge_empties(verdict, history) : NULL;
    if (finding || (history->mismatch < 0 && history->lane->messages))
        return finding;
    if (history->mismatch < 0)
        return judge_site_shift(verdict, history, hung) ?: judge_site_swaps(verdict, history);
    struct dispute dispute;
    if (dispute_open(&dispute, verdict, history, (size_t)history->mismatch))
        finding = report(&dispute, alignment_find(&dispute.alignment));
    dispute_close(&dispute);
    return finding;
}
