#include "format/model/cursor.h"

#include "format/facts.h"

#include <errno.h>

enum {
    // How many later calls may be held while waiting for one call's outcome.
    AHEAD_MAX = 1 << 15,
    AHEAD_MAX_UNWATCHED = 256,
    PARKED_MAX = 1 << 15,
    CHOICES_MAX = 1 << 16,
};

static const char too_many_ids[] =
    "a tape uses more than 1,048,576 threads, streams or allocations";

void cursor_context_init(struct cursor_context *context, const struct trace *trace,
                         const struct visitor *visitor)
{
    *context = (struct cursor_context){
        .trace = trace,
        .visitor = visitor,
        .choices = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .texts = g_string_chunk_new(1024),
    };
    node_pool_init(&context->pool);
    g_mutex_init(&context->lock);
}

void cursor_context_clear(struct cursor_context *context)
{
    node_pool_clear(&context->pool);
    g_mutex_clear(&context->lock);
    g_hash_table_unref(context->choices);
    g_string_chunk_free(context->texts);
}

void cursor_init(struct cursor *cursor, struct cursor_context *context,
                 const struct process *process)
{
    *cursor = (struct cursor){
        .context = context,
        .scope.tape = facts_of(process),
        .window.tape = facts_of(process),
        .window.deep = g_strcmp0(process_fact(process, FACT_CHECKSUM), "deep") == 0,
    };
}

void cursor_clear(struct cursor *cursor)
{
    if (cursor->scout)
        cursor_clear(cursor->scout);
    g_free(cursor->scout);
    tape_reader_close(cursor->reader);
    scope_clear(&cursor->scope);
    window_clear(&cursor->window);
}

static int refuse(struct cursor *cursor, int status, const char *why)
{
    cursor->why = why ?: g_strerror(-status);
    return status;
}

static const char *intern(struct cursor_context *context, const char *text)
{
    return text && strlen(text) < 256 ? g_string_chunk_insert_const(context->texts, text) : NULL;
}

static void note_choice(struct cursor *cursor, const struct record *record)
{
    struct cursor_context *context = cursor->context;
    struct node *node = window_find(&cursor->window, record_get(record, FIELD_OPERATION, 0));
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&context->lock);
    if (!node || g_hash_table_size(context->choices) == CHOICES_MAX)
        return;
    struct choice choice = {
        .algorithm = intern(context, record_bytes(record, FIELD_ALGORITHM)),
        .protocol = intern(context, record_bytes(record, FIELD_PROTOCOL)),
        .channels = (uint32_t)record_get(record, FIELD_CHANNELS, 0),
    };
    uint64_t hash = hash_mix(hash_mix(0, (uintptr_t)choice.algorithm), (uintptr_t)choice.protocol);
    void *key = GSIZE_TO_POINTER(hash_mix(hash, choice.channels));
    struct choice *known = g_hash_table_lookup(context->choices, key);
    if (!known)
        g_hash_table_insert(context->choices, key, known = g_memdup2(&choice, sizeof choice));
    node->call.choice = known;
}

static int add_call(struct cursor *cursor, const struct record *record)
{
    if (cursor->context->pool.full)
        return refuse(cursor, -E2BIG, "more than 4,194,304 calls wait for others at once");
    struct thread_state *thread =
        window_thread(&cursor->window, (uint32_t)record_get(record, FIELD_THREAD, 0));
    struct node *node = node_new(cursor->cache);
    if (!thread || !scope_describe(&cursor->scope, record, node, &thread->rank))
        return refuse(cursor, -E2BIG, too_many_ids);
    window_add(&cursor->window, node, thread);
    return 0;
}

static int take_record(struct cursor *cursor, const struct record *record)
{
    struct window *window = &cursor->window;
    window->now = MAX(window->now, record_get(record, FIELD_TIME, 0));
    switch (record->type) {
    case RECORD_LEAVE:
    case RECORD_PROGRESS:
    case RECORD_HEARTBEAT:
    case RECORD_SCALAR:
        window_notice(window, record);
        return 0;
    case RECORD_CHOICE:
        note_choice(cursor, record);
        return 0;
    case RECORD_GAP:
        window_notice(window, record);
        return add_call(cursor, record);
    case RECORD_ASYNC_RESULT:
    case RECORD_EXIT:
        return add_call(cursor, record);
    default:
        if (record_class(record) != CLASS_DEFINITION && record_class(record) != CLASS_NOTICE)
            return add_call(cursor, record);
        return scope_update(&cursor->scope, record) ? 0 : refuse(cursor, -E2BIG, too_many_ids);
    }
}

static int read_record(struct cursor *cursor)
{
    const struct visitor *visitor = cursor->context->visitor;
    const struct tape_facts *tape = cursor->scope.tape;
    struct record record;
    record_init(&record, RECORD_GAP);
    int status = 0;
    if (!cursor->reader)
        status = tape_reader_open(cursor->context->trace, tape->process.tape, &cursor->reader);
    // A running job's journal may have grown since the survey counted its calls.
    if (status == 0 && cursor->window.position < tape->records)
        status = tape_read(cursor->reader, &record);
    if (status < 0)
        return refuse(cursor, status, NULL);
    if (status == 0 || cursor->window.position % 256 == 0)
        cursor->bytes_read = tape_reader_status(cursor->reader)->bytes_read;
    if (status == 0) {
        g_clear_pointer(&cursor->reader, tape_reader_close);
        cursor->ended = true;
        return 0;
    }
    if (visitor->record && !cursor->is_scout)
        visitor->record(visitor->context, &tape->process, cursor->window.position, &record);
    status = take_record(cursor, &record);
    cursor->window.position++;
    return status;
}

static size_t ahead_limit(const struct cursor *cursor)
{
    return cursor->scope.tape->process.watched ? AHEAD_MAX : AHEAD_MAX_UNWATCHED;
}

// Reads until the first call is settled, the tape ends or the window is full.
static int fill(struct cursor *cursor)
{
    struct window *window = &cursor->window;
    int status = 0;
    while (
        status == 0 && !cursor->ended &&
        (!window->length || (window_head_is_open(window) && window->length < ahead_limit(cursor))))
        status = read_record(cursor);
    return status;
}

static bool head_overflows(const struct cursor *cursor)
{
    return !cursor->ended && window_head_is_open(&cursor->window);
}

static int send_scout(struct cursor *cursor)
{
    struct cursor *scout = cursor->scout = g_new(struct cursor, 1);
    cursor_init(scout, cursor->context, &cursor->scope.tape->process);
    scout->is_scout = true;
    scout->cache = cursor->cache;
    struct window *window = &scout->window;
    window->parked = g_ptr_array_new();
    int status;
    while ((status = fill(scout)) == 0 && window->length) {
        if (head_overflows(scout) && !window_at(window, 0)->doubtful &&
            window->parked->len < PARKED_MAX)
            window_park(window);
        else
            node_release(window_take(window));
    }
    for (guint i = 0; i < window->parked->len; i++)
        window_settle(window, window->parked->pdata[i]);
    cursor->why = scout->why;
    return status;
}

static void adopt_outcome(struct cursor *cursor, struct node *node)
{
    GPtrArray *parked = cursor->scout ? cursor->scout->window.parked : NULL;
    struct node *twin = NULL;
    while (parked && cursor->next_parked < parked->len &&
           (twin = parked->pdata[cursor->next_parked])->call.position < node->call.position)
        cursor->next_parked++;
    if (!twin || twin->call.position != node->call.position) {
        node->call.in_open_group = false;
        if (call_is_unfinished(&node->call) && !node->cut_off)
            node->call.state = CALL_UNKNOWN;
        return;
    }
    struct call own = node->call;
    node->call = twin->call;
    node->call.stream = own.stream;
    twin->call.extras = own.extras;
    node->has_extras = twin->has_extras = true;
    node->vague = twin->vague;
    node->finished_at = twin->finished_at;
}

int cursor_next(struct cursor *cursor, struct node_cache *cache, struct node **node)
{
    cursor->cache = cache;
    int status = fill(cursor);
    if (status < 0 || !cursor->window.length)
        return status;
    bool overflows = head_overflows(cursor);
    if (overflows && cache != &cursor->context->pool.own)
        return -EAGAIN;
    if (overflows && !cursor->scout && ahead_limit(cursor) == AHEAD_MAX &&
        !window_at(&cursor->window, 0)->doubtful && (status = send_scout(cursor)) < 0)
        return status;
    *node = window_take(&cursor->window);
    if (overflows)
        adopt_outcome(cursor, *node);
    return 1;
}
