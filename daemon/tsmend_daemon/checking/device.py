"""Where the networks run, and how a GPU did in its trial against the CPU."""

import math
from collections.abc import Iterator

from tsmend.repairers.runner import Runner
from tsmend.repairers.trial import Timing, threshold
from tsmend_daemon.checking.finding import Finding


def judge_device(runner: Runner) -> Iterator[Finding]:
    if runner.failure:
        yield Finding("device", f"cpu, because the GPU failed: {runner.failure}", warning=True)
    elif runner.trial is None:
        yield Finding("device", str(runner.device))
    else:
        yield Finding(
            "device", f"{runner.device}; the GPU's results are within {runner.trial.difference:.1g} of the CPU's"
        )
        yield from _compared("live", runner.trial.live)
        yield from _compared("final", runner.trial.final)


def _compared(kind: str, timings: list[Timing]) -> Iterator[Finding]:
    for points, cpu, gpu in timings:
        times = f"{1e3 * cpu:.2f} ms on the CPU, {1e3 * gpu:.2f} ms on the GPU"
        yield Finding("device", f"{kind} repairs, {points:,} at once: {times}")
    least = threshold(timings)
    choice = "on the CPU" if least == math.inf else f"on the GPU from {least:,} at once"
    yield Finding("device", f"--device auto makes {kind} repairs {choice}")
