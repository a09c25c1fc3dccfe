"""Rebuilds the base model: `python -m tsmend.pretraining`. Run it again to resume."""

import argparse
import os
import subprocess
from functools import partial
from pathlib import Path

from tsmend.base import PATH
from tsmend.model import Model
from tsmend.pretraining.build import STAGES, Build
from tsmend.repairers.devices import choose_device


def _commit() -> str:
    describe = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    return subprocess.run(describe, cwd=PATH.parent, capture_output=True, text=True).stdout.strip() or "unknown"


def main() -> None:
    parser = argparse.ArgumentParser("python -m tsmend.pretraining", description=__doc__)
    parser.add_argument("--out", type=Path, default=PATH, help="by default, the file in the package")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--effort", type=float, default=0.25, help="1 is four times the default's work")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--commit", help="of the source, where that is no git checkout")
    parser.add_argument(
        "--further",
        nargs="+",
        choices=STAGES,
        help="train only these parts of --out; only networks start from their weights",
    )
    given = parser.parse_args()
    device = choose_device(given.device)
    command = f"{parser.prog} --seed {given.seed} --effort {given.effort:g} --device {device.type}"
    origin = {"command": command, "seed": str(given.seed), "commit": given.commit or _commit()}
    start = Model.load(given.out) if given.further else None
    if start:
        before = start.settings.origin
        origin["command"] += f" --further {' '.join(given.further)}"
        origin["before"] = f"{before.get('before', '')}{before['command']} at commit {before['commit']}; "
    workers = max((os.process_cpu_count() or 1) - (device.type == "cuda"), 1)
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    say = partial(print, flush=True)
    Build(given.out, origin, given.seed, given.effort, device, workers, say, start, given.further or ()).run()


if __name__ == "__main__":
    main()
