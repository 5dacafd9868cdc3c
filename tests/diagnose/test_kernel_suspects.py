"""A stall, a CUDA error and a bad input each name the kernels that may be behind them."""

import re

import pytest

from support import ROOT
from support.ends import line_of
from support.programs import FINISHED, REACHED, warm_up
from support.tapes import job_of

SOURCE = ROOT / "tests/fixtures/jobs/kernels/suspects.c"
SCALING = "vectorized_elementwise_kernel<MulFunctor>"
ALL = {"NCCLTAPE_KERNELS": "all"}
TROUBLES = [
    ("spinning", "stalled", "basic_spin", "spins"),
    ("faulting", "call_failed", "basic_fault", "faults"),
]


def kernel_lines(finding, words):
    calls = [call for call in finding["calls"] if words in call["text"]]
    return [(call["ranks"], call["text"], call["source"]["line"]) for call in calls]


@pytest.mark.parametrize("by, kind, name, mark", TROUBLES)
def test_a_short_list_by_default(launch, by, kind, name, mark):
    finding = launch("kernels", "bad_kernel", f"by={by}", "culprit=1").end().diagnose().finding
    assert (finding["kind"], finding["culprits"]) == (kind, [1])
    names = re.search(r"On rank 1, .*?: (.*?)\. ", finding["details"][0])[1].split(", ")
    # The launch behind a fault may be the first call to fail.
    assert names in ([SCALING, name, "takes_two"], [SCALING, name])


@pytest.mark.parametrize("by, kind, name, mark", TROUBLES)
def test_the_one_kernel_with_all(launch, by, kind, name, mark):
    job = launch("kernels", "bad_kernel", f"by={by}", "culprit=1", env=ALL).end()
    finding = job.diagnose().finding
    assert (finding["kind"], finding["culprits"]) == (kind, [1])
    line = line_of(SOURCE, f"// {mark}")
    assert kernel_lines(finding, "was running") == [([1], f"was running {name}", line)]
    assert "that kernel" in finding["next"]


@pytest.mark.sim
@pytest.mark.parametrize("ends_at_last", [False, True])
def test_the_list_outlasts_an_abort(diagnose, ends_at_last):
    def program(tape):
        warm_up(tape)
        operation = tape.issue()
        if tape.rank == 0:
            tape.mark(operation, REACHED, tape.now)
        else:
            listed = {"id": 1, "stream": 1, "count": 1, "value": operation, "related": operation}
            tape.add("PendingKernel", name="basic_spin", **listed)
        tape.idle(600)
        tape.call("CommAbort", comm=1)
        if tape.rank == 1 and ends_at_last:
            tape.mark(operation, REACHED, tape.now + 1_000_000)
            tape.mark(operation, FINISHED, tape.now + 1_000_100)
        tape.idle(2)

    finding = diagnose(job_of(2, program)).finding
    assert (finding["kind"], finding["culprits"]) == ("stalled", [1])
    assert "basic_spin" in finding["details"][0]


def test_a_healthy_job_lists_no_kernels(launch):
    job = launch("kernels", "bad_kernel").finish()
    assert job.diagnose().blame == []
    assert job.dump("--raw", "--call", "PendingKernel") == []


@pytest.mark.parametrize("once, mark", [(0, "writes"), (1, "spoils")])
def test_the_writer_of_a_nan(launch, once, mark):
    job = launch("kernels", "bad_input", f"once={once}", "culprit=1", env=ALL).finish()
    finding = job.diagnose().finding
    assert (finding["kind"], finding["culprits"]) == ("nonfinite", [1])
    assert kernel_lines(finding, "last had") == [
        ([1], "basic_fill last had that input", line_of(SOURCE, f"// {mark}"))
    ]


def test_by_default_the_writer_is_of_an_earlier_call(launch):
    finding = launch("kernels", "bad_input", "once=1", "culprit=1").finish().diagnose().finding
    assert kernel_lines(finding, "last had") == []
    assert "input of such a call on rank 1: basic_fill." in " ".join(finding["details"])


def test_the_writer_of_an_input_that_differs(launch, nccltape):
    good = launch("kernels", "bad_input", ranks=3).finish()
    bad = launch("kernels", "bad_input", "value=0x40000000", "culprit=2", ranks=3).finish()
    finding = nccltape.verdict("diff", good.trace, bad.trace).finding
    assert (finding["kind"], finding["culprits"]) == ("input_differs", [2])
    assert "basic_fill" in str(finding) and SCALING not in str(finding)
