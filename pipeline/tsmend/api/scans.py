"""The engine's step over a table, which may have to be scanned twice."""

from dataclasses import replace

from tsmend.readings import Readings
from tsmend.repairs import Result
lazy from tsmend.engine.engine import Engine


class Scans:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._state, self._second = engine, engine.new_state(), False
        self.ending = False  # the next call has no readings, and gives the revisions of the last audit

    def __call__(self, readings: Readings) -> Result:
        if self.ending:
            self.ending = False
            return replace(self(readings), revisions=self._engine.end(self._state))
        if self._second:
            return self._engine.revisit(self._state, readings)
        return self._engine.step([(self._state, readings)])[0]

    def rewind(self) -> bool:
        """After the last readings: whether all must come again, for the revisions of long runs' earlier points."""
        if (again := self._engine.retrace(self._state)) is not None:
            self._state, self._second = again, True
        return self._second
