"""What a repair did, in the lines that the command prints."""

from collections import Counter
from collections.abc import Iterator

import polars as pl

from tsmend.repairs import Note, Reason
from tsmend.tables.writing.patches import REASON_NAMES, SUSPECT

_NOTE_TEXTS = {
    Note.LONG_GAP: "gaps too long to fill",
    Note.REPEATED: "readings that repeat a slot",
    Note.UNTRACKED: "readings of sensors past the limit on sensors held",
}


def account_of(patches: pl.LazyFrame, notes: Counter[int]) -> Iterator[str]:
    grouped = patches.group_by("reason").agg(pl.len(), valued=pl.col("value").count()).sort("reason")
    counts = grouped.collect(engine="streaming")
    repairs = counts.filter(~pl.col("reason").is_in([SUSPECT, Reason.DRIFT.value]))
    reasons = ", ".join(f"{count:,} {REASON_NAMES[reason]}" for reason, count, _ in repairs.iter_rows())
    yield f"points repaired: {repairs['len'].sum():,}" + (f" ({reasons})" if reasons else "")
    others = {
        "of those, left empty with nothing to go on": int(repairs["len"].sum()) - int(repairs["valued"].sum()),
        "other points corrected for drift": counts.filter(reason=Reason.DRIFT.value)["len"].sum(),
        "points marked suspect and left as they are": counts.filter(reason=SUSPECT)["len"].sum(),
    }
    for text, count in (others | {text: notes[note] for note, text in _NOTE_TEXTS.items()}).items():
        if count:
            yield f"{text}: {count:,}"
