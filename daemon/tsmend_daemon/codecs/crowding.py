"""Numbers that found no room as channels. They pass unchanged, but never unlabelled if they are known to be bad."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from tsmend.readings import Mark
from tsmend.series.rules import Rules, rule_for
from tsmend.tables.quality import grade
from tsmend_daemon.codecs.documents import ABSENT, Document, Path, find, lookup
from tsmend_daemon.codecs.layout import Layout
from tsmend_daemon.codecs.spellings import any_numbers

MAX_NAMED = 100


def known_bad(
    document: Document, sensor: str, fields: Sequence[tuple[Path, Any]], layout: Layout, rules: Rules
) -> list[str]:
    """The names of the first of a message's fields that are flagged, or that break a rule."""
    values, homes = any_numbers([value for _, value in fields]), [("tags",)] if layout.tags else []
    is_bad = _flagged([find(document, layout.flag)], layout).repeat(len(fields))
    for home in (None, *homes):
        is_bad |= _flagged([lookup(document, (*(home or at[:-1]), f"{at[-1]}_flag")) for at, _ in fields], layout)
    doubted = np.logical_or.reduce([is_bad, *(rule.broken_by(values) for rule in rules)])
    names = ((at, layout.name_at(fields[at][0]) or "") for at in np.flatnonzero(doubted).tolist())
    bad = (name for at, name in names if is_bad[at] or rule_for(rules, sensor, name).broken_by(values[at]))
    return list(islice(bad, MAX_NAMED))


def _flagged(codes: list[Any], layout: Layout) -> np.ndarray:
    plain = [None if code is ABSENT else str(code) if isinstance(code, list | dict) else code for code in codes]
    return np.equal(grade(plain, layout.mapping), Mark.FLAGGED.value)
