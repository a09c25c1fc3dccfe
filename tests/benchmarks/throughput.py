"""CPU time for each message of a backlog, once the program has started and is warm."""

from dataclasses import replace
from typing import NamedTuple

from tests.benchmarks.loads import Load, model_path, stream_of
from tests.benchmarks.subjects import BYTEWAX, PASS_THROUGH, QUIX, QUIX_MODEL, TSMEND, Subject

STANDARD = Load()
OTHER_LOADS = {
    "1 sensor": Load(sensors=1, warm=50_000, slots=500_000),
    "100,000 sensors": Load(sensors=100_000, warm=12, slots=10),
    "64 partitions": Load(partitions=64),
    "50% flagged": Load(flagged=0.5, slots=40),
    "50 channels": Load(channels=50, warm=12, slots=15),
    "every sensor failing at once": Load(outage=True, slots=25),
    "`--detect repair`": Load(detect="repair", slots=48),
}


class Cost(NamedTuple):
    micros: float  # of CPU for a message
    flagged: float
    resident: int  # bytes at the end


def cost(bench, name, load=STANDARD):
    if (name, load) not in bench.measured:
        stream = stream_of(scaled := load.scaled(bench))
        with Subject(bench, name, model_path(bench.folder, load.channels), load.partitions, load.detect) as subject:
            subject.drain(stream.warm)
            micros = 1e6 * subject.drain(stream.measured) / (scaled.sensors * scaled.slots)
            bench.measured[name, load] = Cost(micros, stream.flagged, subject.process.memory_info().rss)
    return bench.measured[name, load]


def against_peers(bench):
    shorter = replace(STANDARD, warm=12, slots=40)
    loads = {TSMEND: STANDARD, PASS_THROUGH: STANDARD, BYTEWAX: shorter, QUIX: shorter, QUIX_MODEL: shorter}
    for name, load in loads.items():
        micros = cost(bench, name, load).micros
        yield {
            "Program": name,
            "µs a message": f"{micros:.1f}",
            "Messages a CPU-second": f"{round(1e6 / micros, -3):,.0f}",
            "tsmend's rate over this": f"{micros / cost(bench, TSMEND).micros:.2f}",
        }


def other_loads(bench):
    for name, load in ({"standard": STANDARD} | OTHER_LOADS).items():
        micros, flagged, resident = cost(bench, TSMEND, load)
        yield {
            "Load": name,
            "Messages flagged": f"{flagged:.0%}",
            "µs a message": f"{micros:.1f}",
            "Over the standard load": f"{micros / cost(bench, TSMEND).micros:.2f}",
            "Resident MB": f"{resident / 1e6:,.0f}",
        }
