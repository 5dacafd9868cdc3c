#!/usr/bin/env python3
"""Measures what nccltape costs a job, beside its peers, in one run on one GPU.

Cells with a sign are differences from the bare job in the same round. `off`, `auto` and `all` are
the shim with that NCCLTAPE_CHECKSUM. A step's cell is the mean ± its standard error; any other is
the median of the rounds ± half the distance between the quartiles.
"""

import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from rows import parse_rows, row_parser, run_rows, workplace
from steps import SETTLING_SECONDS, STEP_ROWS, size_turn
from torch_rows import INSIDE_TORCH_ROWS
from variants import (
    EARLIER,
    EARLIER_OFF,
    EVENTS,
    KERNEL_MODES,
    SANITIZER,
    SHIM,
    TORCH_PEERS,
    TORCH_WORKER,
    Bench,
    added,
    keep_busy,
    readings,
    show,
    show_added,
)
from workers import Worker, WorkerError, ask_all, figure, interleave, stopping, turns

WITHOUT_AUTO = ("bare", "off", "all")
# The allowance pays for 250,000 launches, of about 4 µs each.
LAUNCH_ALLOWANCE_SECONDS = 1.5


def show_c_call(bench: Bench, label: str, scenario: str, ranks: int, peers: list[str]) -> None:
    variants, orders = [*SHIM, EVENTS, *peers], ["all_reduce 8", "with_kernels 8"]
    variants += [EARLIER_OFF, EARLIER] * bool(bench.options.earlier)
    alone, with_kernels = bench.c_samples(scenario, variants, ranks, orders)
    show_added(label, readings(alone, "wall", 1))
    bench.judge_call(label.removesuffix(", µs"), readings(alone, "wall", 1), peers)
    show_added("  on the host alone", readings(alone, "host", 1))
    show_added("  with a kernel before each", readings(with_kernels, "wall", 1))
    label = label.replace("µs", "with a kernel before each")
    bench.judge_call(label, readings(with_kernels, "wall", 1), peers)


def c_call(bench: Bench) -> None:
    """A small AllReduce from C, beside NCCL's log and Inspector."""
    bench.stop()
    if bench.options.nccl or bench.options.simulator:
        peers = ["COLL log", *["Inspector"] * bool(bench.options.inspector)]
        show_c_call(bench, "C, 2 ranks, 8 B, µs", "together", 2, peers)
    else:
        print("C, 2 ranks: left out, as it needs --nccl")
    show_c_call(bench, "C, 1 rank, 8 B, µs", "apart", 1, ["COLL log"])


def idle_hook(bench: Bench) -> None:
    """A hooked CUDA call that records nothing."""
    finished, unused = bench.c_samples("apart", SHIM[:2], 1, ["query 0", "unused_query 0"])
    show_added("cuEventQuery, ns", readings(finished, "host", 1000))
    show_added("  of an event never recorded", readings(unused, "host", 1000))


def launches(bench: Bench) -> None:
    """A kernel launch while the start's allowance examines it, and when that is spent."""
    variants = ["bare", "kernels off", "auto", "kernels all"]
    labels = ("a launch's hook, examined, ns", "  later, when few are")
    hooks: dict[str, dict[str, list[float]]] = {label: defaultdict(list) for label in labels}
    for _ in range(bench.options.starts):
        with stopping(bench.c("apart", variants)) as workers:
            for label, seconds in zip(labels, (0, LAUNCH_ALLOWANCE_SECONDS), strict=True):
                keep_busy({"auto": workers["auto"]}, "launch 0", seconds)
                rounds = interleave(workers, "launch_hook 0", bench.options.rounds)
                for name, samples in rounds.items():
                    hooks[label][name] += [1e3 * (hooked - past) for past, hooked, _ in samples]
    for label, times in hooks.items():
        show(label, {name: figure(values, "+") for name, values in times.items()})


def sanitizer(bench: Bench) -> None:
    """An eager step with kernels watched, beside PyTorch's own sanitizer of streams."""
    bench.stop()
    variants = ["bare", "auto", *KERNEL_MODES, SANITIZER]
    with stopping(bench.start(TORCH_WORKER, variants)) as workers:
        ask_all(workers, "eager 1")
        # Turns as long as those of the row "eager", and in the same steady state.
        steps, _ = size_turn(workers["bare"], "eager")
        order = f"eager {steps}"
        settling = {name: workers[name] for name in ("bare", "auto", "kernels off")}
        bench.spend_allowance(settling, order)
        keep_busy(settling, order, SETTLING_SECONDS)
        times = bench.times(workers, order, scale=1e-3)
    show_added("eager decode, ms", times)
    cost = {name: statistics.median(added(times, name)) for name in ("auto", SANITIZER)}
    ratio = cost["auto"] / cost[SANITIZER]
    goal = bench.judge("beside the sanitizer", ratio, 0.01, " of its peer")
    show("  auto ÷ sanitizer", {"": f"{ratio:.4f}", "goal": goal})


def group(bench: Bench) -> None:
    """The checksums of 4 MiB, in one send and receive and in 128."""
    with stopping(bench.c("apart", WITHOUT_AUTO)) as workers:
        for size in (2, 128):
            times = bench.times(workers, f"group {size}")
            show_added(f"group of {size}, 4 MiB, µs", times)
            show("  checksums alone", {"all": figure(added(times, "all", "off"), "+")})


def threads(bench: Bench) -> None:
    """The host's time for a call, as one thread and as eight make them."""
    for count in (1, 8):
        with stopping(bench.c("apart", [*WITHOUT_AUTO, EVENTS], count)) as workers:
            times = bench.times(workers, "all_reduce 8", "host")
            show_added(f"C, {count} at once, host, µs", times)


def floor(bench: Bench) -> None:
    """What the driver takes for each call that the shim makes, from 1, 2 and 8 threads."""
    calls = {
        "cuLaunchKernelEx": "launch",
        "  and cuEventRecord": "launch_record",
        "cuEventRecord, idle stream": "record",
        "cuPointerGetAttributes": "pointer",
        "cuStreamIsCapturing": "capturing",
        "cuCtxGetCurrent": "context",
    }
    workers = {f"{n} at once": bench.c("apart", ["bare"], threads=n)["bare"] for n in (1, 2, 8)}
    with stopping(workers):
        for label, workload in calls.items():
            times = bench.times(workers, f"{workload} 0", "host", 1000)
            show(f"{label}, ns", {name: figure(values) for name, values in times.items()})
        node = bench.times({"alone": workers["1 at once"]}, "graph 0", scale=1000)["alone"]
        show("an empty kernel in a graph, ns", {"on the GPU": figure(node)})


def start_up(bench: Bench) -> None:
    """A process that never uses NCCL, and the first communicator of one that does."""
    times: dict[str, list[float]] = {"bare": [], "all": []}
    for name in turns(list(times), 20 * bench.options.rounds):
        env, start = bench.environment(name), time.perf_counter()
        subprocess.run(["true"], env=env, check=True)
        times[name].append(1e3 * (time.perf_counter() - start))
    show_added("process without NCCL, ms", times)
    times = {"bare": [], "all": []}
    for name in turns(list(times), 3):
        with stopping(bench.c("apart", [name])) as workers:
            times[name].append(workers[name].ask("init 0").wall / 1e3)
    show_added("first communicator, ms", times)


def show_torch_call(bench: Bench, name: str, size: int) -> dict[str, list[float]]:
    workers, order = bench.torch([*SHIM, *TORCH_PEERS]), f"all_reduce {size}"
    keep_busy(workers, order, 0.3)
    times = bench.times(workers, order)
    show_added(f"PyTorch, 1 rank, {name}, µs", times)
    return times


def torch_call(bench: Bench) -> None:
    """A small AllReduce from PyTorch, beside Flight Recorder with timing."""
    bench.judge_call("PyTorch, 8 B", show_torch_call(bench, "8 B", 8), ["Flight Recorder"])


def torch_sizes(bench: Bench) -> None:
    """The same from 64 KiB to 1 GiB."""
    for name, shift in {"64 KiB": 16, "1 MiB": 20, "32 MiB": 25, "1 GiB": 30}.items():
        show_torch_call(bench, name, 1 << shift)


def tape_state(bench: Bench, worker: Worker) -> tuple[int, int]:
    operations = bench.tally(worker).operations
    return sum(tape.stat().st_size for tape in (worker.folder / "trace").glob("*.tape")), operations


def tape_bytes(bench: Bench) -> None:
    """How a tape grows with each operation of the DDP job, stream calls included."""
    cells = {}
    bench.stop()
    with stopping(bench.start(TORCH_WORKER, WITHOUT_AUTO[1:])) as workers:
        ask_all(workers, "ddp 6")
        for name, worker in workers.items():
            first = tape_state(bench, worker)
            worker.ask("ddp 60")
            last = tape_state(bench, worker)
            cells[name] = f"{(last[0] - first[0]) / (last[1] - first[1]):.1f}"
    show("tape, bytes an operation", cells)


def kernel(bench: Bench) -> None:
    """The checksum kernel beside a CUB sum."""
    run_program(bench, bench.machine.build / "tests/bench/kernel")


def importing(bench: Bench) -> None:
    """Importing logs, and diagnosing dumps beside torchfrtrace."""
    script = Path(__file__).with_name("importing.py")
    run_program(bench, sys.executable, script, "--build", bench.machine.build)


def replaying(bench: Bench) -> None:
    """Replay beside a C loop and PARAM's comm replay, and reduce."""
    given = [(f"--{name}", getattr(bench.options, name)) for name in ("build", "nccl", "param")]
    words = [word for pair in given if pair[1] for word in pair] + [
        "--simulator"
    ] * bench.options.simulator
    run_program(bench, sys.executable, Path(__file__).with_name("replaying.py"), *words)


def run_program(bench: Bench, *command: object) -> None:
    bench.stop()
    words = [str(word) for word in command]
    if subprocess.run(words, env=bench.machine.environment(), check=False).returncode:
        raise WorkerError(f"{words[0]} failed")


def show_summary(bench: Bench) -> None:
    for result in bench.results:
        if result.value > result.goal:
            print(f"missed: {result}")
    steps = [result for result in bench.results if result.label.endswith("auto")]
    if steps:
        print(f"worst step: {max(steps, key=lambda result: result.value / result.goal)}")


MAIN_ROWS = STEP_ROWS | {"torch": torch_call, "c": c_call}
ROWS = MAIN_ROWS | {
    "sizes": torch_sizes,
    "group": group,
    "bytes": tape_bytes,
    "hook": idle_hook,
    "launches": launches,
    "sanitizer": sanitizer,
    "threads": threads,
    "floor": floor,
    "start": start_up,
    "kernel": kernel,
}
ROWS |= INSIDE_TORCH_ROWS | {"import": importing, "replay": replaying}


def main() -> int:
    parser = row_parser(__doc__, ROWS, list(MAIN_ROWS), rounds=9)
    parser.add_argument("--inspector", type=Path, metavar="LIBRARY", help="NCCL Inspector")
    parser.add_argument(
        "--earlier", type=Path, metavar="LIBRARY", help="another build of the shim, to compare with"
    )
    parser.add_argument("--seconds", type=float, default=4, help="for the turns of a row of steps")
    # A process's place in memory and on the cores shifts all its times.
    parser.add_argument(
        "--starts", type=int, default=2, help="processes of a variant that waits for its host"
    )
    options = parse_rows(parser, ROWS)
    for library in (options.inspector, options.earlier):
        if library and not library.is_file():
            parser.error(f"no such file: {library}")
    if options.seconds <= 0 or options.starts < 1:
        parser.error("--seconds and --starts must be positive")
    with workplace(options) as (machine, scratch):
        bench = Bench(options, machine, scratch)
        with bench.running:
            failed = run_rows(ROWS, options.rows, bench, recover=bench.stop)
        show_summary(bench)
    print("On one GPU no link carries data, and an operation of one rank is a copy or nothing.")
    return failed


if __name__ == "__main__":
    sys.exit(main())
