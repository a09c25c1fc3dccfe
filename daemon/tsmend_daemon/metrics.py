"""The catalogue of metrics. Only unhealthy sensors are named, and every series with fixed labels starts at zero."""

import collections
from collections.abc import Iterator, Mapping
from itertools import chain, islice, product

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector
from prometheus_client import disable_created_metrics as _disable_created_metrics
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from tsmend.engine.causes import CAUSES
from tsmend.engine.health import Name
from tsmend.repairs import Cause, Method, Note, Reason, Result
from tsmend_daemon.status.records import Event

MOST_NAMED = 100
OUTCOMES = ("passed", "repaired", "foreign", "rejected")
_REPAIRS = [(reason.name.lower(), method.name.lower()) for reason, method in product(Reason, Method)]
_NOTES = [note.name.lower() for note in Note]
_DOUBTS = [cause.name.lower() for cause in Cause]
_SHORT = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_LONG = (*_SHORT[3:], 60, 300, 3600)


class Unhealthy(Collector):
    """Counts the unhealthy series, and names MOST_NAMED of them. One that is named stays so until it recovers."""

    def __init__(self) -> None:
        self._partitions: dict[int, dict[Name, Event]] = {}
        self._counts: dict[int, collections.Counter[str]] = {}
        self._shown: tuple[collections.Counter[str], dict[Name, Event]] = (
            collections.Counter(),
            {},
        )  # replaced whole, since other threads read it

    def set(self, partition: int, events: Mapping[Name, Event]) -> None:
        self._partitions[partition], self._counts[partition] = (
            dict(events),
            collections.Counter(e.cause for e in events.values()),
        )
        held = self._partitions.values()
        named = {name: some[name] for name in self._shown[1] for some in held if name in some}
        others = (item for item in chain.from_iterable(some.items() for some in held) if item[0] not in named)
        self._shown = (
            sum(self._counts.values(), collections.Counter()),
            named | dict(islice(others, MOST_NAMED - len(named))),
        )

    def collect(self) -> Iterator[GaugeMetricFamily]:
        counts, named = self._shown
        total = GaugeMetricFamily("tsmend_unhealthy_series", "Series that are unhealthy now.", labels=["cause"])
        for cause in CAUSES[1:]:
            total.add_metric([cause], counts[cause])
        since = GaugeMetricFamily(
            "tsmend_unhealthy_since_timestamp_seconds",
            f"When each turned unhealthy, by its own clock. At most {MOST_NAMED} are named.",
            labels=["sensor", "channel", "cause"],
        )
        for name, event in named.items():
            since.add_metric([*name, event.cause], event.since.timestamp())
        yield from (total, since)


class Metrics:
    """One daemon's metrics, in a registry of their own."""

    def __init__(self) -> None:
        _disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter, gauge, histogram = self._counter, self._gauge, self._histogram

        self.messages = counter("messages", "Input messages, by what became of them.", outcome=OUTCOMES)
        self.fills = counter("fills", "Messages sent for the slots of gaps.")
        self.skipped_fills = counter("skipped_fills", "Fills cut short or not made, since they fit no schema.")
        self.revisions = counter("revisions", "Messages sent to the revised topic.")
        self.expired = counter("expired_messages", "Input messages that retention removed before they were read.")
        self.oversized = counter("oversized_messages", "Input messages whose output a topic would not take.")
        self.crowded = counter("crowded_messages", "Input messages with numbers that are over the limits on channels.")
        self.repairs = counter("repairs", "Points repaired live.", reason=_names(Reason), method=_names(Method))
        self.suspects = counter("suspects", "Points passed unchanged but marked as suspect.")
        self.doubts = counter("doubts", "Points marked or replaced as detected.", cause=tuple(_DOUBTS[1:]))
        self.notes = counter("unusual_readings", "Readings with an unusual time or sensor.", kind=tuple(_NOTES[1:]))

        self.shadow_points = counter("shadow_points", "Healthy points repaired unseen, to measure accuracy.")
        self.shadow_error = counter("shadow_error", "Their summed error, in deviations.", method=("model", "hold"))

        self.unhealthy = Unhealthy()
        self.registry.register(self.unhealthy)
        self.series_failures = counter("series_topic_failures", "Attempts to use the series topic that failed.")

        self.end_to_end = histogram("end_to_end_seconds", "From a record's timestamp to its commit.", _LONG)
        self.inference = histogram("inference_seconds", "The engine's time for one batch.", _SHORT)
        self.commit = histogram("commit_seconds", "The time of one commit.", _SHORT)
        self.commit_failures = counter("commit_failures", "Commits given up, to be tried again after a new fence.")
        self.last_commit = gauge("last_commit_timestamp_seconds", "When the last commit landed; at first, the start.")
        self.last_commit.set_to_current_time()

        self.lag = gauge("lag_messages", "Input offsets not yet committed.", "partition")
        self.restore_remaining = gauge("restore_remaining_messages", "Offsets still to replay.", "partition")
        self.sensors = gauge("sensors", "Sensors held.", "partition")
        self.evicted = counter("evicted_sensors", "Idle sensors dropped to make room under max_sensors.")
        self.snapshots = counter("snapshots", "Snapshots, by fate.", result=("written", "failed", "loaded", "refused"))

        self.model = Info("tsmend_model", "The model's id and its device.", registry=self.registry)
        self.reloads = counter(
            "reloads", "Attempts to load the model and the rules again.", result=("loaded", "refused")
        )
        self.reload_ok = gauge("last_reload_successful", "0 while the last reload stands refused, else 1.")
        self.reload_ok.set(1)
        self.device_failures = counter("device_failures", "GPU errors that sent a batch to the CPU.")
        self.ready = gauge("ready", "1 while /readyz answers 200, else 0.")

    def count(self, result: Result) -> None:
        """Counts what the engine made of one batch."""
        for points in (result.repairs, result.fills):
            counts = np.bincount(points.reason.astype(np.int64) * len(Method) + points.method)
            for kind in np.flatnonzero(counts):
                self.repairs.labels(*_REPAIRS[kind]).inc(int(counts[kind]))
        for counter, names, codes in ((self.notes, _NOTES, result.notes), (self.doubts, _DOUBTS, result.causes)):
            if codes.any():
                for name, count in zip(names[1:], np.bincount(codes.ravel())[1:].tolist(), strict=False):
                    counter.labels(name).inc(count)
        self.suspects.inc(int(np.count_nonzero(result.suspects)))
        if len(result.shadow.error):
            self.shadow_points.inc(len(result.shadow.error))
            self.shadow_error.labels("model").inc(float(result.shadow.error.sum()))
            self.shadow_error.labels("hold").inc(float(result.shadow.hold_error.sum()))

    def reloaded(self, *, ok: bool) -> None:
        self.reloads.labels("loaded" if ok else "refused").inc()
        self.reload_ok.set(ok)

    def forget(self, partition: int) -> None:
        """Drops the series of a partition that has gone to another daemon."""
        for gauge in (self.lag, self.restore_remaining, self.sensors):
            gauge.remove(partition)
        self.unhealthy.set(partition, {})

    def _counter(self, name: str, text: str, **labels: tuple[str, ...]) -> Counter:
        counter = Counter(f"tsmend_{name}", text, list(labels), registry=self.registry)
        for values in product(*labels.values()) if labels else ():
            counter.labels(*values)
        return counter

    def _gauge(self, name: str, text: str, *labels: str) -> Gauge:
        return Gauge(f"tsmend_{name}", text, labels, registry=self.registry)

    def _histogram(self, name: str, text: str, buckets: tuple[float, ...]) -> Histogram:
        return Histogram(f"tsmend_{name}", text, buckets=buckets, registry=self.registry)


def _names(kinds: type[Reason] | type[Method]) -> tuple[str, ...]:
    """RESTORED and LATE occur only in revisions."""
    return tuple(kind.name.lower() for kind in kinds if kind.name not in ("RESTORED", "LATE"))
