"""The rows of overhead.py that time whole steps of a job, each beside its goal."""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from variants import EARLIER, SHIM, TORCH_WORKER, Bench, keep_busy, show
from workers import Sample, Worker, ask_all, stopping, take_turns

# Short enough that the GPU's clock drifts little within a round.
TURN_SECONDS = 0.08
# For `auto` to find its rate, and to get past the first uses, which it always checks.
SETTLING_SECONDS = 1
WARMING_TURNS = 4
TAIL_GOAL = 3


class Job(NamedTuple):
    label: str
    goal: float = 1  # per cent
    decodes: bool = False  # its 99th percentile has a goal too, and so has `all`
    patience: float = 1  # times the usual seconds
    large: bool = False  # only three workers fit on the GPU
    waits_for_host: bool = False  # so one process differs from the next, and several are timed


# The names are those of torch_worker.py.
JOBS = {
    "decode-8b": Job("decode, 8B, graph", decodes=True),
    "decode-70b": Job("decode, 70B, graph", decodes=True, patience=2.5),
    "eager": Job("decode, 8B, eager", goal=2, waits_for_host=True),
    "prefill-8b": Job("prefill, 8B, graph"),
    "prefill-70b": Job("prefill, 70B, graph"),
    "train-8b": Job("training, 8B, graph"),
    "train-70b": Job("training, 70B, graph"),
    "experts": Job("expert all-to-all, graph"),
    "graphs": Job("decode, 3B, five graphs"),
    "sequence": Job("sequence parallel, eager"),
    "ddp": Job("GPT-2, DDP", large=True),
    "fsdp": Job("GPT-2, FSDP", large=True),
    "ddp-graph": Job("GPT-2, DDP, graph", large=True),
    "fsdp-graph": Job("GPT-2, FSDP, graph", large=True),
}

# For each round in which a variant ran: its sample, and the bare job's.
Pairs = list[tuple[Sample, Sample]]


def mean_added(pairs: Pairs) -> tuple[float, float]:
    """Per cent, and its standard error. A median would leave out the rounds with checked steps."""
    base = statistics.fmean(bare.wall for _, bare in pairs)
    shares = [100 * (own.wall - bare.wall) / base for own, bare in pairs]
    return statistics.fmean(shares), statistics.stdev(shares) / math.sqrt(len(shares))


def tail(samples: Sequence[Sample]) -> float:
    steps = [step for sample in samples for step in sample.steps]
    return statistics.quantiles(steps, n=100, method="inclusive")[98]


def tail_added(pairs: Pairs) -> float:
    own, bare = zip(*pairs, strict=True)
    return 100 * (tail(own) / tail(bare) - 1)


def size_turn(bare: Worker, name: str) -> tuple[int, float]:
    """How many steps of the job make a turn, and the seconds that one takes."""
    step_seconds = bare.ask(f"{name} 2").wall / 1e6
    return max(2, round(TURN_SECONDS / step_seconds)), step_seconds


def measure(
    bench: Bench, name: str, workers: Mapping[str, Worker]
) -> tuple[dict[str, Pairs], float]:
    """Returns each variant's rounds, and the share of operations that `auto` checked in them.

    `bare` and `auto` run in every round, as a thinned mean needs many steps. The others share a
    third place.
    """
    job = JOBS[name]
    always = {variant: workers[variant] for variant in ("bare", "auto")}
    others = [variant for variant in workers if variant not in always]
    ask_all(always | {others[0]: workers[others[0]]} if job.large else workers, f"{name} 3")
    steps, step_seconds = size_turn(workers["bare"], name)
    order = f"{name} {steps}"
    rounds = bench.options.seconds * job.patience / (3 * steps * step_seconds * len(others))

    keep_busy(workers if job.waits_for_host else {"auto": workers["auto"]}, order, SETTLING_SECONDS)
    before = bench.tally(workers["auto"])
    pairs: dict[str, Pairs] = {variant: [] for variant in workers}
    for other in others:
        if job.large and other != others[0]:
            workers[other].ask(f"{name} 3")
        team = always | {other: workers[other]}
        # A GPU that has rested runs faster until it meets its power limit, which would favour
        # whichever variant goes first.
        for _ in range(WARMING_TURNS):
            workers["bare"].ask(order)
        samples = take_turns(team, order, max(2, round(rounds)))
        for variant, own in samples.items():
            pairs[variant] += zip(own, samples["bare"], strict=True)
        if job.large:
            workers[other].ask("release 0")
    return pairs, bench.tally(workers["auto"]).share_since(before)


def measure_more_starts(bench: Bench, name: str) -> list[dict[str, Pairs]]:
    with ExitStack() as stack:
        teams = [
            stack.enter_context(stopping(bench.start(TORCH_WORKER, SHIM[:3])))
            for _ in range(bench.options.starts - 1)
        ]
        for team in teams:
            bench.warm_up(team)
        return [measure(bench, name, team)[0] for team in teams]


def show_tail(bench: Bench, label: str, pairs: Pairs) -> None:
    value = tail_added(pairs)
    spread = abs(tail_added(pairs[::2]) - tail_added(pairs[1::2])) / 2
    cells = {
        "bare": f"{tail([bare for _, bare in pairs]) / 1e3:.3f}",
        "auto": f"{value:+.2f} ±{spread:.2f}%",
        "goal": bench.judge(f"{label}, 99th percentile", value, TAIL_GOAL),
    }
    show("  99th percentile", cells)


def show_halving(bench: Bench, label: str, pairs: Mapping[str, Pairs]) -> None:
    now, earlier = mean_added(pairs["all"])[0], mean_added(pairs[EARLIER])
    cells = {
        EARLIER: "{:+.2f} ±{:.2f}%".format(*earlier),
        "all": f"{now:+.2f}%",
        "goal": bench.judge(f"{label}, all", now, earlier[0] / 2),
    }
    show("  half of the earlier cost", cells)


def step_row(name: str) -> Callable[[Bench], None]:
    job = JOBS[name]

    def row(bench: Bench) -> None:
        halving = job.decodes and bool(bench.options.earlier)
        workers = bench.torch([*SHIM, *[EARLIER] * halving])
        start = time.monotonic()
        pairs, share = measure(bench, name, workers)
        starts = [mean_added(pairs["auto"])[0]]
        for more in measure_more_starts(bench, name) if job.waits_for_host else ():
            starts.append(mean_added(more["auto"])[0])
            for variant, own in more.items():
                pairs[variant] += own
        bare = [sample for sample, _ in pairs["bare"]]
        cells = {"bare": f"{statistics.fmean(sample.wall for sample in bare) / 1e3:.3f}"}
        for variant in SHIM[1:]:
            cells[variant] = "{:+.2f} ±{:.2f}%".format(*mean_added(pairs[variant]))
        cells["goal"] = bench.judge(f"{job.label}, auto", mean_added(pairs["auto"])[0], job.goal)
        show(f"{job.label}, ms", cells)
        host = sum(sample.host for sample in bare) / sum(sample.wall for sample in bare)
        print(
            f"  auto checked {share:.1%} of {sum(len(sample.steps) for sample in bare)} steps' "
            f"operations; the bare host was busy for {host:.0%}; {time.monotonic() - start:.0f} s"
        )
        if len(starts) > 1:
            print("  auto in each start:", *(f"{value:+.2f}%" for value in starts))
        if job.decodes:
            show_tail(bench, job.label, pairs["auto"])
        if halving:
            show_halving(bench, job.label, pairs)

    row.__doc__ = f"A step: {job.label}."
    return row


STEP_ROWS = {name: step_row(name) for name in JOBS}
