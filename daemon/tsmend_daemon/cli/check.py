"""`tsmend check`."""

import asyncio

from tsmend_daemon.cli.flags import takes_settings
from tsmend_daemon.settings import ServeSettings
lazy from tsmend_daemon.checking.checks import run_checks
lazy from tsmend_daemon.cli.compiling import notice_of_compiling


@takes_settings(ServeSettings)
def check(*, settings: ServeSettings) -> None:
    """Try the model, the broker, the topics and the newest messages with the settings of serve. Writes nothing.

    It runs those messages through the engine, and fails if most would be repaired, marked, filled or rejected.
    """
    with notice_of_compiling():
        asyncio.run(run_checks(settings, lambda finding: print(finding, flush=True)))
