#include "tools/render/call.h"

#include "tools/render/fields.h"
#include "tools/render/json.h"

#include <inttypes.h>

// Numbers that mean something only inside one tape. What they name is printed in their place.
static const field_set tape_ids = FIELD_BIT(FIELD_STACK) | FIELD_BIT(FIELD_COMM) |
                                  FIELD_BIT(FIELD_PARENT) | FIELD_BIT(FIELD_SEND_ALLOCATION) |
                                  FIELD_BIT(FIELD_RECV_ALLOCATION);

static const field_set comm_arguments = FIELD_BIT(FIELD_NRANKS) | FIELD_BIT(FIELD_NAME) |
                                        FIELD_BIT(FIELD_CONFIG) | FIELD_BIT(FIELD_LIST) |
                                        FIELD_BIT(FIELD_VERSION);

static const struct record *made_comm(const struct call *call)
{
    bool makes = call->type >= RECORD_COMM_INIT_RANK && call->type <= RECORD_COMM_GROW;
    return makes && call->member ? call->member->definition : NULL;
}

static const struct member *parent_member(const struct call *call, const struct record *record)
{
    if (!record_has(record, FIELD_PARENT))
        return NULL;
    return process_member(call->process, record_get(record, FIELD_PARENT, 0));
}

static const char *error_text(const struct call *call)
{
    return call->extras ? call->extras->error_text : NULL;
}

static const char *reason_name(const struct mark *mark)
{
    return mark->reason < 0 ? NULL : field_value_name(FIELD_REASON, (uint64_t)mark->reason);
}

static bool has_hash(const struct mark *mark)
{
    return mark->digested && (mark->digest.parts & DIGEST_HASH);
}

static void append_mark(GString *line, const char *name, const struct mark *mark)
{
    if (has_hash(mark))
        g_string_append_printf(line, " %s=%016" PRIx64, name, mark->digest.hash);
    else if (mark->seen && reason_name(mark))
        g_string_append_printf(line, " %s=unchecked:%s", name, reason_name(mark));
    if (mark->digested && mark->digest.nonfinite)
        g_string_append_printf(line, " %s_nonfinite=%" PRIu64, name, mark->digest.nonfinite);
}

static void append_outcome(GString *line, const struct call *call)
{
    enum record_class class = record_table[call->type].class;
    if (class != CLASS_NOTICE && (class != CLASS_CUDA || call->state != CALL_FINISHED))
        g_string_append_printf(line, "  [%s]", call_state_name(call->state));
    if (call->result && call->returned)
        g_string_append_printf(line, " result=%d", call->result);
    if (error_text(call))
        g_string_append_printf(line, " error=\"%s\"", error_text(call));
    append_mark(line, "input", &call->input);
    append_mark(line, "output", &call->output);
    if (call->choice && call->choice->algorithm)
        g_string_append_printf(line, " algorithm=%s", call->choice->algorithm);
    if (call->choice && call->choice->protocol)
        g_string_append_printf(line, " protocol=%s", call->choice->protocol);
}

static void append_heading(GString *line, const struct call *call, const struct record *record)
{
    if (call->rank)
        g_string_append_printf(line, "rank %-3d", call->rank->number);
    else
        g_string_append(line, "rank ?  ");
    if (call->entered != UNKNOWN_NUMBER)
        g_string_append_printf(line, " %4" PRIu64 ".%06" PRIu64, call->entered / G_USEC_PER_SEC,
                               call->entered % G_USEC_PER_SEC);
    else if (call->process->timed)
        g_string_append_printf(line, "%12s", "");
    g_string_append_printf(line, "  %s", record_table[call->type].name);
    if (call->sequence != UNKNOWN_NUMBER)
        g_string_append_printf(line, " #%" PRIu64, call->sequence);
    if (call->member)
        g_string_append_printf(line, " comm=%zu", call->member->comm->index);
    const struct member *parent = parent_member(call, record);
    if (parent)
        g_string_append_printf(line, " parent=%zu", parent->comm->index);
}

static void print_escaped(const GString *line)
{
    g_autofree char *safe = text_escape(line->str);
    puts(safe);
}

void call_print(const struct call *call, const struct record *record, struct symbols *symbols,
                bool whole_stack)
{
    const field_set arguments = FIELD_BIT(FIELD_COUNT) | FIELD_BIT(FIELD_DATATYPE) |
                                FIELD_BIT(FIELD_REDOP) | FIELD_BIT(FIELD_ROOT) |
                                FIELD_BIT(FIELD_PEER);
    const field_set in_heading = FIELD_BIT(FIELD_TIME) | FIELD_BIT(FIELD_SEQUENCE);
    g_autoptr(GString) line = g_string_sized_new(256);
    append_heading(line, call, record);
    fields_append(line, record, arguments);
    if (made_comm(call))
        fields_append(line, made_comm(call), comm_arguments | FIELD_BIT(FIELD_RANK));
    fields_append(line, record, ~(tape_ids | arguments | in_heading));
    append_outcome(line, call);
    const char *site = symbols_site(symbols, call->stack);
    if (*site)
        g_string_append_printf(line, "  %s", site);
    print_escaped(line);
    if (!whole_stack)
        return;
    g_autoptr(GArray) places = symbols_all_places(symbols, call->stack);
    for (guint i = 0; i < places->len; i++) {
        g_string_assign(line, "        ");
        place_append(line, &g_array_index(places, struct place, i), true);
        print_escaped(line);
    }
}

static void add_known(json_t *object, const char *name, uint64_t number)
{
    if (number != UNKNOWN_NUMBER)
        json_object_set_new(object, name, number_json(number));
}

static void add_text(json_t *object, const char *name, const char *text)
{
    if (text)
        json_object_set_new(object, name, text_json(text));
}

static void add_mark(json_t *object, const char *name, const struct mark *mark)
{
    if (!mark->seen)
        return;
    json_t *member = json_object();
    if (has_hash(mark))
        json_object_set_new(member, "hash", json_sprintf("%016" PRIx64, mark->digest.hash));
    if (mark->digested)
        add_known(member, "nonfinite", mark->digest.nonfinite);
    add_text(member, "unchecked", reason_name(mark));
    add_known(member, "gpu_time", mark->gpu_time);
    json_object_set_new(object, name, member);
}

static void add_buffer(json_t *object, const char *name, const struct buffer *buffer)
{
    if (buffer->placement == BUFFER_NOWHERE)
        json_object_set_new(object, name, json_null());
    if (buffer->placement != BUFFER_ALLOCATED)
        return;
    json_t *member = json_object();
    add_text(member, "memory", field_value_name(FIELD_MEMORY, buffer->memory));
    add_known(member, "size", buffer->size);
    add_known(member, "offset", buffer->address - buffer->base);
    json_object_set_new(object, name, member);
}

static void add_outcome(json_t *object, const struct call *call)
{
    add_text(object, "state", call_state_name(call->state));
    if (call->returned)
        json_object_set_new(object, "result", json_integer(call->result));
    add_text(object, "error", error_text(call));
    add_known(object, "left", call->left);
    add_mark(object, "input", &call->input);
    add_mark(object, "output", &call->output);
    if (call->extras)
        add_mark(object, "reread", &call->extras->reread);
    if (call->choice) {
        add_text(object, "algorithm", call->choice->algorithm);
        add_text(object, "protocol", call->choice->protocol);
        add_known(object, "channels", call->choice->channels ?: UNKNOWN_NUMBER);
    }
}

json_t *call_record_json(const struct call *call, const struct record *record,
                         struct symbols *symbols, bool whole_stack)
{
    json_t *object = json_object();
    json_object_set_new(object, "rank",
                        call->rank ? json_integer(call->rank->number) : json_null());
    add_text(object, "call", record_table[call->type].name);
    if (call->member) {
        add_known(object, "comm", call->member->comm->index);
        if (call->member->position != RANK_UNKNOWN)
            add_known(object, "comm_rank", (uint64_t)call->member->position);
    }
    const struct member *parent = parent_member(call, record);
    if (parent)
        add_known(object, "parent", parent->comm->index);
    if (made_comm(call))
        fields_add_json(object, made_comm(call), comm_arguments);
    fields_add_json(object, record, ~tape_ids);
    add_known(object, "step", call->step);
    add_buffer(object, "send_allocation", &call->send);
    add_buffer(object, "recv_allocation", &call->recv);
    add_outcome(object, call);
    json_object_set_new(object, "source", source_json(symbols, call->stack));
    if (whole_stack) {
        g_autoptr(GArray) places = symbols_all_places(symbols, call->stack);
        json_object_set_new(object, "stack", places_json(places));
    }
    return object;
}
