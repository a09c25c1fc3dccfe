"""Whether what the daemon would make of the sample is sane.

It is absurd to change most of what comes. A fresh engine doubts a series' first readings, and any healthy series may
have had one outage, so neither counts towards that.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tsmend.errors import SettingError
from tsmend.printable import percent, printable
from tsmend_daemon.checking.finding import Finding
from tsmend_daemon.checking.preview import Preview, Series

FEWEST = 200  # points or messages, below which a sample proves nothing
_FIRST_MARKS = 4  # of a series
_SORTS = 12


class _Share(NamedTuple):
    part: int
    total: int
    what: str
    is_absurd: bool
    is_sure: bool  # the sample is large enough
    cause: str

    def __str__(self) -> str:
        return f"{percent(self.part / max(self.total, 1))} of {self.total:,} {self.what}"


def judge_outcome(preview: Preview, rejected: int, messages: int) -> Iterator[Finding]:
    """`rejected` is of the newest `messages`. The preview may reach further back, into an older format."""
    for sort, count in preview.sorts.most_common(_SORTS):
        yield Finding("series", f"{count:,} × {sort}")
    if len(preview.sorts) > _SORTS:
        yield Finding("series", f"and {len(preview.sorts) - _SORTS:,} rarer kinds and periods")
    what, cause = "messages would be rejected", "--format and the mapping"
    shares = [*_shares(preview), _Share(rejected, messages, what, 2 * rejected > messages, messages >= FEWEST, cause)]
    for share in shares:
        yield Finding("outcome", str(share), warning=share.is_absurd)
    for share in shares:
        if share.is_absurd and share.is_sure:
            raise SettingError(printable(f"{share}: check {share.cause}"))


def _shares(preview: Preview) -> Iterator[_Share]:
    points, is_sure = preview.points.total(), preview.points.total() >= FEWEST

    repaired, what = preview.repaired.total(), f"points would be repaired{_most(preview.repaired)}"
    cause = "--quality, --keep-nulls, the bounds and the no-data codes"
    yield _Share(repaired, points, what, 2 * repaired > points, is_sure, cause)

    marked, what = preview.marked.total(), f"points would be marked as suspect{_most(preview.marked)}"
    settled = sum(max(count - _FIRST_MARKS, 0) for count in preview.marked.values())
    cause = "--quality, and that the model was trained on these series in these units"
    yield _Share(marked, points, what, 2 * settled > points, is_sure, cause)

    filled, what = preview.filled.total(), f"output points would be fills{_most(preview.filled)}"
    cause = "the periods in the rules, or turn filling off with --max-gap 0"
    yield _Share(filled, points + filled, what, filled - preview.longest_gap.total() > points, is_sure, cause)


def _most(counts: Counter[Series]) -> str:
    return "".join(f", the most in {channel} of sensor {sensor!r}" for (sensor, channel), _ in counts.most_common(1))
