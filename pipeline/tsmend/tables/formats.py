"""A file's format, by the ending of its name."""

from enum import Enum, auto
from pathlib import Path


class Format(Enum):
    CSV = auto()
    TSV = auto()
    PARQUET = auto()
    JSON_LINES = auto()
    EXCEL = auto()
    NPZ = auto()


_COMPRESSED = (".gz", ".zst", ".bz2", ".xz")
_TEXT = (
    dict.fromkeys((".csv", ".txt", ".dat"), Format.CSV)
    | dict.fromkeys((".tsv", ".tab"), Format.TSV)
    | dict.fromkeys((".jsonl", ".ndjson", ".json"), Format.JSON_LINES)
)
_BINARY = {".parquet": Format.PARQUET, ".pq": Format.PARQUET, ".xlsx": Format.EXCEL, ".npz": Format.NPZ}


def format_of(path: Path) -> Format | None:
    return _BINARY.get(path.suffix.lower()) or _TEXT.get(uncompressed(path).suffix.lower())


def uncompressed(path: Path) -> Path:
    return path.with_suffix("") if path.suffix in _COMPRESSED else path
