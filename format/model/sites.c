// Keeps the places where ranks were left waiting, and works out each rank's part there.
#include "format/model/sites.h"

enum { BLOCKED_MAX = 1024, PARTIES_MAX = 1 << 23 };

// A tape that ends this long before its peers stopped finishing shared operations was cut.
static const uint64_t OUTRUN_LIMIT = 3 * G_USEC_PER_SEC / 2;
static const uint64_t HEARTBEAT = G_USEC_PER_SEC;

struct lane_waits {
    struct site *tail; // its first match with a call that was never made
    uint64_t outrun;   // for how long after that the others still finished operations
};

// Host calls that all members of a communicator must make.
enum meeting { MEETING_SPLIT, MEETING_WINDOW, MEETING_DEVICE, MEETING_END, MEETING_INIT, MEETINGS };

struct tally {
    uint64_t made[MEETINGS];
    bool left;
    const struct stack *left_at;
};

static void site_free(void *pointer)
{
    struct site *site = pointer;
    for (uint32_t i = 0; i < site->count; i++)
        call_release(site->parties[i].call);
    g_free(site);
}

struct waits *waits_new(const struct run *run, uint64_t patience)
{
    struct waits *waits = g_new(struct waits, 1);
    *waits = (struct waits){
        .run = run,
        .patience = patience,
        .ranks = g_new0(struct rank_waits, run->rank_count),
        .lanes = g_new0(struct lane_waits, run_lane_count(run)),
        .sites = g_ptr_array_new_with_free_func(site_free),
        .site_of = g_hash_table_new(NULL, NULL),
        .tallies = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .joining = g_ptr_array_new_with_free_func(call_release_notify),
    };
    return waits;
}

void waits_free(struct waits *waits)
{
    if (!waits)
        return;
    for (size_t i = 0; i < waits->run->rank_count; i++) {
        struct rank_waits *rank = &waits->ranks[i];
        call_release(rank->whereabouts.last_operation);
        call_release(rank->whereabouts.abort);
        g_clear_pointer(&rank->blocked, g_ptr_array_unref);
    }
    g_clear_pointer(&waits->causes, g_ptr_array_unref);
    g_ptr_array_unref(waits->sites);
    g_ptr_array_unref(waits->joining);
    g_hash_table_unref(waits->site_of);
    g_hash_table_unref(waits->tallies);
    g_free(waits->ranks);
    g_free(waits->lanes);
    g_free(waits);
}

const struct whereabouts *waits_whereabouts(const struct waits *waits, const struct rank *rank)
{
    return &waits->ranks[rank->index].whereabouts;
}

bool waits_has_left(const struct waits *waits, const struct member *member,
                    const struct stack **where)
{
    const struct tally *tally = g_hash_table_lookup(waits->tallies, member);
    *where = tally ? tally->left_at : NULL;
    return tally && tally->left;
}

// Calls

static enum meeting meeting_of(const struct call *call)
{
    switch (call->type) {
    case RECORD_COMM_SPLIT:
        return MEETING_SPLIT;
    case RECORD_WINDOW_REGISTER:
        return MEETING_WINDOW;
    case RECORD_DEV_COMM_CREATE:
        return MEETING_DEVICE;
    case RECORD_COMM_FINALIZE:
    case RECORD_COMM_DESTROY:
    case RECORD_COMM_ABORT:
        return MEETING_END;
    default:
        return is_creation(call->type) ? MEETING_INIT : MEETINGS;
    }
}

static const struct member *meeting_member(const struct call *call)
{
    return call->type == RECORD_COMM_SPLIT ? call_parent(call) : call->member;
}

static struct tally *tally_of(struct waits *waits, const struct member *member)
{
    struct tally *tally = g_hash_table_lookup(waits->tallies, member);
    if (!tally)
        g_hash_table_insert(waits->tallies, (void *)member, tally = g_new0(struct tally, 1));
    return tally;
}

static void count_meeting(struct waits *waits, const struct call *call)
{
    enum meeting meeting = meeting_of(call);
    if (call->type == RECORD_ASYNC_RESULT && call->member && call->result != NCCL_IN_PROGRESS)
        tally_of(waits, call->member)->made[MEETING_INIT] = 1;
    if (meeting == MEETINGS || !meeting_member(call) || call_failed(call))
        return;
    struct tally *tally = tally_of(waits, meeting_member(call));
    if (meeting == MEETING_INIT && call->state == CALL_FINISHED && !call->member->operations &&
        call->result == NCCL_IN_PROGRESS)
        g_ptr_array_add(waits->joining, (void *)call_hold(call));
    else if (meeting == MEETING_SPLIT && call->sequence != UNKNOWN_NUMBER)
        tally->made[meeting] = call->sequence + 1;
    else if (meeting == MEETING_INIT || meeting == MEETING_END)
        tally->made[meeting] = meeting == MEETING_END || call->state == CALL_FINISHED;
    else
        tally->made[meeting]++;
    if (meeting == MEETING_END && call->type != RECORD_COMM_ABORT && !call->after_abort &&
        !tally->left) {
        tally->left = true;
        tally->left_at = call->stack;
    }
}

static void note_blocked(struct waits *waits, const struct call *call)
{
    struct rank_waits *rank = &waits->ranks[call->rank->index];
    if (!rank->blocked)
        rank->blocked = g_ptr_array_new_with_free_func(call_release_notify);
    if (rank->blocked->len == BLOCKED_MAX)
        return;
    g_ptr_array_add(rank->blocked, (void *)call_hold(call));
    rank->whereabouts.blocked_in = call;
}

// Whether its thread was inside the call at the end, or when the process aborted.
static bool blocks_host(const struct call *call)
{
    if ((call->state != CALL_CALLED && call->state != CALL_ABORTED) || call->after_abort)
        return false;
    return !call->operation || !call->returned ||
           (call->state == CALL_ABORTED && call->left >= call->aborted && !call->launch);
}

void waits_see_call(struct waits *waits, const struct call *call)
{
    if (!call->rank)
        return;
    struct whereabouts *whereabouts = &waits->ranks[call->rank->index].whereabouts;
    enum record_class class = record_table[call->type].class;
    if (call->state != CALL_FINISHED && blocks_host(call))
        note_blocked(waits, call);
    if (class == CLASS_OPERATION && !call->after_abort && !call->capture) {
        call_release(whereabouts->last_operation);
        whereabouts->last_operation = call_hold(call);
    } else if (class == CLASS_NCCL || class == CLASS_NOTICE) {
        count_meeting(waits, call);
        if (call->after_abort && !whereabouts->abort)
            whereabouts->abort = call_hold(call);
    }
}

// Matches

static struct site *site_new(struct waits *waits, const struct comm *comm, uint32_t count)
{
    if (waits->parties + count > PARTIES_MAX)
        return NULL;
    waits->parties += count;
    struct site *site = g_malloc0(sizeof *site + count * sizeof *site->parties);
    site->comm = comm;
    site->count = count;
    site->order = site->place = site->sequence = UNKNOWN_NUMBER;
    g_ptr_array_add(waits->sites, site);
    return site;
}

static void seat(struct waits *waits, struct site *site, struct party *party,
                 const struct call *call)
{
    party->call = call_hold(call);
    party->rank = call->rank;
    g_hash_table_insert(waits->site_of, (void *)call, site);
}

static uint64_t later(uint64_t time, uint64_t other)
{
    return other == UNKNOWN_NUMBER ? time : MAX(time, other);
}

static uint64_t elapsed(uint64_t from, uint64_t to)
{
    return to > from ? to - from : 0;
}

static uint64_t arrival(const struct call *call)
{
    return later(later(call->process->first_time, call->entered), call->seen_reached);
}

static struct site *keep_match(struct waits *waits, const struct match *match)
{
    struct site *site = site_new(waits, match->lane->comm, match->size);
    if (!site)
        return NULL;
    site->lane = match->lane;
    site->order = match->order;
    site->place = match->place;
    site->sequence = match->sequence;
    for (uint32_t slot = 0; slot < match->size; slot++) {
        struct party *party = &site->parties[slot];
        const struct call *call = match->calls[slot];
        party->member = lane_member(match->lane, slot);
        party->rank = party->member->rank;
        party->role = match_never_made(match, slot) ? PARTY_ABSENT : PARTY_UNSEEN;
        if (!call)
            continue;
        seat(waits, site, party, call);
        uint64_t previous = waits->ranks[call->rank->index].progress ?: call->process->first_time;
        party->idle = elapsed(previous, arrival(call));
    }
    return site;
}

static bool lacks_a_call(const struct match *match)
{
    for (uint32_t slot = 0; !match->lane->even && slot < match->size; slot++)
        if (!match->calls[slot] && match_never_made(match, slot))
            return true;
    return false;
}

// Whether the call is at the head of its queue and stuck there, or has its host stuck.
static bool is_frontier(const struct call *call)
{
    return call_is_unfinished(call) && !call->after_abort &&
           (!node_of(call)->blocker || blocks_host(call) || call->state == CALL_CALLED);
}

static bool needs_everyone(enum record_type type)
{
    return type == RECORD_ALL_REDUCE || type == RECORD_ALL_GATHER ||
           type == RECORD_REDUCE_SCATTER || type == RECORD_ALL_TO_ALL;
}

// Returns whether any call is at a frontier.
static bool note_progress(struct waits *waits, const struct match *match)
{
    bool frontier = false;
    for (uint32_t i = 0; i < match->present; i++) {
        const struct call *call = match->made[i];
        uint64_t *progress = &waits->ranks[call->rank->index].progress;
        if (call->state != CALL_FINISHED)
            frontier |= is_frontier(call);
        else if (call->aborted == UNKNOWN_NUMBER && !call->after_abort)
            *progress = later(*progress, call->seen_finished);
    }
    return frontier;
}

void waits_see_match(struct waits *waits, const struct match *match)
{
    bool frontier = note_progress(waits, match);
    if (match->finished)
        return;
    struct lane_waits *lane = &waits->lanes[match->lane->index];
    bool is_tail = !lane->tail && match->present < match->size && lacks_a_call(match);
    struct site *site = frontier || is_tail ? keep_match(waits, match) : NULL;
    if (is_tail)
        lane->tail = site;
    const struct call *first = match->first;
    if (lane->tail && first->state == CALL_FINISHED && needs_everyone(first->type) &&
        first->seen_finished != UNKNOWN_NUMBER &&
        lane->tail->parties[first->member->position].call) {
        const struct call *then = lane->tail->parties[first->member->position].call;
        lane->outrun = MAX(lane->outrun, elapsed(then->seen_finished, first->seen_finished));
    }
}

// Roles

static bool is_closing_group(const struct waits *waits, const struct call *call)
{
    for (size_t i = 0; i < call->process->rank_count; i++) {
        const GPtrArray *blocked = waits->ranks[call->process->ranks[i]->index].blocked;
        for (guint j = 0; blocked && j < blocked->len; j++) {
            const struct call *other = blocked->pdata[j];
            if (other->type == RECORD_GROUP_END && other->thread == call->thread &&
                other->position > call->position)
                return true;
        }
    }
    return false;
}

static enum party_role role_of(const struct waits *waits, const struct site *site,
                               const struct call *call)
{
    bool is_tail = waits->lanes[site->lane->index].tail == site;
    if (call->after_abort)
        return PARTY_ABSENT;
    if (call->state == CALL_FINISHED || (call->state == CALL_UNKNOWN && !is_tail))
        return PARTY_PASSED;
    // An import knows neither streams nor whether an operation started.
    if (call->state == CALL_UNKNOWN || call->process->origin == PROCESS_IMPORTED)
        return PARTY_WAITING;
    bool closing = call->group && !call->input.seen && is_closing_group(waits, call);
    if (call->state == CALL_CALLED && call->returned && !closing)
        return PARTY_ABSENT;
    if (node_of(call)->blocker)
        return PARTY_BEHIND;
    if (closing || blocks_host(call) || call->state == CALL_CALLED)
        return PARTY_IN_CALL;
    return call->input.seen || node_of(call)->vague ? PARTY_WAITING : PARTY_NOT_STARTED;
}

// A rank that goes on finishing other operations is not waiting yet, unless its host is.
static uint64_t wait_start(const struct waits *waits, const struct call *call)
{
    const struct rank_waits *rank = &waits->ranks[call->rank->index];
    uint64_t start = rank->progress <= call->aborted ? rank->progress : 0;
    for (guint i = 0; rank->blocked && i < rank->blocked->len; i++) {
        const struct call *host = rank->blocked->pdata[i];
        if (host == call)
            start = 0;
        const struct node *blocker = node_of(host)->blocker;
        if (blocker && &blocker->call == call)
            start = MIN(start, later(0, host->entered));
    }
    return MAX(start, arrival(call));
}

static uint64_t wait_end(const struct call *call, uint64_t otherwise)
{
    return call->aborted != UNKNOWN_NUMBER ? call->aborted : otherwise;
}

uint64_t party_lifetime(const struct waits *waits, const struct party *party)
{
    const struct call *call = party->call;
    return elapsed(wait_start(waits, call), wait_end(call, call->process->last_time));
}

static void time_party(const struct waits *waits, struct party *party)
{
    const struct call *call = party->call;
    // Only a heartbeat vouches that the GPU made no progress.
    uint64_t end =
        party->role == PARTY_IN_CALL ? call->process->last_time : call->process->last_heartbeat;
    if (party_waits(party) && call->process->timed && call->process->origin != PROCESS_IMPORTED)
        party->waited = elapsed(wait_start(waits, call), wait_end(call, end));
}

// A rank that turned up only when another had given up was absent at the time that matters.
static void find_latecomers(const struct waits *waits, struct site *site)
{
    const struct party *quitter = NULL;
    for (uint32_t i = 0; i < site->count; i++) {
        const struct party *party = &site->parties[i];
        if (party->role == PARTY_WAITING && party->call->state == CALL_ABORTED &&
            party->waited >= waits->patience && (!quitter || party->idle < quitter->idle))
            quitter = party;
    }
    for (uint32_t i = 0; quitter && i < site->count; i++) {
        struct party *party = &site->parties[i];
        if (party->call && party->role != PARTY_BEHIND &&
            party->idle >= quitter->idle + MAX(quitter->waited - HEARTBEAT, waits->patience)) {
            party->role = PARTY_ABSENT;
            party->waited = 0;
        }
    }
}

static void sum_up(struct waits *waits, struct site *site)
{
    bool waits_without_clock = false;
    for (uint32_t i = 0; i < site->count; i++) {
        const struct party *party = &site->parties[i];
        bool in_nccl = party->role == PARTY_WAITING || party->role == PARTY_IN_CALL;
        site->absent += party->role == PARTY_ABSENT;
        if (party->call && (!site->shown || (in_nccl && party->waited > site->longest)))
            site->shown = party->call;
        if (in_nccl)
            site->longest = MAX(site->longest, party->waited);
        waits_without_clock |= in_nccl && party->call->process->origin == PROCESS_IMPORTED;
    }
    site->hung = site->longest >= waits->patience || waits_without_clock;
    waits->longest = MAX(waits->longest, site->longest);
}

static void judge_match(struct waits *waits, struct site *site)
{
    bool outrun = waits->lanes[site->lane->index].outrun > OUTRUN_LIMIT;
    for (uint32_t i = 0; i < site->count; i++) {
        struct party *party = &site->parties[i];
        if (party->call) {
            party->role = role_of(waits, site, party->call);
            time_party(waits, party);
        } else if (party->role == PARTY_ABSENT && outrun &&
                   party->rank->process->status.end == TAPE_END_UNKNOWN) {
            party->role = PARTY_UNSEEN;
        }
    }
    find_latecomers(waits, site);
}

// Meetings

static uint64_t times_made(const struct waits *waits, const struct member *member,
                           enum meeting meeting)
{
    const struct tally *tally = g_hash_table_lookup(waits->tallies, member);
    return tally ? tally->made[meeting] : 0;
}

static bool has_formed(const struct waits *waits, const struct comm *comm)
{
    for (uint32_t i = 0; i < comm->size; i++)
        if (comm->members[i].operations || times_made(waits, &comm->members[i], MEETING_INIT))
            return true;
    return false;
}

static struct site *meeting_new(struct waits *waits, const struct member *caller,
                                enum meeting meeting)
{
    const struct comm *comm = caller->comm;
    struct site *site = site_new(waits, comm, comm->size + (uint32_t)comm->stray_count);
    uint64_t needed = times_made(waits, caller, meeting);
    bool joining = meeting == MEETING_INIT && !has_formed(waits, comm);
    for (uint32_t i = 0; site && i < site->count; i++) {
        const struct member *member =
            i < comm->size ? &comm->members[i] : &comm->strays[i - comm->size];
        const struct process *process = member->rank ? member->rank->process : NULL;
        enum party_role role = PARTY_PASSED;
        if (!member_observed(member))
            role = joining && member->rank ? PARTY_ABSENT : PARTY_UNSEEN;
        else if (meeting != MEETING_INIT && times_made(waits, member, meeting) < needed)
            role = facts_of(process)->lost_calls ? PARTY_UNSEEN : PARTY_ABSENT;
        if (role == PARTY_ABSENT && process && !process_end_is_known(process))
            role = PARTY_UNSEEN;
        site->parties[i] = (struct party){.member = member, .rank = member->rank, .role = role};
    }
    return site;
}

static void join_meeting(struct waits *waits, GHashTable *meetings, const struct call *call)
{
    enum meeting meeting = meeting_of(call);
    const struct member *member = meeting == MEETINGS ? NULL : meeting_member(call);
    if (!member || call->type == RECORD_COMM_ABORT || node_of(call)->blocker)
        return;
    const struct comm *comm = member->comm;
    uint64_t round = meeting == MEETING_INIT ? 0 : times_made(waits, member, meeting);
    void *key = GSIZE_TO_POINTER(hash_mix(hash_mix(comm->index, round), meeting));
    struct site *site = g_hash_table_lookup(meetings, key) ?: meeting_new(waits, member, meeting);
    if (!site)
        return;
    g_hash_table_insert(meetings, key, site);
    bool seated =
        (uint32_t)member->position < comm->size && member == &comm->members[member->position];
    struct party *party = &site->parties[seated ? (size_t)member->position
                                                : comm->size + (size_t)(member - comm->strays)];
    if (party->call)
        return;
    seat(waits, site, party, call);
    bool in_open_group =
        call->state == CALL_CALLED && call->returned && !is_closing_group(waits, call);
    party->role = in_open_group ? PARTY_ABSENT : PARTY_IN_CALL;
    time_party(waits, party);
}

static void find_meetings(struct waits *waits)
{
    for (guint i = 0; i < waits->joining->len; i++) {
        const struct call *call = waits->joining->pdata[i];
        if (!times_made(waits, call->member, MEETING_INIT) && !call->after_abort &&
            !(call->process->exited && !call->process->exit_status))
            note_blocked(waits, call);
    }
    g_autoptr(GHashTable) meetings = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < waits->run->rank_count; i++)
        for (guint j = 0; waits->ranks[i].blocked && j < waits->ranks[i].blocked->len; j++)
            join_meeting(waits, meetings, waits->ranks[i].blocked->pdata[j]);
}

const GPtrArray *waits_finish(struct waits *waits)
{
    for (guint i = 0; i < waits->sites->len; i++)
        judge_match(waits, waits->sites->pdata[i]);
    find_meetings(waits);
    bool import_lacks_a_call = false;
    for (guint i = 0; i < waits->sites->len; i++) {
        struct site *site = waits->sites->pdata[i];
        sum_up(waits, site);
        import_lacks_a_call |= site->hung && site->absent && site->longest < waits->patience;
    }
    // An import's unfinished calls may be stale, so they count only where no call is missing.
    for (guint i = 0; import_lacks_a_call && i < waits->sites->len; i++) {
        struct site *site = waits->sites->pdata[i];
        site->hung &= site->absent || site->longest >= waits->patience;
    }
    return waits->sites;
}
