"""Which columns of a table hold the time."""

import re
from collections.abc import Callable, Sequence

import polars as pl

from tsmend.errors import SettingError
from tsmend.tables.cells.text import is_text
from tsmend.tables.cells.time_patterns import is_written_time
from tsmend.tables.cells.times import compact_pattern
from tsmend.tables.opening.layout import is_value
from tsmend.tables.table import Table, flag_words, listing, plain

Fields = tuple[str, ...]

CALENDAR = ("year", "month", "day", "hour", "minute", "second")

DAY_OF_YEAR = "doy|jul|julian(_?day)?|jday|day_?of_?year"

_SHORT = ("yyyy|yy|yr", "mm|mo|mon", "dd|dy|da", "hh|hhmm|hr|he|hour.*", "mm|mi|mn|min", "ss|sec")
BEST_NAMES = ("time", "_time", "timestamp", "datetime", "date_time", "ts")
_NUMBER_NAME = re.compile(r"t|(?i:(_?time(stamp)?|date(_?time)?|ts|epoch|unix.*)([\W_](?!\d).*)?)")
_START = re.compile(r"(?<![a-z])(start|begin|beginn|from|van|von|d[eé]but)(?![a-z])")
_TIME_OF_DAY = re.compile(r"(1899-12-3\d )?\d\d?(:\d\d(:\d\d([.,]\d+)?)?|\.\d\d\.\d\d)\s*([ap]m)?", re.IGNORECASE)


def time_cells(fields: Sequence[str]) -> pl.Expr:
    """One column as it is; several as text, joined."""
    return pl.col(fields[0]) if len(fields) == 1 else pl.concat_str(map(time_part, fields), separator=" ")


def time_part(name: str) -> pl.Expr:
    """A sheet keeps a date as its midnight, a time of day on its day zero, and 7 as 7.0."""
    padding = r"^1899-12-3\d | 00:00:00(\.0+)?$|\.0$"
    return pl.col(name).cast(pl.String).str.strip_chars().str.replace(padding, "")


def guess_time_fields(table: Table) -> Fields:
    """Of an interval, the start. Where several columns could be the time, each choice is named in full."""
    choices = time_choices(table)
    best = [fields for name in BEST_NAMES for fields in choices if name in map(plain, fields)]
    starts = [fields for fields in choices if _START.search(words_of(fields[0]))]
    if best or len(starts) == 1 or len(choices) == 1:
        fields = (best or starts or choices)[0]
        if len(fields) > 1 and _NUMBER_NAME.fullmatch(fields[-1]) and _is_small(table.sample[fields[-1]]):
            flag = flag_words("time_field", *fields)
            raise SettingError(f"{table.name}: give {flag} if {fields[-1]!r} is an hour, or a clock such as 1830")
        return fields
    if choices:
        flags = " or ".join(flag_words("time_field", *fields) for fields in choices)
        raise SettingError(f"{table.name} has more than one time: give {flags}")
    raise SettingError(f"{table.name}: give --time-field, since the time is not plain from {listing(table.schema)}")


def time_choices(table: Table) -> list[Fields]:
    """Each set of columns that could be the whole time. A date is never offered without its time of day."""
    place = list(table.schema).index
    clocks = [name for name in table.schema if _is_time_of_day(table.sample[name])]
    written = [name for name in _columns_where(table, is_written_time) if name not in clocks]
    compact = [name for name in table.schema if is_compact(table.sample[name])]
    numbers = [name for name in _columns_where(table, is_value) if _NUMBER_NAME.fullmatch(name)]
    numbers = [name for name in numbers if name not in written + compact + clocks]
    varying = [name for name in compact if table.sample[name].n_unique() > 1]  # a serial number may spell a date
    moments = written + (varying if written + numbers + varying else compact)
    if full := [name for name in moments if not _is_midnights(table.sample[name])]:
        return [(name,) for name in full]
    if moments and clocks:
        distances = {date: {clock: abs(place(clock) - place(date) - 0.5) for clock in clocks} for date in moments}
        if len(moments) < len(clocks):
            return [(date, clock) for date in moments for clock in clocks]
        return [(date, min(clocks, key=distances[date].__getitem__)) for date in moments]
    small = [name for name in numbers if _is_small(table.sample[name])]
    if moments:
        whole = [(date, *(_calendar(table, date) or small[:1])) for date in moments]
        return [(name,) for name in numbers if name not in small] or whole
    calendar = _calendar(table, None)
    days = [name for name in table.schema if re.fullmatch(DAY_OF_YEAR, plain(name))]
    if len(calendar) == 1 and days:
        return [(calendar[0], days[0], *(_calendar(table, days[0]) or (clocks + small)[:1]))]
    if len(calendar) >= 3:
        return [(*calendar, name) for name in clocks or small if len(calendar) == 3] or [calendar]
    return [] if clocks else [(name,) for name in numbers]


def lacks_date(table: Table, name: str) -> bool:
    """Whether a column is a time of day: written as one, or a small number such as 1830 beside a date."""
    if _is_time_of_day(table.sample[name]):
        return True
    return _is_small(table.sample[name]) and bool(
        time_choices(table) not in ([], [(name,)]) or table.find("date") or table.find("year")
    )


def is_compact(cells: pl.Series) -> bool:
    """Whether a column's digits spell dates, as 2022080400 does."""
    return (
        _mostly(cells, re.compile(r"(19|20)\d{6,15}([.,]0+)?|[12][.,]\d+E\+\d+").fullmatch)
        and compact_pattern(cells, "%Y") is not None
    )


def words_of(name: str) -> str:
    """`TimeGPS` and `Time_GPS` are both `time gps`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()


def _calendar(table: Table, date: str | None) -> Fields:
    """The columns from the year on, or from the hour on after a date. A short name must follow the part before."""
    names, parts = list(table.schema), [date] if date else []
    for full, short in list(zip(CALENDAR, _SHORT, strict=True))[3 if date else 0 :]:
        beside = names[names.index(parts[-1]) + 1 :][:1] if parts else names
        found = [name for name in beside if re.fullmatch(short, plain(name)) and _is_part(table.sample[name])]
        if not (name := table.find(full) or next(iter(found), None)):
            break
        parts.append(name)
    return tuple(parts[bool(date) :])


def _is_part(cells: pl.Series) -> bool:
    return _mostly(cells, re.compile(r"([0-5]?\d|(19|20)?\d\d|[0-2]?\d[0-5]\d)(\.0)?").fullmatch)


def _is_small(cells: pl.Series) -> bool:
    return _mostly(cells, re.compile(r"\d{1,6}([.,]\d+)?").fullmatch)


def _columns_where(table: Table, test: Callable[[str], object]) -> list[str]:
    return [name for name in table.schema if _mostly(table.sample[name], test)]


def _mostly(cells: pl.Series, test: Callable[[str], object]) -> bool:
    """Whether most of the first cells pass, as text."""
    if not (is_text(cells.dtype) or cells.dtype.is_numeric() or cells.dtype in (pl.Datetime, pl.Date, pl.Time)):
        return False
    head = cells.drop_nulls().head(20).cast(pl.String).to_list()
    return 2 * sum(bool(test(cell.strip())) for cell in head) > len(head)


def _is_time_of_day(cells: pl.Series) -> bool:
    """10.03.04 may be a date, but no date has a month of 00 or 30."""
    return _mostly(cells, _TIME_OF_DAY.fullmatch) and cells.cast(pl.String).str.contains(r":|\.(00|[3-5]\d)\.").any()


def _is_midnights(cells: pl.Series) -> bool:
    if is_compact(cells):
        return compact_pattern(cells, "%Y") == "%Y%m%d"
    timed = cells.cast(pl.String).str.replace(r"[ T]0?0:00(:00(\.0+)?)?(Z|[-+]\d\d:?\d\d)?\s*$", "")
    return not timed.str.contains(r"\d:\d|\d[T ]\d\d?\.\d\d\.|T\d{4}").any()
