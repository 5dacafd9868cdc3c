"""Draws a correct program: set-up, a loop, and a last AllReduce of all ranks."""

from dataclasses import replace
from itertools import count
from random import Random

from generator.program import (
    BUFFER_BYTES,
    COLLECTIVES,
    COUNT_MAX,
    OPS,
    RANKS_MAX,
    TYPES,
    Capture,
    Comm,
    Group,
    Lifetime,
    Operation,
    Plain,
    Program,
    Statement,
)

# What only faults use.
SPARE_SITE = 255
SPARE_STREAM = 3
SPARE_BUFFER = 2
FIRST_BUFFER = 4


class Composer:
    def __init__(self, random: Random):
        self.random = random
        self.ranks = random.choice([2, 3, 3, 4, 4, 4, 5, 6, RANKS_MAX])
        self.streams = random.randint(1, SPARE_STREAM)
        self.sites = count(1)
        self.buffers = count(FIRST_BUFFER, 2)
        self.captures: list[Capture] = []
        self.comms = [Comm(0, None, (tuple(range(self.ranks)),))]
        for _ in range(random.randint(0, 3)):
            self.comms.append(self.split(random.choice(self.comms)))

    def split(self, parent: Comm) -> Comm:
        groups: list[tuple[int, ...]] = []
        for members in map(list, parent.groups):
            if self.random.random() < 0.5:
                self.random.shuffle(members)
            if len(members) > 2 and self.random.random() < 0.2:
                members.pop()
            colors = min(self.random.choice([1, 2, 2]), len(members))
            groups += [tuple(members[color::colors]) for color in range(colors)]
        return Comm(len(self.comms), parent, tuple(groups))

    def stream(self) -> int:
        return self.random.randrange(self.streams)

    def place(self) -> tuple[Comm, tuple[int, ...]]:
        comm = self.random.choice(self.comms)
        return comm, self.random.choice(comm.groups)

    def collective(self, comm: Comm, members: tuple[int, ...], stream: int) -> Operation:
        random = self.random
        function = random.choice(COLLECTIVES + ["AllReduce"] * 3)
        return Operation(
            site=next(self.sites),
            function=function,
            comm=comm,
            members=members,
            stream=stream,
            buffer=next(self.buffers),
            count=random.choice([1, 64, 256, random.randint(1, COUNT_MAX)]),
            type=random.choice(TYPES + ["float32"] * 4),
            op=random.choice(OPS + ["sum"] * 4),
            root=random.randrange(len(members)),
            in_place=function != "AlltoAll" and random.random() < 0.3,
            misalignment=random.choice([0, 0, 1, 3]),
        )

    def message(self, comm: Comm, members: tuple[int, ...], pair: list[int]) -> Operation:
        model = self.collective(comm, members, self.stream())
        return replace(model, function="Send", pair=(pair[0], pair[1]), in_place=False)

    def collectives(self) -> list[Statement]:
        """A run on one communicator, which may look alike as the buckets of a gradient do."""
        comm, members = self.place()
        stream = self.stream()
        run = [self.collective(comm, members, stream) for _ in range(self.random.randint(1, 3))]
        if self.random.random() < 0.3:
            run = [replace(run[0], site=each.site, buffer=each.buffer) for each in run]
        return list(run)

    def parallel(self) -> list[Statement]:
        """The same call on every communicator of a split."""
        comm = self.random.choice(self.comms)
        model = replace(self.collective(comm, comm.groups[0], self.stream()), root=0)
        return [replace(model, members=members) for members in comm.groups]

    def lone_message(self) -> list[Statement]:
        comm, members = self.place()
        if len(members) < 2:
            return []
        return [self.message(comm, members, self.random.sample(members, 2))]

    def exchange(self) -> list[Statement]:
        comm, members = self.place()
        pairs = [self.random.choices(members, k=2) for _ in range(self.random.randint(1, 5))]
        return [Group(next(self.sites), tuple(self.message(comm, members, p) for p in pairs))]

    def group(self) -> list[Statement]:
        places = [self.place() for _ in range(self.random.randint(1, 2))]
        chosen = self.random.choices(places, k=self.random.randint(2, 4))
        operations = tuple(self.collective(*place, self.stream()) for place in chosen)
        return [Group(next(self.sites), operations)]

    def graph(self) -> list[Statement]:
        stream, graph = self.stream(), len(self.captures)
        body = [self.collective(*self.place(), stream) for _ in range(self.random.randint(1, 3))]
        self.captures.append(Capture(next(self.sites), graph, stream, tuple(body)))
        return [Plain(next(self.sites), f"launch {graph} {stream}")]

    def order(self) -> list[Statement]:
        texts = [f"record {self.stream()} 0", f"wait {self.stream()} 0"]
        return [Plain(next(self.sites), text) for text in texts]

    def sync(self) -> list[Statement]:
        stream = self.stream()
        ways = [[f"sync_stream {stream}"], [f"record {stream} 0", "sync_event 0"], ["sync_device"]]
        return [Plain(next(self.sites), text) for text in self.random.choice(ways)]

    def body(self) -> list[Statement]:
        kinds = [self.collectives] * 4 + [self.parallel, self.lone_message, self.exchange]
        kinds += [self.group, self.graph, self.order, self.sync]
        drawn = [self.collectives, *self.random.choices(kinds, k=self.random.randint(1, 7))]
        self.random.shuffle(drawn)
        return [statement for kind in drawn for statement in kind()]

    def at_step(self, statement: Statement, step: int) -> Statement:
        """The input differs at each step, and for one site in five the count too."""
        if isinstance(statement, Group):
            operations = tuple(self.operation_at(each, step) for each in statement.operations)
            return replace(statement, operations=operations)
        return self.operation_at(statement, step) if isinstance(statement, Operation) else statement

    def operation_at(self, operation: Operation, step: int) -> Operation:
        elements = operation.count
        if operation.site % 5 == 0:
            elements = (elements + 7 * step - 1) % COUNT_MAX + 1
        return replace(operation, count=elements, pool_offset=8 * (operation.site + 97 * step))

    def objects(self) -> list[Statement]:
        texts = [f"buffer {index} {BUFFER_BYTES}" for index in range(next(self.buffers))]
        texts += [f"stream {index}" for index in range(SPARE_STREAM + 1)] + ["event 0"]
        return [Plain(0, text) for text in texts]

    def program(self) -> Program:
        body, steps = self.body(), self.random.randint(2, 5)
        loop = [self.at_step(statement, step) for step in range(steps) for statement in body]
        world = self.comms[0]
        last = replace(self.collective(world, world.groups[0], 0), function="AllReduce")
        start = self.objects() + [Lifetime(next(self.sites), comm) for comm in self.comms]
        start += self.captures
        end: list[Statement] = [last, Plain(next(self.sites), "sync_device")]
        end += [Plain(0, f"destroy_graph {capture.graph}") for capture in self.captures]
        end += [Lifetime(0, comm, ends=True) for comm in self.comms[1:]]
        threads = self.random.random() < 0.3
        place = range(len(start), len(start) + len(loop))
        return Program(self.ranks, threads, start + loop + end, place)


def compose(seed: int) -> Program:
    return Composer(Random(seed)).program()
