"""Inputs for tests/fuzz/import.c to start from. As a program, writes them into a folder."""

import json
import pickle
import sys
import tarfile
from pathlib import Path

from support.sources import Log, hung_dumps, parallel_program

DATA = Path(__file__).parents[1] / "data"
SEPARATOR = b"\n--next file--\n"


def read_archive(path: Path) -> dict[str, bytes]:
    with tarfile.open(path) as archive:
        files = ((item.name, archive.extractfile(item)) for item in archive)
        return {name: file.read() for name, file in files if file}


def log_seeds() -> list[bytes]:
    real = [path.read_bytes()[-12000:] for path in sorted((DATA / "nccl-logs").iterdir())]
    programs = [parallel_program(rank, 8, 1) for rank in range(8)]
    logs = [Log(version).job(programs, split=True) for version in ("2.8.4", "2.28.9")]
    return real + ["".join(log.lines).encode() for log in logs]


def dump_seeds() -> list[bytes]:
    real = sorted(read_archive(DATA / "count.tar.xz").items())
    seeds = [SEPARATOR.join(data for name, data in real if "pickle" in name)]
    for protocol, window in ((2, "stale"), (4, "wrapped")):
        dumps = hung_dumps(8, {1: 33}, window, 0)
        seeds.append(SEPARATOR.join(pickle.dumps(dump, protocol) for dump in dumps[:4]))
    return [*seeds, json.dumps(hung_dumps(8, {1: 33}, "active", 0)[0]).encode()]


def write_seeds(folder: Path) -> None:
    for kind, seeds in (("logs", log_seeds()), ("dumps", dump_seeds())):
        (folder / kind).mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds):
            (folder / kind / str(number)).write_bytes(seed)


if __name__ == "__main__":
    write_seeds(Path(sys.argv[1]))
