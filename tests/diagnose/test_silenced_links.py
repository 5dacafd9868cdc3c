"""Jobs over real TCP connections, one of which loses all its packets from some moment on."""

import re

import pytest

from support.silencing import SMALL_BUFFERS, run_side_by_side, start_trial

# The sizes of the jobs that share the GPU at a time.
WAVE = [4, 8, 4, 8, 4]


@pytest.mark.time_limit(400)
def test_the_silenced_connection_is_named(launch, nccltape, tmp_path, seeds, capsys):
    trials = []
    for wave in seeds(4, 20):
        gate = tmp_path / f"gate{wave}"
        first = wave * len(WAVE)
        started = [start_trial(launch, first + i, ranks, gate) for i, ranks in enumerate(WAVE)]
        with capsys.disabled():
            run_side_by_side(nccltape, started, gate)
        trials += started
    right = sum(trial.right for trial in trials)
    healthy = sum(trial.named_a_healthy_link for trial in trials)
    with capsys.disabled():
        print(f"named in {right} of {len(trials)} trials; a healthy connection in {healthy}")
    assert healthy == 0
    assert right >= 0.95 * len(trials)


@pytest.mark.time_limit(150)
@pytest.mark.parametrize("nccl", [None, pytest.param("2.32", marks=pytest.mark.gpu)])
def test_proxies_name_it_where_there_are_no_sockets(launch, nccltape, machine, tmp_path, nccl):
    blind = machine.build / "tests/fixtures/harm/libno_socket_counts.so"
    env = {"NCCLTAPE_PROFILER": "on", "LD_PRELOAD": f"{machine.shim}:{machine.injector}:{blind}"}
    gate = tmp_path / "gate"
    trials = [
        start_trial(launch, seed, ranks, gate, env=env, nccl=nccl)
        for seed, ranks in enumerate([4, 4, 4, 8], start=100)
    ]
    run_side_by_side(nccltape, trials, gate)
    assert all(trial.right and not trial.named_a_healthy_link for trial in trials)
    assert all(t.verdict["findings"][0]["links"][0]["sender"]["address"] is None for t in trials)


@pytest.mark.parametrize("profiler", ["off", "on"])
def test_connections_that_are_only_full_are_not_named(launch, profiler):
    """Rank 2's kernel stops reading, as on a GPU in trouble, and the ranks before it fill up."""
    env = {"NCCL_NET": "Socket"} | SMALL_BUFFERS
    job = launch(
        "traffic",
        "traffic",
        f"count={1 << 22}",
        ranks=4,
        inject={"INJECT": "stall fn=AllReduce rank=2 call=3"},
        env=env | {"NCCLTAPE_PROFILER": profiler, "NCCL_ALGO": "Ring", "NCCL_PROTO": "Simple"},
    ).hang("warm")
    finding = job.diagnose().finding
    assert (finding["kind"], finding["culprits"], finding["links"]) == ("stalled", [], [])
    sockets = [record for record in job.dump("--raw") if record["record"] == "Socket"]
    assert any(socket["unread"] for socket in sockets)


def test_watch_names_it_while_the_job_hangs(launch, nccltape, tmp_path):
    trial = start_trial(launch, seed=0, ranks=4, gate=tmp_path)
    trial.job.wait_for("warm")
    options = "--wait", "30s", "--exit", "--patience", "3"
    result = nccltape("watch", trial.job.trace, *options, status=1)
    trial.look(nccltape)
    assert re.search(
        r"the connection from rank {} on \S+ to rank {} on \S+ stopped".format(*trial.silenced),
        result.stdout,
    )


@pytest.mark.sim
def test_a_healthy_job_records_no_socket(launch):
    job = launch("traffic", "traffic", "steps=50", ranks=2, env={"NCCL_NET": "Socket"}).finish()
    assert job.diagnose().blame == []
    assert "Socket" not in {record["record"] for record in job.dump("--raw")}
