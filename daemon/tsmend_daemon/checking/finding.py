"""One line of the report. What would stop the daemon is not a finding but an error, and ends the check."""

from typing import NamedTuple

from tsmend.printable import printable


class Finding(NamedTuple):
    subject: str
    text: str
    warning: bool = False

    def __str__(self) -> str:
        return f"{'warning' if self.warning else 'ok':8} {self.subject:9} {printable(self.text)}"
