#include "replay/plan/spans.h"

GArray *spans_new(void)
{
    return g_array_new(false, false, sizeof(struct span));
}

static guint first_ending_from(const GArray *spans, uint64_t address)
{
    guint low = 0, high = spans->len;
    while (low < high) {
        guint middle = low + (high - low) / 2;
        if (g_array_index(spans, struct span, middle).end < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void spans_add(GArray *spans, uint64_t start, uint64_t size, uint64_t reach)
{
    struct span joined = {.start = start, .end = start + size};
    guint first = first_ending_from(spans, start - MIN(start, reach)), past = first;
    for (; past < spans->len; past++) {
        const struct span *span = &g_array_index(spans, struct span, past);
        if (span->start > start + size + reach)
            break;
        joined.start = MIN(joined.start, span->start);
        joined.end = MAX(joined.end, span->end);
    }
    if (past == first) {
        g_array_insert_val(spans, first, joined);
        return;
    }
    g_array_index(spans, struct span, first) = joined;
    if (past > first + 1)
        g_array_remove_range(spans, first + 1, past - first - 1);
}

const struct span *spans_find(const GArray *spans, uint64_t start, uint64_t size)
{
    guint index = first_ending_from(spans, start + 1);
    if (index == spans->len || size == 0)
        return NULL;
    const struct span *span = &g_array_index(spans, struct span, index);
    return span->start < start + size ? span : NULL;
}
