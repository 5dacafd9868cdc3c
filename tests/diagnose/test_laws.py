"""The three laws of blame, on made-up parallel jobs: see docs/architecture.md."""

import json
import random
import subprocess

import pytest

from generator.endings import Ending
from generator.timeline import Timeline

pytestmark = [pytest.mark.sim, pytest.mark.time_limit(3600)]

FAULTS = ["crash", "kill", "host", "link", "network", "sleep", "preempt"]
DAMAGE = 9


def said(verdict):
    return [(f["kind"], f["certainty"], f["culprits"]) for f in verdict["findings"]]


def proven(verdict):
    return [(kind, ranks) for kind, certainty, ranks in said(verdict) if certainty == "proven"]


def assert_no_turn(before, after, why):
    if proven(before) and proven(after):
        assert proven(before) == proven(after), why


@pytest.mark.parametrize("fault", FAULTS)
def test_an_earlier_mistake_that_finished_changes_nothing_else(diagnose, seeds, fault):
    # At seeds 13 and 66 a host is lost at once, with its record of the call's end or of the call.
    for seed in {*seeds(4, 100), 13, 66}:
        alone = said(diagnose(Timeline(seed, fault).tapes()))
        tapes = Timeline(seed, fault, mistake=True).tapes()
        both = said(diagnose(tapes))
        if all(any("operation" in record for record in tape.records) for tape in tapes):
            assert [kind for kind, _, _ in both].count("argument_mismatch") == 1, seed
        assert [each for each in both if each[0] != "argument_mismatch"] == alone, seed


def side_by_side(seed, fault, other_fault):
    """The first job's ranks, and the tapes of both."""
    first = Timeline(seed, fault)
    second = Timeline(seed + 7000, other_fault, first=len(first.ranks))
    size = len(first.ranks) + len(second.ranks)
    return len(first.ranks), first.tapes(size=size) + second.tapes(size=size)


def about_first_job(verdict, ranks):
    shown = lambda finding: [rank for call in finding["calls"] for rank in call["ranks"]]  # noqa: E731
    return [
        (f["kind"], f["certainty"], [rank for rank in f["culprits"] if rank < ranks])
        for f in verdict["findings"]
        if min(shown(f)) < ranks
    ]


@pytest.mark.parametrize("fault", FAULTS[:-1])
def test_a_fault_among_other_ranks_changes_nothing(diagnose, seeds, fault):
    # At seed 93, srun sweeps one job away after a dead link, and the other lives on for 10 s.
    for seed in {*seeds(4, 100), 93}:
        ranks, tapes = side_by_side(seed, fault, None)
        alone = about_first_job(diagnose(tapes), ranks)
        other = random.Random(seed).choice(FAULTS[:-1])
        both = about_first_job(diagnose(side_by_side(seed, fault, other)[1]), ranks)
        assert both == alone != [], (seed, other)


@pytest.mark.parametrize("facts", [True, False])
@pytest.mark.parametrize("fault", FAULTS)
def test_no_threshold_turns_a_proven_verdict(machine, write_trace, nccltape, seeds, fault, facts):
    program = machine.build / "tests/fixtures/tapes/vary_thresholds"
    for seed in seeds(3, 100):
        trace = write_trace(Timeline(seed, fault).tapes(facts=facts), str(seed))
        usual = nccltape.verdict("diagnose", trace)
        lines = subprocess.check_output([program, trace], env=machine.environment()).splitlines()
        assert len(lines) >= 12
        for varied in map(json.loads, lines):
            assert_no_turn(usual, varied, (seed, varied["varied"]))


@pytest.mark.parametrize("fault", FAULTS)
def test_no_delay_turns_a_proven_verdict(diagnose, seeds, fault):
    for seed in seeds(2, 40):
        usual = diagnose(Timeline(seed, fault).tapes())
        for stretch in ({delay: factor} for delay in Ending.DELAYS for factor in (0.5, 2)):
            assert_no_turn(usual, diagnose(Timeline(seed, fault, stretch).tapes()), (seed, stretch))


def is_definition(record):
    return "id" in record or record["record"] == "Fact"


def forget_end(tape):
    tape.records = [r for r in tape.records if not r.get("name", "").startswith(("end.", "alive"))]
    tape.end = "unknown"


def cut(tape, draw):
    """As a copy taken too early, or a writer that is behind."""
    forget_end(tape)
    first_call = next(i for i, record in enumerate(tape.records) if "operation" in record)
    del tape.records[draw.randrange(first_call, len(tape.records)) :]


def damage(tape, draw):
    first_call = next(i for i, record in enumerate(tape.records) if "operation" in record)
    start, end = sorted(draw.randrange(first_call, len(tape.records) + 1) for _ in range(2))
    kept = [record for record in tape.records[start:end] if is_definition(record)]
    tape.records[start:end] = [{"record": "Gap", "reason": DAMAGE}, *kept]


@pytest.mark.parametrize("loss", ["cut", "delay", "drop", "damage"])
@pytest.mark.parametrize("fault", FAULTS)
def test_less_evidence_claims_less(diagnose, seeds, fault, loss):
    # At seed 70007 a cut tape seems to explain an error. At 70049 a watchdog fires after the job
    # was told to stop, on a rank whose tape lacks that. At 730025 the cut hides an error that
    # ended a stall.
    for seed in {*seeds(3, 100), 70007, 70049, 730025}:
        timeline, draw = Timeline(seed, fault), random.Random(seed)
        tapes = timeline.tapes()
        whole = diagnose(tapes)
        chosen = draw.sample(tapes, draw.randint(1, max(1, len(tapes) // 2)))
        for tape in [*chosen, tapes[timeline.culprit]][: len(chosen) + draw.randrange(2)]:
            if loss == "drop" and tape in tapes and len(tapes) > 1:
                tapes.remove(tape)
            elif loss == "delay":
                forget_end(tape)
            elif loss != "drop" and any("operation" in record for record in tape.records):
                {"cut": cut, "damage": damage}[loss](tape, draw)
        less = diagnose(tapes)
        for kind, culprits in proven(less):
            assert any(k == kind and set(culprits) <= set(c) for k, c in proven(whole)), seed
        assert less.blame or not whole.blame or less["coverage"]["limits"], seed


def test_a_stall_is_not_proven_where_calls_were_lost(diagnose):
    for seed in range(12):
        tapes = Timeline(seed, "network").tapes()
        place = next(i for i, record in enumerate(tapes[0].records) if "operation" in record)
        whole = diagnose(tapes)
        tapes[0].records.insert(place, {"record": "Gap", "reason": DAMAGE})
        if proven(whole):
            assert said(diagnose(tapes)) == [("stalled", "suspect", [])]
            return
    pytest.fail("no seed gave a proven stall")
