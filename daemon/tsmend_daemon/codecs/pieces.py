"""Cuts and joins decoded batches, so that records which must wait for a later step are decoded only once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsmend.readings import AS_NUMBER, Readings
from tsmend_daemon.codecs.messages import Decoded, Rejection


def split(decoded: Decoded, count: int) -> tuple[Decoded, Decoded]:
    """The first `count` records, and the rest. The first piece keeps the counts of unknown codes and crowding."""
    rest = _piece(decoded, count, len(decoded.records))
    return _piece(decoded, 0, count), replace(rest, unknown_codes=0, crowded=0)


def _piece(decoded: Decoded, start: int, end: int) -> Decoded:
    rows = slice(*np.searchsorted(decoded.positions, (start, end)).tolist())
    readings, positions = decoded.readings.take(rows), decoded.positions[rows] - start
    rejections = _moved([each for each in decoded.rejections if start <= each.position < end], -start)
    used = len(positions) if decoded.parts is None else len(np.unique(positions))
    return Decoded(
        records=decoded.records[start:end],
        readings=readings,
        positions=positions,
        parts=None if decoded.parts is None else decoded.parts[rows],
        rejections=rejections,
        others=end - start - used - len(rejections),
        keyless=0 if readings.fillable is None else int(np.count_nonzero(~readings.fillable)),
        unknown_codes=decoded.unknown_codes,
        texts=decoded.texts[rows],
        names=decoded.names[rows],
        stamps=decoded.stamps[rows],
        crowded=decoded.crowded,
    )


def join(first: Decoded, second: Decoded) -> Decoded:
    """Both are of one codec."""
    count = len(first.records)
    return Decoded(
        records=[*first.records, *second.records],
        readings=_joined_readings(first.readings, second.readings),
        positions=np.concatenate([first.positions, second.positions + count]),
        parts=None if first.parts is None or second.parts is None else np.concatenate([first.parts, second.parts]),
        rejections=[*first.rejections, *_moved(second.rejections, count)],
        others=first.others + second.others,
        keyless=first.keyless + second.keyless,
        unknown_codes=first.unknown_codes + second.unknown_codes,
        texts=[*first.texts, *second.texts],
        names=[*first.names, *second.names],
        stamps=[*first.stamps, *second.stamps],
        crowded=first.crowded + second.crowded,
    )


def _moved(rejections: Sequence[Rejection], by: int) -> list[Rejection]:
    return [each._replace(position=each.position + by) for each in rejections]


def _joined_readings(first: Readings, second: Readings) -> Readings:
    def column(name: str, default: Any) -> NDArray[Any] | None:
        """Either may lack it."""
        own = [(len(each), getattr(each, name)) for each in (first, second)]
        if (like := next((array for _, array in own if array is not None), None)) is None:
            return None
        return np.concatenate([np.full((n, *like.shape[1:]), default, like.dtype) if a is None else a for n, a in own])

    labels = None
    if first.labels or second.labels:
        labels = [*(first.labels or [None] * len(first)), *(second.labels or [None] * len(second))]
    return Readings(
        [*first.sensors, *second.sensors],
        np.concatenate([first.times, second.times]),
        np.concatenate([first.values, second.values]),
        np.concatenate([first.marks, second.marks]),
        truths=column("truths", np.nan),
        fillable=column("fillable", True),
        spellings=column("spellings", AS_NUMBER),
        long_form=first.long_form,
        labels=labels,
    )
