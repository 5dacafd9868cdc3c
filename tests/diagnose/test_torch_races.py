"""Races planted in PyTorch jobs are named with both lines, and healthy overlap is left alone."""

import ast

import pytest

from support.capture import PYTHON, PYTHON_JOBS, needs, output
from support.stuck import marked_lines

pytestmark = [pytest.mark.gpu, needs("torch"), pytest.mark.time_limit(180)]

RACES = PYTHON_JOBS / "races.py"
# A verdict has room for eight races.
KNOWN_KERNELS = (
    "element_wise strided reduction foreach concatenation producer_on_a_side_stream "
    "storage_freed_in_flight in_a_graph"
)
OTHER_KERNELS = "triton_kernel matrix_product"
REPORTS = [
    "deepspeed_7805 deepspeed_7898 deepspeed_7965 deepspeed_8080",
    "megatron_2652 megatron_3693 megatron_4047 megatron_5222 verl_7083",
]
REPORTS_NAMED_MIN = 7


@pytest.fixture
def run(launch):
    def run_scenarios(script, scenarios, **options):
        job = launch(PYTHON, "-B", script, *scenarios.split(), **options).finish()
        assert "failed " not in output(job)
        return job

    return run_scenarios


def racing_lines(scenario):
    functions = ast.parse(RACES.read_text()).body
    [function] = [node for node in functions if getattr(node, "name", "") == scenario]
    marked = marked_lines(RACES, "call") | marked_lines(RACES, "kernel")
    return marked & set(range(function.lineno, function.end_lineno + 1))


def named(verdict, scenarios):
    """The certainty of each scenario's race, if a finding has both its lines."""
    return {
        scenario: finding["certainty"]
        for scenario in scenarios.split()
        for finding in verdict["findings"]
        if finding["kind"] == "buffer_race"
        and racing_lines(scenario) <= {(c["source"] or {}).get("line") for c in finding["calls"]}
    }


def test_races_with_known_kernels_are_proven(run):
    verdict = run(RACES, KNOWN_KERNELS).diagnose()
    assert named(verdict, KNOWN_KERNELS) == dict.fromkeys(KNOWN_KERNELS.split(), "proven")


@needs("triton")
def test_races_with_other_kernels(run):
    assert list(named(run(RACES, OTHER_KERNELS).diagnose(), OTHER_KERNELS)) == OTHER_KERNELS.split()


def test_reported_races(run):
    found = [name for part in REPORTS for name in named(run(RACES, part).diagnose(), part)]
    print(found)
    assert len(found) >= REPORTS_NAMED_MIN, found


@needs("triton")
def test_with_their_waits_they_are_healthy(run):
    scenarios = " ".join([KNOWN_KERNELS, OTHER_KERNELS, *REPORTS])
    assert run(RACES, scenarios, env={"JOB_FIXED": "1"}).diagnose().blame == []


@pytest.mark.parametrize(
    "scenarios",
    [
        "slices_of_one_buffer products_beside_a_reduction never_awaited",
        pytest.param("compiled", marks=needs("triton")),
        pytest.param("trainer", marks=needs("transformers")),
        pytest.param("lightning", marks=needs("lightning")),
    ],
)
def test_healthy_overlap(run, scenarios):
    assert run(PYTHON_JOBS / "overlapping.py", scenarios).diagnose().blame == []


def test_symmetric_memory_is_recorded(run):
    job = run(PYTHON_JOBS / "overlapping.py", "symmetric_memory")
    assert job.diagnose().blame == []
    calls = [call for call in job.dump() if call["call"] == "PeerKernel" and call["count"] == 1024]
    assert [call["state"] for call in calls] == ["finished"] * 8
