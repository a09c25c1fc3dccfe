"""The demo's one channel, as JSON messages and back."""

from datetime import datetime
from typing import Any

import msgspec
import numpy as np

from tsmend.evaluation.contenders import ModelValues
from tsmend.readings import SECOND, Mark, Readings

SENSOR, CHANNEL = "serf-east", "ac_power"


def to_messages(readings: Readings) -> list[bytes]:
    times = np.datetime_as_string(readings.times.astype("datetime64[us]"), "s", "UTC").tolist()
    values, flags = readings.values[:, 0].round(4).tolist(), (readings.marks[:, 0] == Mark.FLAGGED).tolist()
    return [
        msgspec.json.encode({"sensor": SENSOR, "time": time, CHANNEL: value} | ({"flag": True} if flag else {}))
        for time, value, flag in zip(times, values, flags, strict=True)
    ]


def from_messages(readings: Readings, output: list[bytes], revised: list[bytes]) -> ModelValues:
    """What a consumer of both topics would hold, each (n, 1). It upserts the revisions by time."""
    live = _by_time(output)
    final = live | _by_time(revised)
    repairs = {time: message.get("repair", {}).get(CHANNEL, {}) for time, message in live.items()}
    columns = ((live, CHANNEL), (repairs, "low"), (repairs, "high"), (final, CHANNEL))
    times = readings.times.tolist()
    return ModelValues(*(np.array([[table[time].get(field)] for time in times], float) for table, field in columns))


def _by_time(messages: list[bytes]) -> dict[int, dict[str, Any]]:
    decoded = map(msgspec.json.decode, messages)
    return {round(datetime.fromisoformat(message["time"]).timestamp() * SECOND): message for message in decoded}
