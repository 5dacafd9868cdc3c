"""Runs the scenarios named on the command line in one process, since starting one is slow."""

import faulthandler
import hashlib
import os
import pickle
import sys
import time
import traceback
from pathlib import Path

RANK = int(os.environ["RANK"])
SIZE = int(os.environ["WORLD_SIZE"])
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE
SECONDS_EACH = 100


def from_rank_0(make):
    path = Path(os.environ["JOB_FOLDER"]) / "shared.pickle"
    if RANK == 0:
        path.with_suffix(".new").write_bytes(pickle.dumps(make()))
        path.with_suffix(".new").rename(path)
    while not path.exists():
        time.sleep(0.02)
    return pickle.loads(path.read_bytes())


def run(scenarios, to_bytes):
    """Prints a hash of what each scenario returns. One that raises does not stop the others."""
    for name in sys.argv[1:]:
        faulthandler.dump_traceback_later(SECONDS_EACH, exit=True)
        start = time.monotonic()
        try:
            digest = hashlib.sha256(b"".join(map(to_bytes, scenarios[name]())))
            print(f"result {name} {RANK} {digest.hexdigest()}")
        except Exception:
            print(f"failed {name} {RANK}\n{traceback.format_exc(limit=-6)}")
        print(f"{name} took {time.monotonic() - start:.1f} s", flush=True)
    faulthandler.cancel_dump_traceback_later()
