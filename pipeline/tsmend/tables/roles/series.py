"""What a table's names and cells show of its sensors and channels. Where a guess could mislead, it stops instead."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tsmend.errors import InputError, SettingError
from tsmend.readings import DAY
from tsmend.tables.cells.numbers import read_numbers
from tsmend.tables.cells.states import BOOLEAN
from tsmend.tables.cells.text import is_text, names_in
from tsmend.tables.cells.times import NO_TIME, Times, parse_times
from tsmend.tables.mapping import Mapping
from tsmend.tables.roles.time_fields import CALENDAR, DAY_OF_YEAR, is_compact, time_cells, words_of
from tsmend.tables.table import Table, listing, plain

_THINGS = ("sensor", "device", "station", "site", "meter", "mote", "node", "series", "entity", "stn")
SENSOR_NAMES = [thing + end for thing in _THINGS for end in ("", "_id", "id", "s_id", "_name", "_no", "_code")]
LABEL_NAMES = ("channel", "_field", "variable", "parameter", "metric")
VALUE_NAMES = ("value", "_value")
_COUNT_NAME = re.compile(r"no\.?|nr\.?|row|id|seq(uence)?")  # NO is also a gas
ID_NAME = re.compile("|".join((*SENSOR_NAMES, ".*_id")))
_ROW_NAMES = ("", "#", "record", "index", "__index.*", r"unnamed:_\d+")
NO_MEASURE = re.compile("|".join((*CALENDAR, DAY_OF_YEAR, *_ROW_NAMES, "epoch|timestamp|unix.*|.*_flag")))
TIME_WORD = re.compile(r"\b(time|date|datum|zeit|ts|utc|elapsed|millis)\b|timestamp|datetime")
QUALITY_WORD = re.compile(
    r"\b((?<!air )(?<!water )(?<!signal )(?<!link )qual(ity|it[aä]e?t)?"
    r"|q[acfn]|qaqc|valid(ity)?|q?flags?|status ?code)\b"
)
_ADORNED = r"^\s*[(<>]?[-+]?\d[\d.,]*(\)|-|\s*[%°]\w?)?\s*$"  # meant as a number, so that the reader will name it
_MOST_LABELS, _MOST_CODES = 1000, 32

NO_VALUE = r"(?i)^\s*(|nan|null|none|n/?a|mm?|missing|unavailable|unknown|no ?data|\\N|#.*|[-?.*]+)\s*$"
LOG_ENTRY = r"^\$RT_\w+\$$"
"""What WinCC writes in place of a tag's name, on a row that holds no reading."""


def guess_sensor(table: Table, mapping: Mapping) -> str | None:
    channels = set(map(table.find, (*map(mapping.field_of, mapping.channels), mapping.channel_field)))
    found = (name for name in map(table.find, SENSOR_NAMES) if name and name not in channels)
    return next((name for name in found if is_name_like(table.sample[name])), None)


def guess_long_form(table: Table, mapping: Mapping, chosen: dict[str, Any]) -> tuple[str | None, str | None]:
    """The columns of channel names and of values, if the table has a row for each value."""
    label = next(filter(None, map(table.find, (mapping.channel_field, *LABEL_NAMES))), None)
    value = next(filter(None, map(table.find, (mapping.value_field, *VALUE_NAMES))), None)
    if chosen.keys() & {"channel_field", "value_field"}:
        if label is None or value is None:
            raise SettingError(f"{table.name}: a long table needs both --channel-field and --value-field")
        return label, value
    wide = any(table.find(mapping.field_of(channel)) for channel in mapping.channels)
    return (
        (label, value) if label and value and not wide and label != table.find(mapping.sensor_field) else (None, None)
    )


def guess_labels(table: Table, label: str, value: str, booleans: bool) -> list[str]:
    found = numbered_labels(table, label, value, booleans, _MOST_LABELS + 1)
    if not 0 < len(found) <= _MOST_LABELS:
        raise InputError(
            f"{table.name}: {label!r} must name from 1 to {_MOST_LABELS:,} channels with numbers in {value!r}"
        )
    return found


def numbered_labels(table: Table, label: str, value: str, booleans: bool, most: int) -> list[str]:
    """The long form's channels in order of appearance: the labels that ever have a number, or are always empty."""
    text = pl.col(value).cast(pl.String).fill_null("").str.strip_chars()
    numbered, empty = text.str.contains(r"^[-+−]?[.,]?\d").any(), (text == "").all() & (pl.len() > 2)
    if booleans:
        numbered |= _are_booleans(text)
    labels = table.rows.group_by(names_in(label, table.schema[label]), maintain_order=True).agg(numbered | empty)
    labels = labels.filter(pl.col(value), ~pl.col(label).str.contains(LOG_ENTRY)).select(label)
    found: list[str] = table.collect(labels.head(most)).to_series().to_list()
    return found


def labels_besides(table: Table, label: str, fields: Sequence[str]) -> list[str]:
    """The long form's labels that are none of these, in any letter case."""
    labels = table.collect(table.rows.select(names_in(label, table.schema[label]).drop_nulls().unique())).to_series()
    taken = set(map(plain, fields))
    return sorted(name for name in labels if plain(name) not in taken)


def guess_channels(
    table: Table, names: Sequence[str], mapping: Mapping, booleans: bool = False
) -> tuple[list[str], list[str]]:
    """The columns that hold measurements, and notes of the others."""
    cells = table.collect(table.rows.select(map(pl.col, names)))
    times = parse_times(table.sample.select(time_cells(mapping.time_field)).to_series(), mapping)
    numeric = [
        name
        for name in names
        if _is_numeric(cells[name], no_data_of(mapping)) or (booleans and _is_switch(cells[name]))
    ]
    codes = [name for name in numeric if _is_quality(cells[name])]
    if not (channels := [name for name in numeric if name not in codes and not _is_time(table.sample[name], times)]):
        raise InputError(f"{table.name} has no column of measurements among {listing(table.schema)}: give --channels")
    others = [name for name in names if name not in channels and name not in codes and name.strip(",; ")]
    notes = {
        "carried along, not channels": others,
        "quality codes, unused without --flag-field or --flag-fields": codes,
    }
    return channels, [f"{note}: {listing(names, 30)}" for note, names in notes.items() if names]


def no_data_of(mapping: Mapping) -> float:
    """The format of AmeriFlux and FLUXNET, known by its time columns, writes a missing point as -9999."""
    return -9999.0 if plain(mapping.time_field[0]) in ("timestamp_start", "timestamp_end") else np.nan


def numbers_in(cells: pl.Series) -> NDArray[np.float64]:
    return read_numbers(cells, None)[0]


def is_name_like(cells: pl.Series) -> bool:
    if not (is_text(cells.dtype) or cells.dtype.is_numeric()) or cells.null_count() == len(cells):
        return False
    numbers = numbers_in(cells)
    return not (numbers[np.isfinite(numbers)] % 1).any()


def _is_numeric(cells: pl.Series, no_data: float) -> bool:
    if not (is_text(cells.dtype) or cells.dtype.is_numeric()) or NO_MEASURE.fullmatch(plain(cells.name)):
        return False
    if cells.dtype == pl.String and not cells.str.contains("[0-9]").any():
        return False
    numbers = numbers_in(cells)
    known = numbers[np.isfinite(numbers) & (numbers != no_data)]
    if ID_NAME.fullmatch(plain(cells.name)) and not (known % 1).any():
        return False
    others = cells.filter(np.isnan(numbers)).cast(pl.String)
    adorned = others.str.contains(_ADORNED).sum()
    words = (~others.str.contains(f"{NO_VALUE}|{_ADORNED}|{BOOLEAN}")).sum()
    if plain(cells.name) in ("state", *VALUE_NAMES):  # the one column of many sensors, some of which send words
        words = min(words, 2)
    return len(known) + adorned > words and not (_COUNT_NAME.fullmatch(plain(cells.name)) and _counts_rows(known))


def _is_switch(cells: pl.Series) -> bool:
    """A column of booleans that is not named as a flag or a quality."""
    if not (cells.dtype == pl.Boolean or is_text(cells.dtype)) or NO_MEASURE.fullmatch(plain(cells.name)):
        return False
    named_as_quality = QUALITY_WORD.search(words_of(cells.name))
    return not named_as_quality and bool(pl.select(_are_booleans(pl.lit(cells.unique()).cast(pl.String))).item())


def _are_booleans(text: pl.Expr) -> pl.Expr:
    """`off` alone may be a word for a missing point, or one of several modes."""
    return text.str.contains(f"{BOOLEAN}|{NO_VALUE}").all() & text.str.contains(r"(?i)^\s*(true|false|on)\s*$").any()


def _is_quality(cells: pl.Series) -> bool:
    return bool(QUALITY_WORD.search(words_of(cells.name))) and is_name_like(cells) and cells.n_unique() <= _MOST_CODES


def _is_time(cells: pl.Series, times: Times) -> bool:
    """A second time: digits that spell dates, the row's own time as an epoch, or a `time` that rises as it does."""
    numbers = numbers_in(cells)
    known = np.flatnonzero(np.isfinite(numbers) & (times != NO_TIME))
    known = known[np.unique(times[known], return_index=True)[1]]
    rises = len(known) > 1 and (np.diff(numbers[known]) > 0).mean() > 0.9
    if TIME_WORD.search(words_of(cells.name)):
        return bool(rises) or is_compact(cells)
    apart = parse_times(pl.Series(numbers[known]), Mapping()) / DAY - times[known] / DAY
    return bool(rises and numbers[known[0]] > 1e8 and ((abs(apart) < 1).all() or is_compact(cells)))


def _counts_rows(numbers: NDArray[np.float64]) -> bool:
    ordered = np.unique(numbers)
    return not (numbers % 1).any() and (len(ordered) == len(numbers) or (abs(np.diff(numbers)) == 1).mean() > 0.9)
