"""The rows of overhead.py for NCCLTAPE_TORCH=on."""

import statistics
import subprocess

from steps import JOBS, mean_added, size_turn
from variants import (
    TORCH_ON,
    TORCH_WORKER,
    Bench,
    await_tape,
    keep_busy,
    readings,
    show,
    show_added,
)
from workers import Worker, WorkerError, ask_all, interleave, stopping, take_turns

LARGE_MODEL_BUFFERS = 240
SPEED_GOAL = 100
# GPT-2 takes about 10 steps to spend the allowance at the start of a run.
SETTLING_SECONDS = 2


def digests(bench: Bench, worker: Worker) -> int:
    await_tape()
    command = [bench.machine.nccltape, "dump", "--raw", "--call", "BufferDigest"]
    env = bench.machine.environment()
    listed = subprocess.run([*command, worker.folder / "trace"], env=env, capture_output=True)
    return listed.stdout.count(b"BufferDigest")


def torch_on(bench: Bench) -> None:
    """What --torch on adds to two steps and to a small call."""
    bench.stop()
    with stopping(bench.start(TORCH_WORKER, ["bare", "auto", TORCH_ON])) as workers:
        ask_all(workers, "all_reduce 8")
        for name in ("ddp", "eager"):
            ask_all(workers, f"{name} 3")
            steps, step_seconds = size_turn(workers["bare"], name)
            keep_busy(workers, f"{name} {steps}", SETTLING_SECONDS)
            before = digests(bench, workers[TORCH_ON])
            rounds = max(2, round(bench.options.seconds / (3 * steps * step_seconds)))
            samples = take_turns(workers, f"{name} {steps}", rounds)
            cells = {"bare": f"{1e3 * step_seconds:.3f}"}
            for variant in ("auto", TORCH_ON):
                added = mean_added(list(zip(samples[variant], samples["bare"], strict=True)))
                cells[variant] = "{:+.2f} ±{:.2f}%".format(*added)
            cells["goal"] = bench.judge(
                f"{JOBS[name].label}, {TORCH_ON}", added[0], JOBS[name].goal
            )
            show(f"{JOBS[name].label}, ms", cells)
            hashed = digests(bench, workers[TORCH_ON]) - before
            print(f"  {hashed} buffers were hashed in {rounds * steps} steps")
        for label, order in {"flat": "all_reduce 16", "a matrix": "rows 16"}.items():
            samples = interleave(workers, order, bench.options.rounds)
            show_added(f"AllReduce, {label}, µs", readings(samples, "wall", 1))


def billion(bench: Bench) -> None:
    """One check of a billion parameters, beside SHA-1 on the CPU."""
    bench.stop()
    workers = bench.start(TORCH_WORKER, [TORCH_ON], {"NCCLTAPE_CHECKSUM": "all"})
    with stopping(workers):
        worker = workers[TORCH_ON]
        worker.ask("all_reduce 8")
        checks = [worker.ask("hash 1").wall for _ in range(1 + bench.options.rounds)]
        if digests(bench, worker) != len(checks) * LARGE_MODEL_BUFFERS:
            raise WorkerError("the shim did not hash every parameter in every check")
        ours = statistics.median(checks[1:])
        sha1 = min(worker.ask("sha1 1").wall for _ in range(2))
    goal = bench.judge("a billion parameters", 100 * ours / sha1, 100 / SPEED_GOAL, "% of SHA-1")
    cells = {"shim": f"{ours / 1e3:.2f}", "SHA-1": f"{sha1 / 1e3:.0f}"}
    show("a billion parameters, ms", cells | {"": f"{sha1 / ours:.0f} times", "goal": goal})


INSIDE_TORCH_ROWS = {"torch-on": torch_on, "billion": billion}
