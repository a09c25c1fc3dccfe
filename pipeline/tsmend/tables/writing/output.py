"""Tables written chunk by chunk, in the format that the file's name asks for, whole or not at all."""

from collections.abc import Iterable
from io import BytesIO
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile

import polars as pl
import polars.selectors as cs
from xopen import xopen

from tsmend.atomic import atomic_path, writing_to
from tsmend.errors import SettingError
from tsmend.tables.cells.text import escaped, is_text
from tsmend.tables.formats import Format, format_of
from tsmend.tables.opening.sheets import require
from tsmend.tables.spool import Spool
from tsmend.tables.table import DOCUMENT, Dialect

_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS, _EXACT_INTEGER = 1_048_575, 16_384, 32_767, 2**53


def check_place(path: Path, inputs: Iterable[Path] = (), flag: str = "--out") -> None:
    """Refuses, before any work is done, a path that cannot be written or that is one of the inputs."""
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise SettingError(f"{flag} {path} would overwrite an input")
    if path.exists() and not path.is_file():
        raise SettingError(f"cannot write {path}: it is not a plain file")
    try:
        TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise SettingError(f"cannot write {path}: {error.strerror}") from None


def check_writable(path: Path, inputs: Iterable[Path] = (), flag: str = "--out") -> Format:
    """As `check_place`, for a table."""
    kind = format_of(path)
    if kind is None or kind is Format.NPZ:
        raise SettingError(f"cannot write {path}: end its name in .csv, .tsv, .parquet, .jsonl or .xlsx")
    if kind is Format.EXCEL:
        require("xlsxwriter")
    check_place(path, inputs, flag)
    return kind


def write_table(frames: Iterable[pl.DataFrame], path: Path, dialect: Dialect | None = None) -> None:
    """`frames` are at least one, of one schema. A frame of the single column DOCUMENT holds ready JSON lines."""
    kind = check_writable(path)
    with atomic_path(path) as scratch, writing_to(path, pl.exceptions.PolarsError):
        match kind:
            case Format.PARQUET:
                with Spool(scratch.parent) as spool:
                    spool.extend(frames)
                    spool.scan().sink_parquet(scratch)
            case Format.EXCEL:
                with writing_to(path, require("xlsxwriter").exceptions.FileCreateError):
                    _write_workbook(frames, scratch)
            case Format.JSON_LINES:
                _write_json_lines(frames, scratch)
            case _:
                _write_delimited(frames, scratch, dialect or Dialect(), "\t" if kind is Format.TSV else None)


def _write_delimited(frames: Iterable[pl.DataFrame], path: Path, dialect: Dialect, separator: str | None) -> None:
    """Text that was not a cell of a delimited file before must not become a formula now."""
    with xopen(path, "wb", threads=0) as file:
        for index, frame in enumerate(frames):
            if not dialect.header:
                frame = frame.with_columns(
                    escaped(pl.col(name)) for name in frame.columns if is_text(frame[name].dtype)
                )
            names = zip(frame.columns, pl.select(escaped(pl.lit(pl.Series(frame.columns)))).to_series(), strict=True)
            frame.rename({name: safe for name, safe in names if name not in dialect.header}).write_csv(
                text := BytesIO(),
                separator=separator or dialect.separator,
                line_terminator=dialect.newline,
                include_header=index == 0,
                include_bom=index == 0 and dialect.byte_order_mark,
            )
            file.write(text.getbuffer())


def _write_workbook(frames: Iterable[pl.DataFrame], path: Path) -> None:
    whole = _as_sheet(frames)
    options = {"nan_inf_to_errors": True, "default_date_format": "yyyy-mm-dd hh:mm:ss", "constant_memory": True}
    with require("xlsxwriter").Workbook(zipped := BytesIO(), options | {"tmpdir": path.parent}) as book:
        sheet = book.add_worksheet()
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))  # never a formula or a link
        sheet.set_column(0, whole.width - 1, 19)
        for index, row in enumerate(chain([whole.columns], whole.iter_rows())):
            if sheet.write_row(index, 0, row):  # it stops at the first cell that does not fit
                raise SettingError(
                    f"row {index + 1:,} does not fit a sheet, which holds {_SHEET_COLUMNS:,} cells a row and "
                    f"{_CELL_CHARACTERS:,} characters a cell: write CSV or Parquet"
                )
    path.write_bytes(zipped.getbuffer())


def _as_sheet(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """A sheet has no zones and no long integers, so those become text."""
    held, rows = [], 0
    for frame in frames:
        if nested := frame.select(cs.nested() | cs.binary()).columns:
            raise SettingError(f"a sheet cannot hold the column {nested[0]!r}: write Parquet")
        held.append(frame.with_columns(cs.datetime(time_zone="*").dt.to_string("iso:strict")))
        if (rows := rows + len(frame)) > _SHEET_ROWS:
            raise SettingError(f"a sheet holds at most {_SHEET_ROWS:,} rows: write CSV or Parquet")
    whole = pl.concat(held).with_columns(cs.float().cast(pl.String).cast(pl.Float64).fill_nan(None))
    integers = whole.select(cs.integer())
    return whole.with_columns(
        each.cast(pl.String) for each in integers if (each.cast(pl.Float64).abs() >= _EXACT_INTEGER).any()
    )


def _write_json_lines(frames: Iterable[pl.DataFrame], path: Path) -> None:
    with xopen(path, "wb", threads=0) as file:
        for frame in frames:
            text = (
                frame.write_csv(include_header=False, quote_style="never")
                if frame.columns == [DOCUMENT]
                else frame.write_ndjson()
            )
            file.write(text.encode())
