"""The headers that tsmend adds. Their spelling and that of `repair` are the output format."""

from tsmend_daemon.codecs.messages import Cause, Headers, Message, Record

FORMAT_VERSION = 1

FORMAT = "tsmend-format"
REPAIR = "tsmend-repair"
SUSPECT = "tsmend-suspect"
SUSPECT_CAUSE = "tsmend-suspect-cause"
UNREPAIRED = "tsmend-unrepaired"
GAP = "tsmend-gap"
SUPERSEDES = "tsmend-supersedes"
CAUSE = "tsmend-cause"
DETAIL = "tsmend-detail"
OFFSET = "tsmend-offset"

VERSIONED: Headers = ((FORMAT, str(FORMAT_VERSION).encode()),)
_LONGEST_DETAIL = 200


def for_line(name: str, part: int) -> str:
    """In a record of several lines, a header about a later line bears its number."""
    return f"{name}:{part + 1}" if part else name


def inherited(record: Record) -> Headers:
    """The headers that a fill copies: what an earlier tsmend said of the record is not true of the fill."""
    return [header for header in record.headers if not header[0].startswith("tsmend-")]


def rejected(record: Record, cause: Cause, detail: str) -> Message:
    why = (
        (CAUSE, cause.value.encode()),
        (DETAIL, detail[:_LONGEST_DETAIL].encode(errors="replace")),
        (OFFSET, str(record.offset).encode()),
    )
    return Message(record.offset, record.timestamp, record.key, record.value, [*record.headers, *VERSIONED, *why])
