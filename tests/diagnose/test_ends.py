"""How processes ended, and which of them ended the job, on made-up traces with exact times."""

from signal import SIGABRT, SIGALRM, SIGKILL, SIGPIPE, SIGSEGV, SIGTERM

import pytest

from support.programs import REMOTE_ERROR, SECOND, SYSTEM_ERROR, die, stop_after, warm_up
from support.tapes import TORCH, job_of

pytestmark = pytest.mark.sim

HOST = list(range(8))
PROVEN, SUSPECT = "proven", "suspect"
DECODE = (("data.py", 41, "decode"),)


def named(verdict):
    return verdict.finding["culprits"], verdict.finding["certainty"]


def witness(tape, status, after=0):
    """Its parent saw it end so many seconds later. `status` is negative for a signal."""
    tape.now += int(after * SECOND)
    if status < 0:
        tape.fact("alive_at", tape.now)
        die(tape)
    else:
        tape.add("Exit", thread=1, time=tape.now, result=status)
    tape.fact("end.signal" if status < 0 else "end.status", abs(status))
    tape.fact("end.time", tape.now + 1000)


def stop(tape, after, status=-SIGTERM):
    """By its launcher."""
    stop_after(tape, int(after * SECOND))
    tape.fact("end.stop_signal", SIGTERM)
    tape.fact("end.stop_time", tape.now)
    witness(tape, status, 0.001)


def under_torchrun(fail, size=4, launcher_takes=0.05, culprits=(2,)):
    def program(tape):
        tape.fact("launcher", "torchrun")
        warm_up(tape)
        tape.add("Step", thread=1, time=tape.now, step=1204)
        if tape.rank in culprits:
            fail(tape)
        else:
            tape.hang()
            stop(tape, launcher_takes)

    return job_of(size, program)


def raises(tape, exception="ValueError", at=DECODE, exit_takes=0.01):
    tape.raises(exception, at)
    witness(tape, 1, exit_takes)


@pytest.mark.parametrize("launcher_takes", [0.05, 1.9, 2.1, 30])
@pytest.mark.parametrize(
    "fail, says",
    [
        (raises, "raised ValueError"),
        (lambda tape: witness(tape, -SIGKILL), "was killed by SIGKILL"),
        (lambda tape: witness(tape, -SIGTERM), "was killed by SIGTERM"),
        (lambda tape: witness(tape, -SIGSEGV), "was killed by SIGSEGV"),
        (lambda tape: witness(tape, -SIGABRT), "was killed by SIGABRT"),
        (lambda tape: witness(tape, 3), "exited with status 3"),
    ],
)
def test_a_crash_however_soon_the_others_are_stopped(diagnose, fail, says, launcher_takes):
    finding = diagnose(under_torchrun(fail, launcher_takes=launcher_takes)).finding
    assert (finding["kind"], finding["effect"]) == ("rank_absent", "stopped")
    assert (finding["culprits"], finding["certainty"]) == ([2], PROVEN)
    assert finding["waiting"] == [0, 1, 3]
    assert finding["summary"] == (
        f"rank 2 {says} in step 1,204, and torchrun then stopped the other 3 ranks"
    )


def test_the_line_of_an_exception(diagnose):
    source = diagnose(under_torchrun(raises)).finding["calls"][0]["source"]
    assert (source["file"], source["line"]) == ("data.py", 41)


def test_a_kill_for_lack_of_memory(diagnose):
    def fail(tape):
        tape.fact("end.oom_kills", 2)
        witness(tape, -SIGKILL)

    finding = diagnose(under_torchrun(fail, culprits=(1, 2))).finding
    assert finding["culprits"] == [1, 2]
    assert "ran out of memory" in str(finding["details"])


@pytest.mark.parametrize("culprits, named_ranks", [((0, 3), [0, 3]), (range(4), [])])
def test_ranks_that_raise_the_same_exception_share_a_finding(diagnose, culprits, named_ranks):
    def fail(tape):
        tape.now += 1000 * tape.rank
        raises(tape, "OutOfMemoryError")

    assert diagnose(under_torchrun(fail, culprits=culprits)).blame == [("rank_absent", named_ranks)]


@pytest.mark.parametrize(
    "exception, at",
    [
        ("RuntimeError", ((TORCH, 4900, "barrier"),)),
        ("torch.distributed.DistNetworkError", DECODE),
        ("ActorDiedError", DECODE),
    ],
)
def test_a_victim_that_exits_before_the_culprit_has(diagnose, exception, at):
    def program(tape):
        warm_up(tape)
        if tape.rank == 2:
            tape.raises("ValueError", DECODE)
            stop(tape, 3)
        elif tape.rank == 0:
            tape.now += SECOND
            raises(tape, exception, at)
        else:
            stop(tape, 1.1)

    assert named(diagnose(job_of(4, program))) == ([2], PROVEN)


@pytest.mark.parametrize("status", [1, -SIGSEGV])
def test_a_job_that_fails_after_its_last_call_is_not_ok(diagnose, status):
    def program(tape):
        warm_up(tape)
        tape.call("CommDestroy", comm=1)
        witness(tape, status if tape.rank == 1 else 0, 1)

    assert diagnose(job_of(3, program)).blame == [("rank_absent", [1])]


def test_a_job_that_lost_a_peer_outside_the_trace_is_not_ok(diagnose):
    def program(tape):
        warm_up(tape)
        raises(tape, "DistStoreError") if tape.rank == 1 else stop(tape, 1)

    assert diagnose(job_of(3, program)).blame == [("rank_absent", [])]


@pytest.mark.parametrize("missing, blame", [([2], [2]), ([1, 2], [])])
def test_a_rank_that_crashed_before_its_first_call(diagnose, missing, blame):
    def program(tape):
        tape.records.pop()
        stop(tape, 0.5)

    tapes = [tape for tape in job_of(4, program) if tape.rank not in missing]
    assert named(diagnose(tapes)) == (blame, SUSPECT)


def test_a_waiter_that_a_user_killed_to_end_a_hang(diagnose):
    def program(tape):
        warm_up(tape)
        if tape.rank != 2:
            tape.hang()
        tape.idle()
        witness(tape, -SIGKILL) if tape.rank == 0 else stop(tape, 0.1)

    assert diagnose(job_of(4, program)).blame == [("rank_absent", [2])]


@pytest.mark.parametrize(
    "fail, after, signal",
    [
        (raises, 0.5, SIGKILL),
        (raises, 0.5, SIGPIPE),
        (lambda tape: witness(tape, -SIGSEGV), 0.5, SIGKILL),
        (lambda tape: witness(tape, -SIGKILL), 10, SIGKILL),
        (lambda tape: witness(tape, -SIGKILL), 10, SIGTERM),
    ],
)
def test_survivors_that_are_killed_after_a_crash(diagnose, fail, after, signal):
    def program(tape):
        warm_up(tape)
        fail(tape) if tape.rank == 2 else witness(tape, -signal, after)

    assert named(diagnose(job_of(4, program))) == ([2], PROVEN)


def test_a_rank_that_started_the_others_and_kills_itself_when_one_dies(diagnose):
    """PyTorch Lightning's first process does that."""

    def program(tape):
        tape.fact("process", f"{100 + tape.rank}+7")
        tape.fact("ancestors", "100+7 1+1" if tape.rank else "1+1")
        warm_up(tape)
        witness(tape, -SIGKILL, 0 if tape.rank else 0.7)

    assert named(diagnose(job_of(2, program))) == ([1], PROVEN)


@pytest.mark.parametrize("signal", [SIGTERM, SIGKILL])
def test_a_job_that_is_cancelled_long_after_one_rank_got_that_signal(diagnose, signal):
    def program(tape):
        warm_up(tape)
        if tape.rank != 2:
            tape.hang()
            tape.idle(300)
            tape.fact("end.job_signal", signal)
        witness(tape, -signal)

    assert named(diagnose(job_of(4, program))) == ([2], PROVEN)


@pytest.mark.parametrize(
    "give_up, culprit",
    [
        (lambda tape: raises(tape, "TimeoutError"), 2),
        (lambda tape: witness(tape, -SIGALRM), 2),
        (raises, 0),
    ],
)
def test_a_waiter_that_fails_after_a_long_wait_is_not_proven_guilty(diagnose, give_up, culprit):
    def program(tape):
        warm_up(tape)
        if tape.rank != 2:
            tape.hang()
        tape.idle(30)
        give_up(tape) if tape.rank == 0 else stop(tape, 0.1)

    assert named(diagnose(job_of(4, program))) == ([culprit], SUSPECT)


def test_a_wait_during_the_shutdown_after_an_exception_is_no_doubt(diagnose):
    def fail(tape):
        tape.hang("Recv", peer=0)
        tape.raises("TimeoutError", DECODE)
        tape.idle(10)
        witness(tape, 1)

    assert named(diagnose(under_torchrun(fail, launcher_takes=10.1))) == ([2], PROVEN)


@pytest.mark.parametrize(
    "was_done, idle, effect", [(False, 10, "risk"), (False, 100, "stopped"), (True, 100, "risk")]
)
def test_a_crash_while_the_others_are_outside_nccl(diagnose, was_done, idle, effect):
    def program(tape):
        warm_up(tape)
        if was_done:
            tape.call("CommDestroy", comm=1)
        witness(tape, -SIGSEGV, 1) if tape.rank == 2 else tape.idle(idle, "unknown")

    finding = diagnose(job_of(4, program)).finding
    assert (finding["culprits"], finding["effect"]) == ([2], effect)


def test_a_rank_in_a_checkpoint_is_not_blamed_beside_a_crash(diagnose):
    def program(tape):
        warm_up(tape)
        if tape.rank != 0:
            tape.hang()
        tape.idle(20)
        witness(tape, -SIGKILL) if tape.rank == 3 else stop(tape, 5)

    assert diagnose(job_of(4, program)).blame == [("rank_absent", [3])]


@pytest.mark.parametrize("then_crashes", [False, True])
def test_a_job_that_recovers_from_a_crash(diagnose, then_crashes):
    def program(tape):
        warm_up(tape)
        if tape.rank == 3:
            witness(tape, -SIGKILL)
            return
        tape.hang()
        tape.idle(10)
        tape.call("CommAbort", comm=1)
        tape.comm(2, tape.rank, 3)
        tape.run(comm=2)
        if then_crashes:
            raises(tape) if tape.rank == 1 else stop(tape, 1)
        else:
            witness(tape, 0)

    findings = diagnose(job_of(4, program))["findings"]
    expected = [([1], "stopped")] * then_crashes + [([3], "risk")]
    assert [(finding["culprits"], finding["effect"]) for finding in findings] == expected


@pytest.mark.parametrize("signal, told", [(SIGTERM, True), (SIGTERM, False), (SIGKILL, False)])
def test_a_job_that_is_stopped_rank_by_rank(diagnose, signal, told):
    def program(tape):
        warm_up(tape)
        if tape.rank:
            tape.hang()
        witness(tape, -signal, 0.3 * tape.rank)
        if told:
            tape.fact("end.job_signal", signal)

    verdict = diagnose(job_of(4, program))
    assert verdict.blame == []
    assert "stopped from outside" in str(verdict["notes"])


@pytest.mark.parametrize("signal", [SIGTERM, SIGKILL])
@pytest.mark.parametrize("apart", [0, 0.05])
def test_two_ranks_killed_at_once_are_no_stop_of_the_job(diagnose, signal, apart):
    def program(tape):
        warm_up(tape)
        if tape.rank in (1, 2):
            witness(tape, -signal, apart * tape.rank)
        else:
            tape.hang()
            stop(tape, 0.2)

    assert diagnose(job_of(4, program)).blame == [("rank_absent", [1, 2])]


@pytest.mark.parametrize("swept_after", [0.02, 0.5, 1.5])
def test_two_kills_and_then_a_sweep_with_no_witness(diagnose, swept_after):
    """That is how srun answers a kill."""

    def program(tape):
        warm_up(tape)
        tape.hang()
        if tape.rank in (1, 2):
            witness(tape, -SIGKILL)
        else:
            end(tape, "timed", swept_after)

    assert diagnose(job_of(4, program)).blame == [("rank_absent", [1, 2])]


# Tapes that do not say how their processes ended, as those of 0.1.0


def end(tape, how, lives):
    """`how` is an exit status, "killed", or "timed" for a kill that the journal has a time of."""
    if how == "killed":
        stop_after(tape, int(lives) * SECOND)
    elif how == "timed":
        tape.fact("alive_at", tape.now + int(lives * SECOND))
        die(tape)
    else:
        tape.now += int(lives * SECOND)
        tape.exit(how)


def crash(how, siblings_end, siblings_live, in_call=(), size=16):
    """Rank 2 ends, then the rest of its host. The ranks of another host wait for ten minutes."""

    def program(tape):
        warm_up(tape)
        if tape.rank not in HOST or tape.rank in in_call:
            tape.hang()
        if tape.rank == 2:
            end(tape, how, 0.01)
        elif tape.rank in HOST:
            end(tape, siblings_end, siblings_live)
        else:
            tape.idle()

    return job_of(size, program)


@pytest.mark.parametrize("in_call", [(), [2], set(HOST) - {2}, set(HOST) - {5}, HOST], ids=str)
@pytest.mark.parametrize(
    "how, siblings_end, siblings_live, culprits",
    [
        ("killed", "killed", 3, [2]),
        ("killed", "killed", 0.3, HOST),
        ("timed", "timed", 0.3, [2]),
        ("timed", "timed", 0.02, HOST),
        ("timed", 143, 0.3, [2]),
        ("timed", 1, 0.3, [2]),
        (1, "killed", 3, [2]),
        (1, "timed", 0.3, [2]),
        (1, 1, 0.3, [2]),
    ],
)
def test_the_first_to_end_is_a_suspect(
    diagnose, how, siblings_end, siblings_live, culprits, in_call
):
    verdict = diagnose(crash(how, siblings_end, siblings_live, in_call))
    assert (verdict.finding["kind"], *named(verdict)) == ("rank_absent", culprits, SUSPECT)


@pytest.mark.parametrize("how", ["timed", 1])
def test_so_it_is_when_nobody_is_left_to_wait(diagnose, how):
    assert named(diagnose(crash(how, "timed", 0.3, set(HOST) - {2}, size=8))) == ([2], SUSPECT)


def test_ranks_that_die_one_by_one_within_a_second(diagnose):
    def program(tape):
        warm_up(tape)
        if tape.rank:
            tape.hang()
        end(tape, "timed", 0.3 * tape.rank)

    verdict = diagnose(job_of(4, program))
    assert verdict.blame == []
    assert "what ended ranks 0-3" in str(verdict["coverage"]["limits"])


@pytest.mark.parametrize("last_ranks, blame", [("stopped", []), ("fail", [("rank_absent", [0])])])
def test_peers_that_get_errors_before_their_turn_to_be_stopped(diagnose, last_ranks, blame):
    def program(tape):
        warm_up(tape)
        if tape.rank:
            tape.hang()
            tape.add("AsyncResult", thread=1, time=tape.now + 9000, comm=1, result=REMOTE_ERROR)
        fails = tape.rank == 2 or (tape.rank and last_ranks == "fail")
        end(tape, 1 if fails else "timed", 0.3 * tape.rank)

    assert diagnose(job_of(3, program)).blame == blame


def test_a_rank_that_left_by_underscore_exit_when_its_work_was_done(diagnose):
    def program(tape):
        warm_up(tape)
        tape.idle(100 * tape.rank)

    assert diagnose(job_of(3, program)).blame == []


@pytest.mark.parametrize("sleeper", [0, 23])
def test_a_living_absentee_is_not_blamed_beside_a_crash(diagnose, sleeper):
    def program(tape):
        warm_up(tape)
        if tape.rank // 8 == 1:
            end(tape, *((1, 0.01) if tape.rank == 10 else ("timed", 0.3)))
            return
        if tape.rank != sleeper:
            tape.hang()
        tape.idle()

    assert named(diagnose(job_of(24, program))) == ([10], SUSPECT)


def test_a_sleeper_that_the_launcher_killed_when_a_waiter_gave_up(diagnose):
    def program(tape):
        warm_up(tape)
        if tape.rank != 2:
            tape.hang()
        tape.idle(60 if tape.rank in HOST else 600)

    assert named(diagnose(job_of(16, program)))[0] == [2]


@pytest.mark.parametrize(
    "ends, in_call, culprits",
    [
        ({0: "killed"}, [0], [0]),
        ({0: "unknown"}, [], [0]),
        ({0: "unknown"}, [0], [0]),
        ({0: "unknown", 8: "unknown"}, [0, 8], [0, 8]),
        ({0: "unknown", 8: "killed"}, [0, 8], [8]),
    ],
)
def test_a_tape_that_only_stops(diagnose, ends, in_call, culprits):
    def program(tape):
        warm_up(tape)
        if tape.rank not in ends or tape.rank in in_call:
            tape.hang()
        tape.idle(0 if tape.rank in ends else 600, ends.get(tape.rank, "killed"))

    assert named(diagnose(job_of(16, program))) == (culprits, SUSPECT)


@pytest.mark.parametrize("culprit, bystander", [(0, 8), (8, 0)])
@pytest.mark.parametrize("peer_dies", [False, True])
def test_a_system_error_is_its_ranks_own_unless_a_peer_died(
    diagnose, culprit, bystander, peer_dies
):
    errors = {culprit: SYSTEM_ERROR, bystander: REMOTE_ERROR}

    def program(tape):
        tape.comm(2, tape.rank % 8, 8, lineage=tape.rank // 8)
        warm_up(tape)
        if tape.rank in errors:
            tape.add("AsyncResult", thread=1, time=tape.now + 9, comm=2, result=errors[tape.rank])
        else:
            tape.hang(comm=2)
        tape.idle(0 if peer_dies and tape.rank == culprit + 1 else 600)

    blame = ("rank_absent", [culprit + 1]) if peer_dies else ("call_failed", [culprit])
    assert diagnose(job_of(16, program)).blame == [blame]


def test_cuda_errors_on_the_survivors_of_one_host(diagnose):
    def program(tape):
        warm_up(tape)
        if tape.rank in HOST and tape.rank != 2:
            tape.call("StreamSynchronize", stream=1)
            tape.records[-1]["result"] = 700
        die(tape)

    assert diagnose(job_of(32, program)).blame == [("call_failed", [])]
