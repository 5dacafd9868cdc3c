#include "tools/analysis/hang/stall.h"

#include "tools/analysis/checks/coverage.h"
#include "tools/analysis/checks/setup.h"
#include "tools/analysis/hang/links.h"
#include "tools/analysis/hang/timeouts.h"
#include "tools/base/words.h"

// The ranks in each role, over all the points of a cause.
struct roles {
    GArray *of_role[PARTICIPANT_UNSEEN + 1];
    const struct wait_point
        *unstarted_at; // the first point with a kernel that never started, or NULL
    uint64_t longest;
    bool given_up; // a watchdog ended the wait
    bool cut;      // a tape stops, so that its rank may have gone on to finish or to fail
    bool untimed;  // the source does not show how long it lasted
};

static struct roles roles_of(const struct waits *waits, const struct cause *cause)
{
    struct roles roles = {0};
    for (size_t i = 0; i < G_N_ELEMENTS(roles.of_role); i++)
        roles.of_role[i] = rank_set_new();
    for (guint i = 0; i < cause->points->len; i++) {
        const struct wait_point *point = cause->points->pdata[i];
        for (uint32_t j = 0; j < point->count; j++) {
            const struct participant *participant = &point->participants[j];
            // A member that cannot be named is still one that was not seen.
            rank_set_add(roles.of_role[participant->role],
                         participant->rank ?: &(struct rank){.number = -1});
            if (participant->role == PARTICIPANT_NOT_STARTED && !roles.unstarted_at)
                roles.unstarted_at = point;
            roles.longest = MAX(roles.longest, participant->waited);
            roles.given_up |= waits_gave_up(waits, participant);
            roles.cut |= participant->call &&
                         waits_end(waits, participant->call->process)->kind == END_UNSEEN;
            roles.untimed |=
                participant->call && !process_shows(participant->call->process, SHOWS_WAITS);
        }
    }
    return roles;
}

static const char *role_words(enum participant_role role)
{
    return role == PARTICIPANT_IN_CALL       ? "never returned from "
           : role == PARTICIPANT_NOT_STARTED ? "never started "
           : role == PARTICIPANT_PASSED      ? "finished "
                                             : "waits in ";
}

static void show_participant(const struct waits *waits, struct finding *finding,
                             const struct participant *participant)
{
    guint shown = finding->calls->len;
    finding_show_call(finding, participant->call, role_words(participant->role));
    if (finding->calls->len > shown)
        ((struct finding_call *)finding->calls->pdata[shown])->held_back =
            (participant->role == PARTICIPANT_NOT_STARTED ||
             participant->role == PARTICIPANT_BEHIND) &&
            !whereabouts_recovered(waits_whereabouts(waits, participant->rank));
}

static char *stall_summary(const struct roles *roles, const struct wait_point *point,
                           const GArray **culprits)
{
    const GArray *unstarted = roles->of_role[PARTICIPANT_NOT_STARTED],
                 *in_call = roles->of_role[PARTICIPANT_IN_CALL];
    struct words call = words_call_on_comm(point->shown);
    if (unstarted->len) {
        // Unless some rank got further, none stands out.
        if (roles->of_role[PARTICIPANT_WAITING]->len || roles->of_role[PARTICIPANT_PASSED]->len ||
            in_call->len)
            *culprits = unstarted;
        return g_strdup_printf("the kernel of %s never started on %s", call.text,
                               words_ranks(unstarted).text);
    }
    if (roles->of_role[PARTICIPANT_UNSEEN]->len)
        return g_strdup_printf("%s never finished, and the trace does not show all its ranks",
                               call.text);
    if (!in_call->len)
        return g_strdup_printf(
            "all ranks entered %s with matching arguments, and it never finished%s", call.text,
            roles->of_role[PARTICIPANT_PASSED]->len ? " on some" : "");
    // Setting up a connection keeps both ends in the call, so only a lone rank is singled out.
    if (in_call->len == 1 && point->count > 1 && !roles->untimed)
        *culprits = in_call;
    return g_strdup_printf("the host call %s never returned on %s", call.text,
                           words_ranks(in_call).text);
}

static struct finding *report_stall(struct diagnosis_state *diagnosis, const struct cause *cause,
                                    const struct roles *roles)
{
    const struct wait_point *point = roles->unstarted_at ?: cause->points->pdata[0];
    const GArray *culprits = NULL, *unseen = roles->of_role[PARTICIPANT_UNSEEN];
    g_autofree char *summary = stall_summary(roles, point, &culprits);
    // A stall is what is left when nothing else explains a wait, so any lost call may be the cause.
    bool has_holes = coverage_has_holes(diagnosis->run);
    bool seen = !has_holes && !unseen->len && !roles->cut && !roles->untimed &&
                (culprits || !roles->unstarted_at);
    enum basis basis = !roles->given_up ? BASIS_TIMING : seen ? BASIS_OBSERVED : BASIS_INFERRED;
    struct finding *finding = diagnosis_add_at(
        diagnosis, is_creation(point->shown->type) ? FINDING_INIT_INCOMPLETE : FINDING_STALLED,
        basis, point, summary);
    for (int role = PARTICIPANT_BEHIND; role >= PARTICIPANT_PASSED; role--)
        for (uint32_t i = 0; i < point->count; i++)
            if (point->participants[i].call && (int)point->participants[i].role == role)
                show_participant(diagnosis->waits, finding, &point->participants[i]);
    if (unseen->len && g_array_index(unseen, int32_t, 0) >= 0)
        finding_detail(finding, "The trace lacks this part of %s, where the cause may be.",
                       words_ranks(unseen).text);
    else if (has_holes)
        finding_detail(finding, "The trace lacks some calls, and the cause may be among them.");
    bool explained = !roles->unstarted_at &&
                     ((!culprits && !unseen->len && setup_explain(diagnosis->setup, finding)) ||
                      links_explain(diagnosis, point, finding));
    if (explained)
        return finding;
    if (culprits)
        claim_against_all(finding, culprits);
    if (roles->unstarted_at)
        finding_next(finding, "look at what else is on that stream: a kernel that does not end, a "
                              "host function, or a GPU in trouble (dmesg shows Xid errors)");
    else if (culprits)
        finding_next(finding, "get the stacks of all threads of %s, with gdb or py-spy --native",
                     words_ranks(culprits).text);
    else if (roles->untimed && !point->lane)
        finding_next(
            finding,
            "if the job hung here, check that the hosts reach each other on the interface that "
            "NCCL chose (NCCL_SOCKET_IFNAME, the firewall), and try NCCL_P2P_DISABLE=1");
    else if (!unseen->len)
        links_advise(point, finding);
    return finding;
}

static void roles_clear(struct roles *roles)
{
    for (size_t i = 0; i < G_N_ELEMENTS(roles->of_role); i++)
        g_array_unref(roles->of_role[i]);
}

bool stall_names_someone(const struct diagnosis_state *diagnosis, const struct cause *cause)
{
    struct roles roles = roles_of(diagnosis->waits, cause);
    bool names = roles.unstarted_at || (roles.of_role[PARTICIPANT_IN_CALL]->len == 1 &&
                                        !roles.of_role[PARTICIPANT_UNSEEN]->len);
    roles_clear(&roles);
    return names;
}

static bool may_be_setting_up(const struct diagnosis_state *diagnosis, const struct cause *cause,
                              const struct roles *roles)
{
    const struct wait_point *point = cause->points->pdata[0];
    return (is_creation(point->shown->type) ||
            (point->place == 0 && roles->of_role[PARTICIPANT_IN_CALL]->len > 1)) &&
           roles->longest < waits_slow_work(diagnosis->waits) && !roles->given_up &&
           !roles->unstarted_at && !roles->untimed;
}

struct finding *stall_claim(struct diagnosis_state *diagnosis, const struct cause *cause)
{
    const struct wait_point *first = cause->points->pdata[0];
    struct finding *timeout = timeouts_claim_stall(diagnosis, first);
    if (timeout)
        return timeout;
    struct roles roles = roles_of(diagnosis->waits, cause);
    // A log that lacks a rank shows nothing about a hang in an operation.
    bool shows = !roles.untimed || !roles.of_role[PARTICIPANT_UNSEEN]->len || !first->lane;
    struct finding *finding = shows ? report_stall(diagnosis, cause, &roles) : NULL;
    if (finding && finding->kind != FINDING_SETUP_MISMATCH &&
        may_be_setting_up(diagnosis, cause, &roles)) {
        const struct wait_point *point = cause->points->pdata[0];
        verdict_note(diagnosis->verdict,
                     "The ranks had been in %s for %s, which setting up can take.",
                     words_call_on_comm(point->shown).text, words_duration(roles.longest).text);
        g_ptr_array_remove(diagnosis->verdict->findings, g_steal_pointer(&finding));
    }
    roles_clear(&roles);
    return finding;
}
