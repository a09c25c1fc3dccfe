"""Frames kept on disk, so that a file of any length is worked on in the same memory."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import polars as pl

from tsmend.atomic import writing_to

_QUERY_MEMORY = "400MB"
_GROUPED_ROWS = 250_000


class Spool:
    """Frames of one schema, in the order added. They are gone when the `with` block ends."""

    def __init__(self, parent: Path | None = None) -> None:
        self._folder = TemporaryDirectory(dir=parent, prefix="tsmend-")
        self._parts: list[Path] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def append(self, frame: pl.DataFrame) -> None:
        with writing_to(part := self._new_part(), pl.exceptions.PolarsError):
            frame.write_parquet(part, compression="lz4", statistics=False)

    def extend(self, frames: Iterable[pl.DataFrame]) -> None:
        for frame in frames:
            self.append(frame)

    def frames(self) -> Iterator[pl.DataFrame]:
        return (pl.read_parquet(part, glob=False) for part in self._parts)

    def scan(self) -> pl.LazyFrame:
        return pl.scan_parquet(self._parts, glob=False)

    def fill(self, query: str, **tables: Spool) -> None:
        """Adds the result of an SQL query on other spools. Sorts and joins spill to disk."""
        import duckdb

        config: dict[str, Any] = {"memory_limit": _QUERY_MEMORY, "temp_directory": self._folder.name, "threads": 2}
        with (
            writing_to(part := self._new_part(), duckdb.IOException, duckdb.OutOfMemoryException),
            duckdb.connect(config=config | {"autoinstall_known_extensions": False}) as database,
        ):
            database.execute("SET enable_progress_bar = false")
            for name, spool in tables.items():
                database.read_parquet(list(map(str, spool._parts))).create_view(name)
            database.sql(query).write_parquet(str(part), compression="lz4")

    def _new_part(self) -> Path:
        self._parts.append(Path(self._folder.name, f"{len(self._parts)}.parquet"))
        return self._parts[-1]


def in_whole_groups(rows: pl.LazyFrame, keys: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Rows that are sorted by `keys`, in frames that are cut only where those change."""
    held: list[pl.DataFrame] = []
    for frame in filter(len, rows.collect_batches(chunk_size=_GROUPED_ROWS, lazy=True)):
        last = frame.select(pl.all_horizontal(pl.col(key) == pl.col(key).last() for key in keys)).to_series()
        if cut := last.arg_max():
            yield pl.concat([*held, frame[:cut]], rechunk=True)
            held = []
        held.append(frame[cut:])
    if held:
        yield pl.concat(held, rechunk=True)
