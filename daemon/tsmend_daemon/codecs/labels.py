"""In the long form, each row's channel: from a field, or from the record's key."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsmend_daemon.codecs.documents import ABSENT
from tsmend_daemon.codecs.layout import Layout
from tsmend_daemon.codecs.messages import Record, name_of
from tsmend_daemon.codecs.syntax import Cells, is_empty

NO_CHANNEL, NEW_CHANNEL = -1, -2


class Labels(NamedTuple):
    channels: NDArray[np.int64]  # each row's place among the layout's channels, NO_CHANNEL or NEW_CHANNEL
    new: list[str | None] | None = None  # the label of each row with NEW_CHANNEL; None if there is no such row


def read_labels(layout: Layout, cells: Cells, records: Sequence[Record], new_series: bool) -> Labels:
    """A label cannot be new if it is the name of a channel that is mapped to another: the two would be one series."""
    if layout.keys.names_channel:
        labels: list[Any] = [layout.keys.read(record.key)[1] for record in records]
    elif layout.finds_channels:
        labels = ["value" if label is ABSENT else label for label in cells.column(layout.label)]
    elif is_empty(labels := cells.column(layout.label)) and len(layout.labels) > 1:
        return Labels(np.full(len(labels), NO_CHANNEL))
    passed_over = None, "", *layout.channels, *layout.mapping.skip_channels
    known: dict[str | None, int] = dict.fromkeys(passed_over, NO_CHANNEL)
    known |= {label: channel for channel, label in enumerate(layout.labels)}
    unnamed, other = 0 if len(layout.labels) == 1 else NO_CHANNEL, NEW_CHANNEL if new_series else NO_CHANNEL
    found = [unnamed if label is ABSENT else known.get(name_of(label), other) for label in labels]
    channels = np.array(found, np.int64)
    if NEW_CHANNEL not in channels:
        return Labels(channels)
    pairs = zip(labels, found, strict=True)
    return Labels(channels, [name_of(label) if channel == NEW_CHANNEL else None for label, channel in pairs])
