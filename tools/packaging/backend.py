"""Lets pip install the source tree: a build backend (PEP 517) that calls `tools/dev wheel`."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    # pip's isolation would hide the system's meson from the interpreter that it runs on.
    hidden = ("PYTHONPATH", "PYTHONNOUSERSITE")
    env = {name: value for name, value in os.environ.items() if name not in hidden}
    command = [str(ROOT / "tools/dev"), "wheel", os.path.abspath(wheel_directory)]
    built = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=False)
    print(built.stdout)
    if built.returncode:
        raise SystemExit(built.returncode)
    return Path(built.stdout.splitlines()[-1]).name
