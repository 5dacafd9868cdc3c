"""Puts one fault into a correct program, and says beforehand what a verdict must hold."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from random import Random

from generator.compose import SPARE_BUFFER, SPARE_SITE, SPARE_STREAM, compose
from generator.program import (
    BUFFER_BYTES,
    COUNT_MAX,
    OPS,
    REDUCTIONS,
    ROOTED,
    TYPES,
    WIDTH,
    WRITES_ALL,
    Capture,
    Group,
    Operation,
    Plain,
    Program,
    Statement,
    operations_of,
)

# No rank can finish one of these before all have begun it.
BARRIERS = ["AllReduce", "ReduceScatter", "AllGather", "AlltoAll"]


@dataclass(frozen=True)
class Expectation:
    description: str
    culprit: int
    # The kind that the first finding must have; None if the fault leaves no evidence of its kind.
    kind: str | None
    # Whether that finding must name the culprit. No finding may ever name another rank.
    singled_out: bool
    inject: str = ""


@dataclass(frozen=True)
class Target:
    """One rank's part in one operation."""

    program: Program
    index: int
    operation: Operation
    rank: int

    @property
    def statement(self) -> Statement:
        return self.program.statements[self.index]

    @property
    def alone(self) -> bool:
        """A collective that is in no group and no graph."""
        return self.statement is self.operation and not self.operation.pair

    @property
    def outvoted(self) -> bool:
        return not self.operation.pair and len(self.operation.members) >= 3

    def deviate(self, statements: list[Statement], later: int = 0) -> None:
        self.program.deviations[self.rank, self.index + later] = statements

    def alter(self, changed: Operation) -> None:
        if not isinstance(self.statement, Group | Capture):
            self.deviate([changed])
            return
        parts = [changed if each is self.operation else each for each in self.statement.operations]
        self.deviate([replace(self.statement, operations=tuple(parts))])

    def followers(self) -> Iterator[Operation]:
        """The communicator's later collectives that every rank calls before its host next waits."""
        own = (self.operation.comm, self.operation.members, None)
        for statement in self.program.statements[self.index + 1 :]:
            if isinstance(statement, Plain) and statement.text.startswith("sync"):
                return
            for each in operations_of(statement):
                if (each.comm, each.members, each.pair) == own:
                    yield each

    def neighbour(self) -> Operation | None:
        """The next statement, if it is a collective of this rank."""
        after = self.program.statements[self.index + 1]
        fits = isinstance(after, Operation) and not after.pair and after.involves(self.rank)
        return after if fits and isinstance(after, Operation) else None

    def expect(
        self, what: str, kind: str | None, singled_out: bool, inject: str = ""
    ) -> Expectation:
        operation = self.operation
        description = (
            f"{what}: rank {self.rank}, {operation.function} at site {operation.site} "
            f"in {type(self.statement).__name__} {self.index}, ranks {operation.members}"
        )
        return Expectation(description, self.rank, kind, bool(kind) and singled_out, inject)


def other_than(random: Random, usual: str, choices: list[str]) -> str:
    return random.choice([choice for choice in choices if choice != usual])


def argument(target: Target, random: Random) -> Expectation | None:
    usual = target.operation
    counts = [usual.count + 1, usual.count * 2, max(usual.count // 2, 2 // usual.count)]
    changes = {"count": replace(usual, count=random.choice(counts))}
    reduces = usual.function in REDUCTIONS
    # Where data is only moved, a type of the same width is no fault.
    types = [name for name in TYPES if reduces or WIDTH[name] != WIDTH[usual.type]]
    changes["type"] = replace(usual, type=other_than(random, usual.type, types))
    if reduces:
        changes["op"] = replace(usual, op=other_than(random, usual.op, OPS))
    if usual.function in ROOTED:
        changes["root"] = replace(usual, root=(usual.root + 1) % len(usual.members))
    if not usual.pair:
        function = other_than(random, usual.function, BARRIERS)
        changes["function"] = replace(usual, function=function, in_place=False)
    name = random.choice(list(changes))
    if changes[name] == usual:
        return None
    target.alter(changes[name])
    return target.expect(f"other {name}", "argument_mismatch", target.outvoted)


def skip(target: Target, _: Random) -> Expectation | None:
    if not target.alone:
        return None
    target.deviate([])
    follower = next(target.followers(), target.operation)
    shows = target.outvoted and follower.site != target.operation.site
    return target.expect("left out", "missing_call" if shows else None, True)


def extra(target: Target, random: Random) -> Expectation | None:
    if not target.alone:
        return None
    added = replace(target.operation, site=SPARE_SITE, buffer=SPARE_BUFFER)
    if random.random() < 0.7:
        added = replace(added, function="AllReduce", count=1, type="float32", in_place=False)
    target.deviate([added, target.operation])
    return target.expect("added", "extra_call" if target.outvoted else None, True)


def swap(target: Target, _: Random) -> Expectation | None:
    first, second = target.operation, target.neighbour()
    if not (target.alone and second and second.comm == first.comm and second.site != first.site):
        return None
    target.deviate([second])
    target.deviate([first], later=1)
    return target.expect("swapped", "order_mismatch", target.outvoted)


def cross(target: Target, _: Random) -> Expectation | None:
    first, second = target.operation, target.neighbour()
    if not (target.alone and second and second.comm != first.comm):
        return None
    shared = set(first.members) & set(second.members)
    blocking = first.function in BARRIERS and second.function in BARRIERS
    if len(shared) < 2 or first.stream != second.stream or not blocking:
        return None
    target.deviate([second])
    target.deviate([first], later=1)
    return target.expect("communicators crossed", "deadlock", False)


def absence(target: Target, random: Random) -> Expectation | None:
    if isinstance(target.statement, Capture):
        return None
    how = "sleep" if target.program.threads else random.choice(["exit", "kill", "sleep"])
    target.deviate([Plain(SPARE_SITE, how)])
    return target.expect(how, "rank_absent", True)


def mark_for_injector(target: Target) -> str:
    """Gives the operation a size that no other has, on all ranks, and returns its selector."""
    marked = replace(target.operation, count=COUNT_MAX + 7)
    target.program.statements[target.index] = marked
    target.program.threads = False
    return f"fn={marked.function} bytes={marked.bytes} rank={marked.members.index(target.rank)}"


def flip(target: Target, random: Random) -> Expectation | None:
    operation = target.operation
    if not (target.alone and operation.writes(target.rank)):
        return None
    exact_sum = operation.op == "sum" and "int" in operation.type
    shows = operation.function not in ("Reduce", "ReduceScatter") or exact_sum
    if operation.function == "AllReduce":
        singled_out = target.outvoted or exact_sum
    else:
        singled_out = operation.function in ("Broadcast", "AllGather", "Gather", "Reduce")
    offset = random.randrange(COUNT_MAX) * WIDTH[operation.type]
    inject = f"flip {mark_for_injector(target)} offset={offset} bit=0"
    return target.expect("flipped bit", "corruption" if shows else None, singled_out, inject)


def stall(target: Target, random: Random) -> Expectation | None:
    if not (target.alone and target.operation.function in BARRIERS):
        return None
    if random.random() < 0.5:
        return target.expect("blocked", "stalled", True, f"block {mark_for_injector(target)}")
    target.deviate([Plain(SPARE_SITE, f"hold {target.operation.stream}"), target.operation])
    return target.expect("stream held", "stalled", True)


def not_a_number(target: Target, _: Random) -> Expectation | None:
    operation = target.operation
    summed = operation.function in REDUCTIONS and operation.op in ("sum", "avg")
    if not (target.alone and summed and "float" in operation.type):
        return None
    target.deviate([replace(operation, nans=1)])
    statements, spreads = target.program.statements, False
    for index, each in enumerate(statements[target.index + 1 :], target.index + 1):
        if isinstance(each, Operation) and (each.site, each.members) == (
            operation.site,
            operation.members,
        ):
            statements[index], spreads = replace(each, nans=BUFFER_BYTES), True
    return target.expect("NaN", "nonfinite" if spreads else None, True)


def short_buffer(target: Target, _: Random) -> Expectation | None:
    operation = target.operation
    if not (target.alone and operation.writes(target.rank)) or operation.count < 2:
        return None
    segments = len(operation.members) if operation.function in WRITES_ALL else 1
    size = operation.bytes * segments - WIDTH[operation.type]
    moved = replace(operation, buffer=SPARE_BUFFER, in_place=False, misalignment=0)
    target.deviate([Plain(SPARE_SITE, f"buffer {SPARE_BUFFER + 1} {size}"), moved])
    return target.expect("output too short", "bad_buffer", True)


def race(target: Target, _: Random) -> Expectation | None:
    operation = target.operation
    if not (target.alone and operation.reads(target.rank)):
        return None
    send = operation.addresses(target.rank)[0]
    overwrite = Plain(SPARE_SITE, f"memset {SPARE_STREAM} {send} 0 {operation.bytes}")
    target.deviate([operation, overwrite])
    return target.expect("input overwritten", "buffer_race", True)


FAULTS: list[Callable[[Target, Random], Expectation | None]] = [
    *[argument] * 4,
    *[skip, extra, swap, absence, flip] * 2,
    *[cross, stall, not_a_number, short_buffer, race],
]


def targets(program: Program) -> list[Target]:
    return [
        Target(program, index, operation, rank)
        for index, statement in enumerate(program.statements[: program.loop.stop])
        for operation in operations_of(statement)
        for rank in sorted(set(operation.pair or operation.members))
        if len(set(operation.pair or operation.members)) > 1
    ]


def compose_faulty(seed: int) -> tuple[Program, Expectation]:
    random = Random(f"fault {seed}")
    fault = FAULTS[seed % len(FAULTS)]
    while True:
        program = compose(random.getrandbits(48))
        candidates = targets(program)
        random.shuffle(candidates)
        for target in candidates:
            if expectation := fault(target, random):
                return program, expectation
