"""Real PyTorch jobs under torchrun: what diagnose says of them, and whether watch acts."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.capture import PYTHON, PYTHON_JOBS, SHARE_GPU, kill_children, needs
from support.ends import end_facts, line_of, outcome, torchrun
from support.job import Job
from support.tool import kill_group

pytestmark = [pytest.mark.gpu, needs("torch"), pytest.mark.time_limit(180)]

FAILURES = PYTHON_JOBS / "failures.py"
# The watchdog waits four times this long for a dump before it aborts.
ENVIRONMENT = {"TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "250", "GLOO_SOCKET_IFNAME": "lo"}
# For watch to see that the job has ended.
WATCH_SECONDS = 20


@dataclass
class Result:
    job: Job
    text: str
    alarmed: bool


@pytest.fixture
def run(launch, machine, nccltape, tmp_path):
    watches, jobs = [], []

    def start(scenario, ranks):
        trace, alarm = tmp_path / "trace", tmp_path / "alarm"
        trace.mkdir()
        watch = [machine.nccltape, "watch", trace, "--wait", "2m", "--exec", f"touch {alarm}"]
        watches.append(subprocess.Popen(watch, env=machine.environment(), start_new_session=True))
        command = [*torchrun(ranks), SHARE_GPU, PYTHON, FAILURES, scenario]
        job = launch(
            Path("/usr/bin/env"), *command, ranks=1, threads=True, trace=trace, env=ENVIRONMENT
        )
        jobs.append(job)
        job.wait()
        watches[-1].wait(WATCH_SECONDS)
        text = nccltape("diagnose", trace, status=None).stdout
        print(text)
        return Result(job, text, alarm.exists())

    yield start
    for job in jobs:
        kill_children(job)
    for watch in watches:
        kill_group(watch)
        watch.wait()


@pytest.mark.parametrize(
    "scenario, ranks, end, words",
    [
        ("killed", 3, {"signal": 9}, "SIGKILL"),
        ("segmentation_fault", 3, {"signal": 11}, "SIGSEGV"),
        ("exception", 2, {"status": 1, "exception": "ValueError"}, "ValueError"),
    ],
)
def test_a_crash_is_named(run, nccltape, scenario, ranks, end, words):
    result = run(scenario, ranks)
    assert outcome(end_facts(nccltape, result.job.trace)[1]) == end
    assert result.job.diagnose().blame == [("rank_absent", [1])]
    assert words in result.text
    assert result.alarmed
    if scenario == "exception":
        assert re.search(rf"failures\.py:{line_of(FAILURES, '# raises')}\b", result.text)
        assert "nobody's business" not in result.text


@pytest.mark.parametrize(
    "scenario, kind, kernel",
    [
        ("stuck_in_a_kernel", "stalled", "spin_kernel"),
        ("label_out_of_range", "call_failed", "nll_loss"),
        ("skips_a_collective_outside_nccl", "deadlock", "one_shot_all_reduce"),
    ],
)
def test_a_kernel_is_named(run, scenario, kind, kernel):
    result = run(scenario, 2)
    assert result.job.diagnose().blame == [(kind, [1])]
    assert kernel in result.text


def test_one_batch_more(run):
    assert run("one_batch_more", 3).job.diagnose().blame == [("extra_call", [1])]


def test_a_nan_after_loss_scaling_has_settled(run):
    result = run("loss_scaling_then_nan", 2)
    assert result.job.wait() == [0]
    assert result.job.diagnose().blame == [("nonfinite", [1])]
    assert result.alarmed


@pytest.mark.parametrize("scenario", ["loss_scaling", "slow_checkpoint"])
def test_a_healthy_job_raises_nothing(run, scenario):
    result = run(scenario, 2)
    assert result.job.wait() == [0]
    assert result.job.diagnose().blame == []
    assert not result.alarmed


@pytest.mark.parametrize(
    "scenario, cause", [("late_on_the_host", "host"), ("late_on_the_gpu", "GPU")]
)
def test_a_straggler_is_explained_and_raises_no_alarm(run, nccltape, scenario, cause):
    result = run(scenario, 3)
    print(nccltape("stats", result.job.trace).stdout)
    assert (result.job.diagnose().blame, result.alarmed) == ([], False)
    assert re.search(rf"Rank 1 came late .* The cause is on the {cause}", result.text)
    if cause == "host":
        assert f"usually at failures.py:{line_of(FAILURES, '# late')} " in result.text
