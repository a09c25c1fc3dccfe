"""What a field is for, from its name and one value. A stream has no whole table to judge by."""

import re
from collections.abc import Sequence
from decimal import Decimal
from enum import Enum, auto
from typing import Any

from tsmend.tables.cells.time_patterns import is_written_time
from tsmend.tables.roles.series import ID_NAME, NO_MEASURE, QUALITY_WORD, SENSOR_NAMES, TIME_WORD
from tsmend.tables.roles.time_fields import BEST_NAMES, words_of

NO_CHANNELS = ("",)
"""What a model is given until a stream has shown a channel, since it needs one."""
NUMBERS = int, float, Decimal
"""A boolean is an int."""

_TIME_NAMES = (*BEST_NAMES, "time_stamp", "epoch")
_MOMENT = re.compile(rf"{TIME_WORD.pattern}|^t$| at$|\b(epoch|unix\w*|created|observed|recorded|measured|when)\b")
_LIKELY_SECONDS = 9e8, 4.2e9  # since the epoch: 1998 to 2103
_SURE_NAMES = [name for name in SENSOR_NAMES if not name.startswith("site")]
_SPARE_NAMES = ("id", "name", "tag", "host", "hostname", *(name for name in SENSOR_NAMES if name.startswith("site")))
_OF_A_MESSAGE = re.compile(r"(.*_)?(message|msg|event|reading|record|request|trace|span|correlation|batch)_id")
_OWN = re.compile(r"id|seq|sequence|row|repair_empty|.*_truth")


class Role(Enum):
    TIME = auto()
    DATE = auto()  # the time, or its first part if a time of day stands beside it
    SENSOR = auto()
    SPARE = auto()  # names the sensor only where no key does, since it may be a site's or a message's
    CHANNEL = auto()
    NONE = auto()


def role_of(path: Sequence[str], value: Any) -> tuple[Role, int]:
    """The role, and a rank by which the lowest wins it. `path` leads to the field through nested objects."""
    words = words_of(path[-1])
    name, is_number = words.replace(" ", "_"), isinstance(value, NUMBERS)
    if name in _TIME_NAMES and (isinstance(value, str) or _is_epoch(value)):
        return Role.TIME, _TIME_NAMES.index(name)
    if _MOMENT.search(words) and (_is_epoch(value) or (isinstance(value, str) and is_written_time(value[:64]))):
        return Role.DATE if name == "date" else Role.TIME, len(_TIME_NAMES) + (name == "date")
    if type(value) in (str, int, float) and not (is_number and name == "meter"):
        for spelt in ("_".join(words_of(" ".join(path[-2:])).split()), name):  # as in {"device": {"id": 7}}
            if spelt in _SURE_NAMES:
                return Role.SENSOR, _SURE_NAMES.index(spelt)
        if name in _SPARE_NAMES:
            return Role.SPARE, 1 + _SPARE_NAMES.index(name)
        if name.endswith("_id") and not _OF_A_MESSAGE.fullmatch(name):
            return Role.SPARE, 0
    is_id = name != "meter" and ID_NAME.fullmatch(name)
    is_other = is_id or NO_MEASURE.fullmatch(name) or _OWN.fullmatch(name) or QUALITY_WORD.search(words)
    return Role.CHANNEL if is_number and not is_other else Role.NONE, 0


def _is_epoch(value: Any) -> bool:
    low, high = _LIKELY_SECONDS
    return type(value) in (int, float) and any(low * unit <= value < high * unit for unit in (1, 1e3, 1e6, 1e9))
