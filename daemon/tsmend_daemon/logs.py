"""The log: one line an event, plain or JSON, and a bounded number of lines from any one place in the code.

Log with the standard library. Whatever goes in `extra` becomes a field: `log.info("restored", extra={"partition": 3})`.
"""

import json
import logging
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from tsmend.printable import printable

BURST = 20
WINDOW = 60.0
_LONGEST = 4000
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


@dataclass(slots=True)
class _Window:
    since: float
    lines: int = 0


class RateLimit(logging.Filter):
    """Lets BURST lines of one call site through in each WINDOW. The next line says how many were left out."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._windows: dict[tuple[str, int], _Window] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        now = self._clock()
        window = self._windows.setdefault((record.pathname, record.lineno), _Window(now))
        if now - window.since >= WINDOW:
            if window.lines > BURST:
                record.suppressed = window.lines - BURST
            window.since, window.lines = now, 0
        window.lines += 1
        return window.lines <= BURST


class Lines(logging.Formatter):
    def __init__(self, style: str) -> None:
        super().__init__()
        self._as_json = style == "json"

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        message = record.getMessage()[:_LONGEST]
        fields = {name: value for name, value in vars(record).items() if name not in _STANDARD}
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        if self._as_json:
            head = {"time": moment, "level": record.levelname.lower(), "logger": record.name, "message": message}
            return json.dumps(head | fields, default=str)
        pairs = (f"{name}={json.dumps(value, default=str, ensure_ascii=False)}" for name, value in fields.items())
        return printable(" ".join([moment, record.levelname, message, *pairs]))


def start_logging(style: str = "plain", level: str = "info") -> None:
    """Sends the log to standard error. Libraries say only warnings: aiokafka's debug lines quote passwords."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(Lines(style))
    handler.addFilter(RateLimit())
    least = logging.getLevelNamesMapping()[level.upper()]
    logging.basicConfig(handlers=[handler], level=max(least, logging.WARNING), force=True)
    logging.captureWarnings(True)
    for package in ("tsmend", "tsmend_daemon"):
        logging.getLogger(package).setLevel(least)
