"""What a commit adds to the metrics and the log. Work is counted once it is committed, and so only once."""

import logging
import time
from collections.abc import Collection

import numpy as np

from tsmend.repairs import Note
from tsmend_daemon.metrics import Metrics
from tsmend_daemon.serving.stepping import Work

_UNMATCHED = 100  # messages in a row with no reading in them
_REMIND_EVERY = 300
_CROWDED = "some fields are over the limits on channels, and pass unrepaired: choose with --channels or --skip-channels"

log = logging.getLogger(__name__)


class CommitMetrics:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._unmatched = 0
        self._matched = self._crowded = False
        self._said: dict[str, float] = {}

    def add(self, partition: int, work: Work, diverted: Collection[int]) -> None:
        self._count(work, diverted)
        self._warn(partition, work, diverted)

    def _count(self, work: Work, diverted: Collection[int]) -> None:
        metrics, decoded = self._metrics, work.decoded
        repaired = len(np.unique(decoded.positions[work.result.repairs.reading]))
        passed = len(decoded.records) - repaired - decoded.others - len(work.encoded.rejections)
        counts = {"passed": passed, "repaired": repaired, "foreign": decoded.others}
        for outcome, count in (counts | {"rejected": len(work.encoded.rejections)}).items():
            if count:
                metrics.messages.labels(outcome).inc(count)
        metrics.count(work.result)
        metrics.fills.inc(work.encoded.fills)
        metrics.skipped_fills.inc(work.encoded.skipped_fills)
        metrics.revisions.inc(len(work.encoded.revised))
        metrics.oversized.inc(len(diverted))
        metrics.crowded.inc(decoded.crowded)
        if decoded.records and decoded.records[0].timestamp >= 0:
            metrics.end_to_end.observe(max(time.time() - decoded.records[0].timestamp / 1000, 0))

    def _warn(self, partition: int, work: Work, diverted: Collection[int]) -> None:
        decoded = work.decoded
        if work.encoded.rejections:
            position, cause, detail = work.encoded.rejections[0]
            where = {"partition": partition, "offset": decoded.records[position].offset, "cause": cause}
            log.warning("rejected %d messages; the first: %s", len(work.encoded.rejections), detail, extra=where)
        if diverted:
            where = {"partition": partition, "offset": min(diverted)}
            log.warning(
                "an output would not take %d messages: they go to the rejected topic", len(diverted), extra=where
            )
        self._matched |= bool(len(decoded.readings))
        self._unmatched = 0 if len(decoded.readings) else self._unmatched + len(decoded.records)
        if self._unmatched >= (_UNMATCHED if self._matched else 1):
            self.remind("lately no message matches the mapping: `tsmend check` shows why")
        if decoded.keyless:
            self.remind("messages have no key, so their gaps are not filled: have the producer key them by sensor")
        if decoded.unknown_codes:
            self.remind("some quality codes are outside the scheme: their points pass as suspects")
        if decoded.crowded and not self._crowded:
            self._crowded = True
            log.warning(_CROWDED, extra={"partition": partition, "offset": decoded.records[0].offset})
        if Note.UNTRACKED in work.result.notes:
            self.remind("there are more sensors than max_sensors: the newcomers' faults get no repair")

    def remind(self, text: str) -> None:
        now = time.monotonic()
        if text not in self._said or now - self._said[text] >= _REMIND_EVERY:
            self._said[text] = now
            log.warning("%s", text)
