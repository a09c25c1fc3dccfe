"""`python -m tests.benchmarks [TABLE ...] [--size SHARE]` prints the tables of docs/performance.md."""

import argparse
import os
import platform
import re
import signal
import time
from pathlib import Path

import psutil
import torch

from tests.benchmarks import files, finding, formats, gpu, latency, memory, recursion, throughput
from tests.benchmarks.bench import Bench

TABLES = {
    "throughput": throughput.against_peers,
    "loads": throughput.other_loads,
    "latency": latency.table,
    "formats": formats.table,
    "finding": finding.table,
    "recursion": recursion.table,
    "gpu": gpu.table,
    "memory": memory.table,
    "repair": files.repairing,
    "train": files.training,
}


def print_table(rows):
    """`rows` are dicts with the same keys. Each is printed as soon as it is measured."""
    for number, row in enumerate(rows):
        for cells in [row.values()] if number else [row, ["---"] * len(row), row.values()]:
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


def hardware():
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    card = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    return (
        f"{named[1] if named else platform.processor()}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {card}; Python {platform.python_version()}, "
        f"torch {torch.__version__}; load average {os.getloadavg()[0]:.1f} at the start"
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description="Prints tables in Markdown.")
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"any of {', '.join(TABLES)}; by default all")
    parser.add_argument("--size", type=float, default=1, help="a share of the usual amount of work, such as 0.1")
    options = parser.parse_args(arguments)
    if options.size <= 0 or not set(options.tables) <= TABLES.keys():
        parser.error(f"the size must be above zero, and the tables among {', '.join(TABLES)}")
    torch.set_num_threads(1)
    print(f"{hardware()}; size {options.size:g}.")
    with Bench(options.size) as bench:
        for name in options.tables or TABLES:
            began = time.monotonic()
            print(f"\n### {name}\n", flush=True)
            print_table(TABLES[name](bench))
            print(f"\nTook {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    main()
