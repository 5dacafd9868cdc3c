"""Verdicts on made-up traces, where times, gaps and the ends of tapes can be set exactly."""

import pytest

from support.tapes import MINUTE, Tape, job_of, write_tapes

pytestmark = pytest.mark.sim

SECOND = 1_000_000
REACHED, FINISHED = 0, 1
DAMAGE, DROPPED = 9, 10


@pytest.fixture
def diagnose(machine, nccltape, tmp_path):
    def verdict(tapes, *options):
        folder = tmp_path / f"trace{len(list(tmp_path.iterdir()))}"
        return nccltape.verdict("diagnose", write_tapes(machine, folder, tapes), *options)

    return verdict


def line(number):
    return (("train.py", number, "step"),)


def warm_up(tape):
    for _ in range(3):
        tape.run()


def die(tape):
    tape.end = "killed"


def stop_after(tape, microseconds):
    tape.now += microseconds
    tape.idle(0)


def peer_dies(culprit, wait):
    def program(tape):
        warm_up(tape)
        if tape.rank == culprit:
            die(tape)
            return
        tape.hang()
        stop_after(tape, wait)

    return program


# Sequences. A letter is a call site; a capital is also another size.


def spelled(*words):
    """Each rank makes its word's calls. They finish for as long as all ranks make alike ones."""
    shortest = min(map(len, words))
    sizes = [[letter if letter.isupper() else "" for letter in word] for word in words]
    stuck = next((i for i in range(shortest) if len({size[i] for size in sizes}) > 1), shortest)

    def program(tape):
        word = words[tape.rank]
        for index, letter in enumerate(word):
            call = tape.run if index < stuck else tape.hang if index == stuck else tape.issue
            call(at=line(ord(letter)), count=ord(letter) if letter.isupper() else 8)
        tape.idle(10)

    return job_of(len(words), program)


@pytest.mark.parametrize(
    "usual, odd, kind, sequence",
    [
        ("abcabcabc", "abcacabc", "missing_call", 4),
        ("abc" * 400, "abcac" + "abc" * 398, "missing_call", 4),
        ("abcdeabcde", "aeabcde", "missing_call", 1),
        ("ABCABC", "ABCAC", "missing_call", 4),
        ("ABCABCABC", "ABCABCABA", "missing_call", 8),
        ("ABCABCD", "ABCBCDAB", "missing_call", 3),
        ("AAABgAAAB", "AAABmg", "extra_call", 4),
        ("aaaaa", "aamaaa", "extra_call", 2),
        ("AAAAA", "AAMAAA", "extra_call", 2),
        ("ABCABC", "ABCBAC", "order_mismatch", 3),
        ("ABABAB", "BABABA", "order_mismatch", 0),
        ("ABCDE", "DBCAE", "order_mismatch", 0),
        ("abcabc", "abcbac", "order_mismatch", 3),
        ("AAAAA", "AAMAA", "argument_mismatch", 2),
        ("ABC", "ABM", "argument_mismatch", 2),
    ],
    ids=lambda value: str(value)[:12],
)
def test_the_edit_is_found_where_it_was_made(diagnose, usual, odd, kind, sequence):
    finding = diagnose(spelled(usual, usual, odd, usual)).finding
    assert (finding["kind"], finding["culprits"], finding["sequence"]) == (kind, [2], sequence)


@pytest.mark.parametrize(
    "first, second, blame",
    [
        ("abcabcabc", "abcacabc", ("missing_call", [1])),
        ("abcacabc", "abcabcabc", ("missing_call", [0])),
        ("ababMabab", "abababab", ("extra_call", [0])),
        ("ABCABC", "ABCBAC", ("order_mismatch", [1])),
        ("AAAAM", "AAAM", ("missing_call", [])),
        ("ABC", "BAC", ("order_mismatch", [])),
        ("A", "B", ("argument_mismatch", [])),
    ],
)
def test_of_two_ranks_only_their_past_tells(diagnose, first, second, blame):
    assert diagnose(spelled(first, second)).blame == [blame]


@pytest.mark.parametrize(
    "words", [("abbb", "babb", "bbab", "bbba"), ("ab", "ba"), ("xyxy", "abab", "abab")]
)
def test_ranks_may_make_one_call_from_different_places(diagnose, words):
    assert diagnose(spelled(*words)).blame == []


def test_a_count_of_zero_on_one_rank_is_a_mismatch(diagnose):
    def program(tape):
        for step in range(4):
            if tape.rank == 1 and step == 1:
                tape.issue(count=0)
            else:
                (tape.hang if step == 3 and tape.rank != 1 else tape.run)()
        tape.idle()

    finding = diagnose(job_of(3, program)).finding
    assert (finding["kind"], finding["culprits"]) == ("argument_mismatch", [1])
    assert finding["sequence"] == 1


@pytest.mark.parametrize(
    "ranks, count, syncs_first, kind",
    [
        (3, 1, True, "extra_call"),
        (2, 1, True, "extra_call"),
        (3, 1024, False, "extra_call"),
        (3, 1024, True, "argument_mismatch"),
    ],
)
def test_a_rank_that_waits_for_its_own_extra_call(diagnose, ranks, count, syncs_first, kind):
    def program(tape):
        for _ in range(3):
            tape.call("StreamSynchronize", stream=1)
            tape.run()
        if tape.rank or syncs_first:
            tape.call("StreamSynchronize", stream=1)
        tape.hang(**({} if tape.rank else {"count": count, "at": line(88)}))
        tape.idle()

    assert diagnose(job_of(ranks, program)).blame == [(kind, [0])]


def ring(tape, size, count=8):
    return [
        {"call": "Send", "peer": (tape.rank + 1) % size, "count": count},
        {"call": "Recv", "peer": (tape.rank - 1) % size, "count": count},
    ]


def test_a_rank_that_disagrees_with_both_neighbours_is_one_finding(diagnose):
    def program(tape):
        tape.group(ring(tape, 5, 9 if tape.rank == 3 else 8), 100)
        tape.exit()

    assert diagnose(job_of(5, program)).blame == [("argument_mismatch", [3])]


@pytest.mark.parametrize(
    "usual_peers, blame", [([1], ("argument_mismatch", [0])), ([2, 1], ("rank_absent", [2]))]
)
def test_a_send_to_a_rank_that_does_not_answer(diagnose, usual_peers, blame):
    def program(tape):
        for peer in usual_peers * 3:
            if tape.rank in (0, peer):
                tape.run("Recv" if tape.rank else "Send", peer=0 if tape.rank else peer)
        if tape.rank < 2:
            tape.hang("Recv" if tape.rank else "Send", peer=0 if tape.rank else 2)
        tape.idle()

    assert diagnose(job_of(3, program)).blame == [blame]


@pytest.mark.parametrize("steps, kind", [(3, "missing_call"), (5, "extra_call")])
def test_a_rank_with_more_or_fewer_batches(diagnose, steps, kind):
    def program(tape):
        own, shared = steps if tape.rank == 2 else 4, min(steps, 4)
        for _ in range(shared):
            tape.run()
        if own == shared:
            tape.exit()
            return
        tape.hang()
        tape.idle()

    assert diagnose(job_of(4, program)).blame == [(kind, [2])]


# Waits


@pytest.mark.parametrize(
    "wait, blame", [(SECOND * 19 // 10, []), (SECOND * 21 // 10, [("rank_absent", [1])])]
)
def test_a_wait_of_two_seconds_is_a_hang(diagnose, wait, blame):
    assert diagnose(job_of(3, peer_dies(1, wait))).blame == blame


def test_a_rank_that_died_inside_the_call(diagnose):
    def program(tape):
        warm_up(tape)
        tape.hang()
        stop_after(tape, 1000 if tape.rank == 2 else MINUTE)

    assert diagnose(job_of(3, program)).blame == [("rank_absent", [2])]


def test_the_first_to_be_killed_in_a_stall_is_not_blamed(diagnose):
    def program(tape):
        tape.hang()
        stop_after(tape, SECOND * (3 + 2 * tape.rank) // 2)

    assert diagnose(job_of(2, program)).blame == [("stalled", [])]


def test_a_dead_host_is_one_finding(diagnose):
    def program(tape):
        peer_dies(tape.rank if tape.rank // 8 == 2 else -1, MINUTE)(tape)

    finding = diagnose(job_of(64, program)).finding
    assert finding["culprits"] == list(range(16, 24))
    assert len(finding["waiting"]) == 56


def test_a_waiter_that_was_killed_early_is_not_blamed(diagnose):
    def program(tape):
        peer_dies(1, 1000 if tape.rank == 0 else MINUTE)(tape)

    assert diagnose(job_of(3, program)).blame == [("rank_absent", [1])]


def test_a_waiter_that_left_on_a_remote_error_is_not_blamed(diagnose):
    def program(tape):
        peer_dies(1, 1000 if tape.rank == 0 else MINUTE)(tape)
        if tape.rank == 0:
            tape.add("AsyncResult", thread=1, time=tape.now, comm=1, result=6)
            tape.call("CommAbort", comm=1)

    assert diagnose(job_of(3, program)).blame == [("rank_absent", [1])]


def test_remote_errors_of_a_job_that_is_being_stopped(diagnose):
    def program(tape):
        peer_dies(1, 1000)(tape)
        if tape.rank != 1:
            tape.add("AsyncResult", thread=1, time=tape.now, comm=1, result=6)

    verdict = diagnose(job_of(3, program))
    assert verdict.blame == []
    assert "ncclRemoteError" in str(verdict["notes"])


def test_a_rank_that_came_after_the_others_gave_up(diagnose):
    def program(tape):
        warm_up(tape)
        if tape.rank == 1:
            tape.idle(700)
        tape.hang()
        tape.idle(600)
        tape.call("CommAbort", comm=1)
        tape.mark(4, FINISHED, tape.now)

    assert diagnose(job_of(3, program)).blame == [("rank_absent", [1])]


def test_a_deadlock_that_an_abort_loosened(diagnose):
    def program(tape):
        tape.comm(2, tape.rank, 2)
        tape.hang(comm=1 + tape.rank)
        second = tape.issue(comm=2 - tape.rank)
        tape.idle(600 + tape.rank)
        if tape.rank == 0:
            tape.call("CommAbort", comm=1)
            tape.mark(second, REACHED, tape.now)
            tape.mark(second, FINISHED, tape.now)
        else:
            tape.mark(1, FINISHED, tape.now)
            tape.mark(second, REACHED, tape.now)
            stop_after(tape, 1000)

    assert diagnose(job_of(2, program)).blame == [("deadlock", [])]


def test_ranks_that_connect_in_the_end_of_a_group_are_waiting(diagnose):
    def program(tape):
        warm_up(tape)
        if tape.rank != 2:
            tape.call("GroupStart")
            operation = tape.issue(group=4)
            tape.add("GroupEnd", thread=1, time=tape.now, group=4)
            tape.mark(operation, REACHED, tape.now)
        tape.idle(10)

    assert diagnose(job_of(4, program)).blame == [("rank_absent", [2])]


def test_a_ring_of_groups_leads_to_the_rank_that_left(diagnose):
    def program(tape):
        tape.group(ring(tape, 6), 100)
        if tape.rank == 4:
            die(tape)
            return
        tape.group(ring(tape, 6), 100)
        del tape.records[-2:]
        tape.idle()

    finding = diagnose(job_of(6, program)).finding
    assert (finding["culprits"], finding["waiting"]) == ([4], [0, 1, 2, 3, 5])


def connecting(tape, calls):
    """A group whose end blocks on the host, after its input marks."""
    tape.group(calls, 100)
    del tape.records[-len(calls) :]
    del tape.records[-len(calls) - 1]
    tape.idle()


def test_a_rank_with_its_neighbours_swapped(diagnose):
    def program(tape):
        send, receive = ring(tape, 4)
        if tape.rank == 2:
            send["peer"], receive["peer"] = receive["peer"], send["peer"]
        connecting(tape, [send, receive])

    assert diagnose(job_of(4, program)).blame == [("argument_mismatch", [2])]


def test_ranks_that_are_connecting_to_an_absent_one_are_waiting(diagnose):
    def program(tape):
        connecting(tape, ring(tape, 6)) if tape.rank != 4 else tape.idle()

    assert diagnose(job_of(6, program)).blame == [("rank_absent", [4])]


def test_a_group_that_is_never_ended(diagnose):
    def program(tape):
        warm_up(tape)
        if tape.rank == 1:
            tape.call("GroupStart")
            tape.issue(group=4)
            tape.issue(group=4, count=5)
        else:
            tape.hang()
            tape.issue()
        tape.idle()

    assert diagnose(job_of(3, program)).blame == [("misuse", [1])]


@pytest.mark.parametrize("callers, culprits", [((0, 1, 3), [2]), ((0, 1), []), ((3,), [3])])
def test_ranks_that_go_past_a_split(diagnose, callers, culprits):
    def program(tape):
        warm_up(tape)
        if tape.rank in callers:
            tape.add("CommSplit", thread=1, time=tape.now, parent=1, sequence=0)
        else:
            tape.hang()
        tape.idle()

    assert diagnose(job_of(4, program)).blame == [("init_incomplete", culprits)]


def test_a_stage_that_leaves_both_neighbours_waiting(diagnose):
    def program(tape):
        if tape.rank in (1, 3):
            tape.hang("Send" if tape.rank == 1 else "Recv", peer=2)
            tape.issue()
        else:
            tape.hang()
        tape.add("StreamSynchronize", thread=1, time=tape.now, stream=1)
        tape.idle()

    assert diagnose(job_of(4, program)).blame == [("deadlock", [2])]


def test_a_receive_may_stay_posted_while_work_goes_on(diagnose):
    def program(tape):
        tape.comm(2, tape.rank, 2)
        if tape.rank == 0:
            tape.hang("Recv", comm=2, peer=1)
            next(each for each in tape.records if each["record"] == "Recv")["stream"] = 2
        for _ in range(5):
            tape.idle(1)
            tape.run()
        tape.idle(0)
        tape.call("CommAbort", comm=2)
        tape.exit()

    assert diagnose(job_of(2, program)).blame == []


def test_an_unwatched_graph_is_stuck_at_any_of_its_operations(diagnose):
    def program(tape):
        if tape.rank < 2:
            tape.comm(2, tape.rank, 2)
        if tape.rank == 2:
            tape.idle()
            return
        for comm in (2, 1):
            operation = tape.issue(comm=comm, launch=99)
            tape.records.pop()
            tape.add("Progress", operation=operation, phase=3, reason=6)
        tape.idle()

    assert diagnose(job_of(3, program)).blame == [("rank_absent", [2])]


@pytest.mark.parametrize("seconds, blame", [(9, []), (600, [("init_incomplete", [])])])
def test_making_a_communicator_may_take_a_while(diagnose, seconds, blame):
    def program(tape):
        tape.records.pop()
        tape.idle(seconds)

    assert diagnose(job_of(3, program)).blame == blame


@pytest.mark.parametrize("lives, says", [(5, "died"), (600, "busy elsewhere")])
def test_a_rank_that_went_on_for_a_while(diagnose, lives, says):
    def program(tape):
        warm_up(tape)
        if tape.rank != 1:
            tape.hang()
        tape.idle(lives if tape.rank == 1 else 600)

    assert says in diagnose(job_of(3, program)).finding["summary"]


def test_a_count_that_wrapped_in_32_bits(diagnose):
    def program(tape):
        tape.hang("AllGather", count=-(2**31))
        tape.idle()

    assert diagnose(job_of(2, program)).blame == [("bad_buffer", [0, 1])]


@pytest.mark.parametrize("exits_first, blame", [(True, []), (False, [("call_failed", [0])])])
def test_the_driver_may_fail_calls_during_exit(diagnose, exits_first, blame):
    def program(tape):
        warm_up(tape)
        if exits_first:
            tape.add("Exit", thread=1, time=tape.now, result=0)
        tape.call("CommDestroy", comm=1)
        tape.records[-1]["result"] = 1

    assert diagnose(job_of(1, program)).blame == blame


# What is not in the trace


def test_a_missing_tape_is_no_fault(diagnose):
    tapes = job_of(4, lambda tape: (warm_up(tape), tape.exit()))
    verdict = diagnose(tapes[:2] + tapes[3:])
    assert verdict.blame == []
    assert verdict["coverage"]["missing_ranks"] == [2]


def test_a_missing_tape_is_not_blamed_for_a_hang(diagnose):
    finding = diagnose(job_of(3, peer_dies(2, MINUTE))[:2]).finding
    assert (finding["kind"], finding["certainty"], finding["culprits"]) == (
        "stalled",
        "suspect",
        [],
    )


def test_a_tape_that_ends_in_damage_is_not_blamed(diagnose):
    tapes = job_of(3, peer_dies(2, MINUTE))
    tapes[2].add("Gap", reason=DAMAGE)
    assert diagnose(tapes).finding["culprits"] == []


def test_a_tape_that_was_copied_too_early_is_not_blamed(diagnose):
    def program(tape):
        warm_up(tape)
        if tape.rank == 1:
            tape.end = "unknown"
            return
        for _ in range(5):
            tape.idle(1)
            tape.run()
        tape.hang()
        tape.idle()

    assert diagnose(job_of(3, program)).finding["culprits"] == []


@pytest.mark.parametrize("reason, says", [(DAMAGE, "damaged"), (DROPPED, "dropped")])
def test_calls_are_matched_across_gaps(diagnose, reason, says):
    def program(tape):
        start = len(tape.records)
        for step in range(20):
            if step == 3 * tape.rank and step:
                kept = [each for each in tape.records[start:] if "id" in each]
                tape.records[start:] = [{"record": "Gap", "reason": reason}, *kept]
            tape.run(count=100 + step + (tape.rank == 1 and step == 15))
        tape.exit()

    verdict = diagnose(job_of(4, program))
    assert verdict.blame == [("argument_mismatch", [1])]
    assert verdict.finding["sequence"] == 15
    assert says in str(verdict["coverage"]["limits"])


def test_a_gap_inside_a_group_makes_no_circle(diagnose):
    def program(tape):
        tape.group(ring(tape, 2), 100)
        receive = next(i for i, each in enumerate(tape.records) if each["record"] == "Recv")
        tape.records.insert(receive, {"record": "Gap", "reason": 4})
        tape.exit()

    assert diagnose(job_of(2, program)).blame == []


def test_restarts_with_one_lineage_are_told_apart(diagnose):
    first = job_of(3, peer_dies(1, MINUTE), job=1)
    second = job_of(3, lambda tape: (warm_up(tape), tape.exit()), job=2)
    for tape in first + second:
        tape.records = [each for each in tape.records if "launcher" not in each.get("name", "")]
        next(each for each in tape.records if each["record"] == "Comm")["lineage"] = 7
    assert diagnose(first + second).blame == []
    assert diagnose(first + second, "--run", "1").blame == [("rank_absent", [1])]


def test_a_communicator_past_the_limit_is_refused(machine, nccltape, tmp_path):
    trace = write_tapes(machine, tmp_path / "trace", [Tape(0, 2**31 - 1)])
    assert "1,048,576 ranks" in nccltape("diagnose", trace, status=2).stderr
