"""Numbers as people write them: `2,6`, `+9.654`, `1 234.5`, `NAN`."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tsmend.errors import SettingError
from tsmend.tables.mapping import Decimal
from tsmend.tables.table import Table, column

_LEAD = r"^\s*[-+−]?[1-9]\d{0,2}"
_TWO_WAYS = _LEAD + r"[.,]\d{3}\s*$"
_COMMA_GROUPS = _LEAD + r"(,\d{3})+(\.\d*)?$"
_POINT_GROUPS = _LEAD + r"(\.\d{3})+(,\d*)?$"
_SPACE_GROUPS = _LEAD + r"([\s'’]\d{3})+([.,]\d*)?$"
_ENDS_IN = r"^\s*[-+−]?[\d.,\s'’]*{}\d+(?:[eE][-+]?\d+)?\s*$"


def is_text(dtype: pl.DataType) -> bool:
    return dtype in (pl.String, pl.Categorical, pl.Enum)


def read_numbers(cells: pl.Series, decimal: Decimal | None) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The values, NaN where there is none; and the cells with digits that are no number, such as `<0.5`.

    A word, such as `null` or `Timeout`, is a missing point. `decimal` settles only `1,234` and `1.234`.
    """
    garbled = np.zeros(len(cells), np.bool_)
    if not is_text(cells.dtype):
        return _floats(cells), garbled
    text = cells.cast(pl.String)
    values = _floats(text.str.replace(",", ".", literal=True) if decimal == "comma" else text)
    unusual = np.isnan(values) & text.is_not_null().to_numpy()
    if decimal == "comma":
        unusual |= text.str.contains(".", literal=True).fill_null(False).to_numpy()
    if unusual.any():
        rest = text.filter(unusual)
        values[unusual] = _floats(rest.to_frame("cell").select(_plain(pl.col("cell"), decimal)).to_series())
        garbled[unusual] = np.isnan(values[unusual]) & rest.str.contains(r"^[^#]*\d").to_numpy()  # but for #DIV/0!
    return values, garbled


def write_numbers(values: pl.Series, decimal: Decimal | None) -> pl.Series:
    text = values.cast(pl.String).str.strip_suffix(".0")
    return text.str.replace(".", ",", literal=True) if decimal == "comma" else text


def settle_decimal(table: Table, names: Sequence[str], fallback: Decimal | None) -> Decimal | None:
    """The decimal mark that the cells of these columns show. Raises where it matters and they leave it open."""
    texts = [column(name).cast(pl.String) for name in names if is_text(table.schema[name])]
    semicolons = table.dialect is not None and table.dialect.separator == ";"
    if not texts or not (semicolons or _any(table, [text.str.contains(",", literal=True) for text in texts])):
        return None
    shown = [mark for mark in ("point", "comma") if _any(table, [_shows(text, mark) for text in texts])]
    if len(shown) == 1:
        return "point" if shown == ["point"] else "comma"
    open_cells = [pl.when(text.str.contains(_TWO_WAYS)).then(text) for text in texts]
    example = table.collect(table.rows.select(pl.coalesce(open_cells)).drop_nulls().head(1))
    if len(example) and fallback is None:
        raise SettingError(
            f"{table.name}: {example.item()!r} can be read two ways: give --decimal point or --decimal comma"
        )
    return fallback


def _any(table: Table, tests: list[pl.Expr]) -> bool:
    return len(table.collect(table.rows.select(found=pl.any_horizontal(tests)).filter("found").head(1))) > 0


def _shows(text: pl.Expr, mark: str) -> pl.Expr:
    own, other = (r"\.", ",") if mark == "point" else (",", r"\.")
    decimal = (
        text.str.contains(_ENDS_IN.format(own)) & (text.str.count_matches(own) == 1) & ~text.str.contains(_TWO_WAYS)
    )
    return decimal | text.str.contains(_LEAD + rf"({other}\d{{3}}){{2,}}\s*$")


def _floats(cells: pl.Series) -> NDArray[np.float64]:
    return cells.cast(pl.Float64, strict=False).to_numpy(writable=True)


def _plain(cell: pl.Expr, decimal: Decimal | None) -> pl.Expr:
    cell = cell.str.strip_chars().str.strip_chars('"').str.replace("−", "-", literal=True)
    settled = ~cell.str.contains(_TWO_WAYS)
    return (
        pl.when(cell.str.contains(_COMMA_GROUPS) & (settled | (decimal != "comma")))
        .then(cell.str.replace_all(",", "", literal=True))
        .when(cell.str.contains(_POINT_GROUPS) & (settled | (decimal == "comma")))
        .then(cell.str.replace_all(".", "", literal=True))
        .when(cell.str.contains(_SPACE_GROUPS))
        .then(cell.str.replace_all(r"[\s'’]", ""))
        .otherwise(cell)
        .str.replace(",", ".", literal=True)
    )
