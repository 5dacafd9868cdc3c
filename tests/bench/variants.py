"""Starts each variant of a job that overhead.py compares, and prints what they add."""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from workers import Sample, Worker, WorkerError, ask_all, figure, interleave, stopping

from support.machine import FOLDED_BY_THREAD, Machine

TORCH_WORKER = (sys.executable, "-B", Path(__file__).with_name("torch_worker.py"))
SHIM = ("bare", "off", "auto", "all")
EARLIER_OFF, EARLIER = "earlier off", "earlier all"
NO_STACKS = "off, no stacks"
EVENTS = "events alone"
KERNEL_MODES = {"kernels off": "off", "kernels all": "all"}
SANITIZER = "sanitizer"
TORCH_ON = "torch on"
ALLOWANCE_SECONDS_MAX = 20
NO_RECORDER = {"TORCH_FR_BUFFER_SIZE": "0", "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0"}
RECORDER = {"TORCH_FR_BUFFER_SIZE": "2000", "TORCH_NCCL_ENABLE_TIMING": "1"}
PEERS = {
    "COLL log": {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "COLL", "NCCL_DEBUG_FILE": "coll.log"},
    "Inspector": {
        "NCCL_INSPECTOR_ENABLE": "1",
        "NCCL_INSPECTOR_DUMP_THREAD_INTERVAL_MICROSECONDS": "500",
        "NCCL_INSPECTOR_DUMP_MIN_SIZE_BYTES": "0",
    },
    SANITIZER: {"TORCH_CUDA_SANITIZER": "1"},
    "Flight Recorder": RECORDER,
    "FR + NaN check": RECORDER | {"TORCH_NCCL_NAN_CHECK": "1"},
}
TORCH_PEERS = [NO_STACKS, "Flight Recorder", "FR + NaN check"]


class Tally(NamedTuple):
    operations: int
    checksummed: int

    def share_since(self, earlier: "Tally") -> float:
        return (self.checksummed - earlier.checksummed) / max(
            self.operations - earlier.operations, 1
        )


class Result(NamedTuple):
    label: str
    value: float
    goal: float
    unit: str

    def __str__(self) -> str:
        return f"{self.label}: {self.value:.2f}{self.unit}, goal {self.goal:.2g}{self.unit}"


class Bench:
    def __init__(self, options: argparse.Namespace, machine: Machine, scratch: Path) -> None:
        self.options = options
        self.scratch = scratch
        self.machine = machine
        self.running = ExitStack()
        self._torch: Mapping[str, Worker] = {}
        self.results: list[Result] = []

    def environment(self, variant: str, nccl: str | None = None) -> dict[str, str]:
        env = self.machine.environment(nccl) | NO_RECORDER | PEERS.get(variant, {})
        env["PYTHONHASHSEED"] = "0"
        if variant in SHIM[1:]:
            env |= {"LD_PRELOAD": str(self.machine.shim), "NCCLTAPE_CHECKSUM": variant}
        if variant in (EARLIER_OFF, EARLIER):
            env = self.environment(variant.removeprefix("earlier "), nccl) | {
                "LD_PRELOAD": str(self.options.earlier.resolve())
            }
        if variant == TORCH_ON:
            env = self.environment("auto", nccl) | {"NCCLTAPE_TORCH": "on"}
        if variant == EVENTS:
            env["BENCH_EVENTS"] = "1"
        if variant == NO_STACKS:
            env = self.environment("off", nccl) | {"NCCLTAPE_STACKS": "off"}
        if variant in KERNEL_MODES:
            env = self.environment("auto", nccl) | {"NCCLTAPE_KERNELS": KERNEL_MODES[variant]}
        if variant == "Inspector":
            env["NCCL_PROFILER_PLUGIN"] = str(self.options.inspector.resolve())
        return env

    def start(
        self, command: Sequence[object], variants: Sequence[str], env: Mapping[str, str] = {}
    ) -> Mapping[str, Worker]:
        nccl = "2.32" if "NCCL_MULTI_RANK_GPU_ENABLE" in env else None
        workers = {}
        for variant in variants:
            folder = Path(tempfile.mkdtemp(prefix=f"{variant.split()[0]}-", dir=self.scratch))
            workers[variant] = Worker(command, {**self.environment(variant, nccl), **env}, folder)
        return workers

    def c(
        self, scenario: str, variants: Sequence[str] = SHIM, threads: int = 1
    ) -> Mapping[str, Worker]:
        env = {"JOB_THREADS": str(threads)} | (FOLDED_BY_THREAD if scenario == "together" else {})
        return self.start([self.machine.build / "tests/bench/calls", scenario], variants, env)

    def torch(self, variants: Sequence[str]) -> Mapping[str, Worker]:
        """These take long to start, so rows share them, and all start at once."""
        if not self._torch:
            names = [*SHIM, *[EARLIER] * bool(self.options.earlier)]
            names += TORCH_PEERS * ("torch" in self.options.rows or "sizes" in self.options.rows)
            self._torch = self.running.enter_context(stopping(self.start(TORCH_WORKER, names)))
            self.warm_up(self._torch)
        ask_all(self._torch, "release 0")
        return {name: self._torch[name] for name in variants}

    def warm_up(self, workers: Mapping[str, Worker]) -> None:
        ask_all(workers, "all_reduce 8")
        self.spend_allowance(workers, "all_reduce 8")

    def tally(self, worker: Worker) -> Tally:
        await_tape()
        command = [str(self.machine.nccltape), "diagnose", "--json", str(worker.folder / "trace")]
        env = self.machine.environment()
        verdict = subprocess.run(command, env=env, capture_output=True, check=False)
        if not verdict.stdout:
            raise WorkerError(verdict.stderr.decode())
        coverage = json.loads(verdict.stdout)["coverage"]
        return Tally(coverage["operations"], coverage["checksummed"])

    def spend_allowance(self, workers: Mapping[str, Worker], order: str) -> None:
        """`auto` checks a short run in full. Returns once its trace shows that it thins."""
        deadline, earlier = time.monotonic() + ALLOWANCE_SECONDS_MAX, Tally(0, 0)
        while time.monotonic() < deadline:
            keep_busy(workers, order, 0.3)
            now = self.tally(workers["auto"])
            if now.share_since(earlier) < 0.5:
                return
            earlier = now
        print(f"auto still checks most calls after {ALLOWANCE_SECONDS_MAX} s of {order}")

    def judge(self, label: str, value: float, goal: float, unit: str = "%") -> str:
        """Keeps a figure for the summary, and returns its goal in words."""
        self.results.append(Result(label, value, goal, unit))
        return f"{goal:.2g}{unit}, {'met' if value <= goal else 'MISSED'}"

    def judge_call(
        self, label: str, times: Mapping[str, Sequence[float]], peers: list[str]
    ) -> None:
        cost = {name: statistics.median(added(times, name)) for name in ["auto", *peers]}
        cheapest = min(peers, key=cost.__getitem__)
        ratio = cost["auto"] / cost[cheapest] if cost[cheapest] > 0 else math.inf
        goal = self.judge(label, ratio, 0.5, " of its peer")
        show(f"  auto ÷ {cheapest}", {"": f"{ratio:.2f}", "goal": goal})

    def stop(self) -> None:
        self.running.close()
        self._torch = {}

    def c_samples(
        self, scenario: str, variants: Sequence[str], threads: int, orders: Sequence[str]
    ) -> list[dict[str, list[Sample]]]:
        samples: list[dict[str, list[Sample]]] = [{name: [] for name in variants} for _ in orders]
        for _ in range(self.options.starts):
            with stopping(self.c(scenario, variants, threads)) as workers:
                if "auto" in workers:
                    ask_all(workers, orders[0])
                    self.spend_allowance({"auto": workers["auto"]}, orders[0])
                for order, so_far in zip(orders, samples, strict=True):
                    for name, more in interleave(workers, order, self.options.rounds).items():
                        so_far[name] += more
        return samples

    def times(
        self, workers: Mapping[str, Worker], order: str, clock: str = "wall", scale: float = 1
    ) -> dict[str, list[float]]:
        return readings(interleave(workers, order, self.options.rounds), clock, scale)


def await_tape() -> None:
    """A living rank's tape is written once a second."""
    time.sleep(1.2)


def keep_busy(workers: Mapping[str, Worker], order: str, seconds: float) -> None:
    """`auto` works alone for so long. The others then do as much, so that all have the same past:
    it shapes a process's heap, and with that its speed."""
    end, count = time.monotonic() + seconds, 0
    while time.monotonic() < end:
        workers["auto"].ask(order)
        count += 1
    for _ in range(count):
        ask_all({name: worker for name, worker in workers.items() if name != "auto"}, order)


def readings(
    samples: Mapping[str, Sequence[Sample]], clock: str, scale: float
) -> dict[str, list[float]]:
    return {name: [scale * getattr(s, clock) for s in samples[name]] for name in samples}


def added(times: Mapping[str, Sequence[float]], name: str, base: str = "bare") -> list[float]:
    return [value - bare for value, bare in zip(times[name], times[base], strict=True)]


def show(label: str, cells: Mapping[str, str]) -> None:
    row = "".join(f"{f'{name} {cell}'.strip():<21}  " for name, cell in cells.items())
    print(f"{label:<34}{row}".rstrip(), flush=True)


def show_added(label: str, times: Mapping[str, Sequence[float]]) -> None:
    cells = {name: figure(added(times, name), "+") for name in list(times)[1:]}
    show(label, {"bare": figure(times["bare"])} | cells)
