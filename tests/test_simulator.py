"""The simulator and the injector. With --gpu, the same expectations hold real CUDA and NCCL."""

import signal
from pathlib import Path

import pytest


@pytest.mark.parametrize("scenario", ["default_streams", "capture_rules", "graph_life", "pointers"])
def test_driver(launch, scenario):
    launch("conformance", scenario, ranks=1, shim=False).finish()


def test_fault_is_sticky(launch):
    launch("conformance", "sticky_error", ranks=1, shim=False).wait_for("faulted")


@pytest.mark.parametrize(
    ("connections", "behind", "outcome"),
    [(1, "event", "ran"), (1, "kernel", "held up"), (8, "kernel", "ran")]
    # basic_spin does not wait for the kernel before it, as a real programmatic launch must.
    + [pytest.param(1, "programmatic", "ran", marks=pytest.mark.sim)],
)
def test_hardware_queue(launch, connections, behind, outcome):
    patience = f"patience={10_000 if outcome == 'ran' else 200}"
    env = {"CUDA_DEVICE_MAX_CONNECTIONS": str(connections)}
    arguments = ["hardware_queue", f"behind={behind}", patience]
    job = launch("conformance", *arguments, ranks=1, shim=False, env=env).finish()
    assert outcome in job.stdout()


def test_nccl(launch):
    scenarios = "every_collective,every_reduction,rounding,lineage,abort_ends_wait"
    launch("conformance", scenarios, "count=40000", ranks=3, shim=False).finish()


@pytest.mark.sim
@pytest.mark.parametrize("threads", [False, True])
def test_newest_calls(launch, threads):
    launch("conformance", "grow,one_sided", ranks=3, threads=threads, shim=False).finish()


@pytest.mark.sim
@pytest.mark.parametrize("ranks", [1, 64])
def test_rank_counts(launch, ranks):
    env = {"NCCL_MULTI_RANK_GPU_ENABLE": "1"}
    arguments = ["every_collective", "count=16"]
    launch("conformance", *arguments, ranks=ranks, threads=True, shim=False, env=env).finish()


@pytest.mark.sim
def test_ranks_may_not_share_a_gpu(launch):
    job = launch("cases", "train", shim=False, env={"SIM_DEVICES": "1"})
    assert job.wait() == [1, 1]
    assert "invalid usage" in job.stderr()


@pytest.mark.sim
def test_named_id(launch, tmp_path):
    env = {"NCCL_COMM_ID": f"{hash(tmp_path)}:1"}
    launch("conformance", "lineage", ranks=3, shim=False, env=env).finish()


@pytest.mark.sim
def test_kill_leaves_no_shared_memory(launch):
    job = launch("cases", "train", shim=False, inject={"INJECT": "block call=2"}).wait_for("ready")
    pids = {str(process.pid) for process in job.processes}

    def segments():
        rows = [line.split() for line in Path("/proc/sysvipc/shm").read_text().splitlines()]
        return [row for row in rows if row[4] in pids]

    assert segments()
    job.kill()
    assert not segments()


def results(launch, rule, **options):
    job = launch("cases", "train", shim=False, inject={"INJECT": rule}, **options).finish()
    return [job.stdout(rank).split()[-1] for rank in range(2)]


@pytest.mark.sim
def test_injected_damage(launch):
    right = results(launch, "")
    assert results(launch, "flip call=5 rank=1")[0] == right[0]
    assert results(launch, "flip call=5 rank=1")[1] != right[1]
    for action in ["wrong", "nan", "noise", "lose from=1"]:
        first, second = results(launch, f"{action} call=5")
        assert first == second != right[0]
    for idle in ["if=UNSET", "unless=RANK", "probability=0", "fn=Send", "version=0-2708"]:
        assert results(launch, f"wrong {idle}; lag ms=1; delay ms=1") == right
    assert len(set(results(launch, "noise probability=0.5"))) == 1


@pytest.mark.sim
@pytest.mark.parametrize(("rule", "status"), [("kill", -signal.SIGKILL), ("fail", 1), ("x", 2)])
def test_injected_end(launch, rule, status):
    job = launch("cases", "train", shim=False, inject={"INJECT": f"{rule} call=2"})
    assert job.wait() == [status, status]
