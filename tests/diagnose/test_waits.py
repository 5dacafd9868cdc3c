"""Waits through groups, graphs, streams and set-up, on made-up traces."""

import pytest

from support.programs import (
    FINISHED,
    REACHED,
    die,
    ring,
    stop_after,
    warm_up,
)
from support.tapes import job_of

pytestmark = pytest.mark.sim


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


@pytest.mark.parametrize("ranks, odd", [(3, 0), (3, 1), (5, 4)])
@pytest.mark.parametrize("first_to_abort", [0, 1])
def test_an_abort_does_not_hide_whose_order_differed(diagnose, ranks, odd, first_to_abort):
    def program(tape):
        tape.comm(2, tape.rank, ranks)
        stuck_on, then = (2, 1) if tape.rank == odd else (1, 2)
        tape.hang(comm=stuck_on)
        second = tape.issue(comm=then)
        tape.idle(600 + (tape.rank != first_to_abort))
        tape.call("CommAbort", comm=stuck_on)
        tape.mark(second, REACHED, tape.now)
        stop_after(tape, 1000)

    assert diagnose(job_of(ranks, program)).blame == [("deadlock", [odd])]


def test_ranks_that_made_only_their_first_call_may_be_the_majority(diagnose):
    def program(tape):
        tape.comm(2, tape.rank, 6)
        stuck_on, then = (2, 1) if tape.rank in (1, 2) else (1, 2)
        tape.hang(comm=stuck_on)
        second = tape.issue(comm=then) if tape.rank < 3 else None
        tape.idle(600)
        tape.call("CommAbort", comm=stuck_on)
        if second:
            tape.mark(second, REACHED, tape.now)
        stop_after(tape, 1000)

    assert [culprits for _, culprits in diagnose(job_of(6, program)).blame] == [[]]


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


@pytest.mark.parametrize("seconds, blame", [(9, []), (600, [("stalled", [])])])
def test_a_kernel_that_starts_on_no_rank(diagnose, seconds, blame):
    def program(tape):
        warm_up(tape)
        tape.issue()
        tape.idle(seconds)

    assert diagnose(job_of(3, program)).blame == blame


def queue_with_events(tape, length):
    tape.add("Stream", id=2, stream_kind=3)
    for index in range(length):
        tape.issue(comm=1 + index % 2)
        tape.add("EventRecord", thread=1, stream=1, event=1)
        tape.add("StreamWaitEvent", thread=1, stream=2, event=1)


@pytest.mark.parametrize("aborts", [False, True])
def test_a_long_queue_gives_the_verdict_of_a_short_one(diagnose, aborts):
    def verdict(length):
        def program(tape):
            tape.comm(2, tape.rank, 3)
            tape.comm(3, tape.rank, 3)
            warm_up(tape)
            if tape.rank == 1:
                die(tape)
                return
            stuck = tape.issue(comm=3)
            queue_with_events(tape, length)
            tape.mark(stuck, REACHED, tape.now)
            tape.add("StreamSynchronize", thread=2, time=tape.now, stream=2)
            tape.idle(600)
            if aborts:
                tape.call("CommAbort", comm=3)
                for operation in range(stuck, stuck + length + 1):
                    tape.mark(operation, FINISHED, tape.now, hash=tape.rank)
                tape.add("Leave", thread=2, time=tape.now, result=0)
                tape.run(comm=2, count=5 + tape.rank)
                tape.idle(100)

        return diagnose(job_of(3, program))

    short, long = verdict(4), verdict(1200)
    assert short.blame == long.blame == [("rank_absent", [1])]
    for key in ("summary", "waiting", "details"):
        assert short.finding[key] == long.finding[key]
    assert long["coverage"]["unfinished"] == (2 if aborts else 2 * 1201)


def test_a_waiter_that_ended_early_does_not_hide_a_kernel_that_never_started(diagnose):
    def program(tape):
        warm_up(tape)
        tape.issue() if tape.rank == 2 else tape.hang()
        tape.idle(600 if tape.rank else 1)

    assert diagnose(job_of(3, program)).blame == [("stalled", [2])]


@pytest.mark.parametrize(
    "fault, blame",
    [
        ("absent", ("rank_absent", [70])),
        ("dies inside", ("rank_absent", [70])),
        ("not started", ("stalled", [70])),
        ("network", ("stalled", [])),
    ],
)
def test_an_all_to_all_of_messages_that_hangs(diagnose, fault, blame):
    size = 80

    def program(tape):
        peers = [peer for peer in range(size) if peer != tape.rank]
        calls = [{"call": call, "peer": peer} for peer in peers for call in ("Send", "Recv")]
        tape.group(calls, 100)
        odd = tape.rank == 70
        if not (odd and fault == "absent"):
            tape.group(calls, 100)
            del tape.records[-len(calls) * (1 + (odd and fault == "not started")) :]
            tape.add("StreamSynchronize", thread=1, time=tape.now, stream=1)
        tape.idle(0 if odd and fault == "dies inside" else 600)

    verdict = diagnose(job_of(size, program))
    # Nobody gave up on the wait, and no parent saw a process end.
    assert (verdict.blame, verdict.finding["certainty"]) == ([blame], "suspect")
    assert len(verdict.finding["waiting"]) == size - len(blame[1])


def test_a_part_of_a_large_group_that_never_started(diagnose):
    size = 40

    def program(tape):
        tape.comm(2, tape.rank, size)
        tape.add("Stream", id=2, device=tape.rank % 8, stream_kind=3)
        peers = [peer for peer in range(size) if peer != tape.rank]
        calls = [{"call": call, "peer": peer} for peer in peers for call in ("Send", "Recv")]
        tape.group(calls + [call | {"comm": 2} for call in calls], 100)
        for record in tape.records:
            if record.get("comm") == 2 and "stream" in record:
                record["stream"] = 2
        del tape.records[-len(calls) * (2 + (tape.rank == 33)) :]
        tape.idle()

    assert diagnose(job_of(size, program)).blame == [("stalled", [33])]


def test_splits_that_hang_on_two_communicators(diagnose):
    def program(tape):
        small = tape.rank < 2
        tape.comm(2, tape.rank if small else tape.rank - 2, 2 if small else 6, lineage=small)
        warm_up(tape)
        if small:
            tape.call("CommSplit", parent=2, sequence=0)
        if tape.rank not in (1, 5):
            tape.add("CommSplit", thread=1, time=tape.now, parent=2, sequence=int(small))
        tape.idle()

    finding = diagnose(job_of(8, program)).finding
    assert (finding["culprits"], finding["waiting"]) == ([1, 5], [0, 2, 3, 4, 6, 7])


@pytest.mark.parametrize("others", ["exit", "work on", "idle"])
@pytest.mark.parametrize("size", [3, 8])
def test_a_split_that_one_rank_alone_calls(diagnose, size, others):
    def program(tape):
        if tape.rank:
            tape.comm(2, tape.rank - 1, size - 1)
        warm_up(tape)
        if tape.rank == 0:
            tape.add("CommSplit", thread=1, time=tape.now, parent=1, sequence=0)
        elif others == "exit":
            tape.exit()
            return
        elif others == "work on":
            tape.idle(590)
            tape.run(comm=2)
        tape.idle()

    assert diagnose(job_of(size, program)).blame == [("init_incomplete", [0])]


@pytest.mark.parametrize("call", ["CommSuspend", "CommResume"])
@pytest.mark.parametrize(
    "last_rank, blame", [("idles", ("rank_absent", [2])), ("goes on", ("missing_call", [2]))]
)
def test_suspend_and_resume_need_all_ranks(diagnose, call, last_rank, blame):
    def program(tape):
        tape.call("CommSuspend", comm=1)
        tape.call("CommResume", comm=1)
        warm_up(tape)
        if tape.rank < 2:
            tape.add(call, thread=1, time=tape.now, comm=1)
        elif last_rank == "goes on":
            tape.hang()
        tape.idle()

    assert diagnose(job_of(3, program)).blame == [blame]


def test_a_rank_that_waits_in_suspend_for_one_that_waits_for_a_third(diagnose):
    def program(tape):
        if tape.rank < 2:
            tape.comm(2, tape.rank, 2)
        if tape.rank:
            tape.comm(3, tape.rank - 1, 2)
        warm_up(tape)
        if tape.rank == 1:
            tape.add("CommSuspend", thread=1, time=tape.now, comm=3)
        elif tape.rank == 0:
            tape.hang(comm=2)
        tape.idle()

    assert diagnose(job_of(3, program)).blame == [("rank_absent", [2])]
