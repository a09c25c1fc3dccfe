"""The range that a plot shows. A fault that passed unseen, such as a no-data code, must not flatten the rest."""

import polars as pl


def is_usual(values: pl.Expr, reach: float) -> pl.Expr:
    """Within `reach` times the middle of the values, on either side. A series that mostly rests has no middle."""
    low, high = values.quantile(0.15), values.quantile(0.85)
    return (high == low) | values.is_between(low - reach * (high - low), high + reach * (high - low))
