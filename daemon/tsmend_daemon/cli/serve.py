"""`tsmend serve`."""

import os
import signal

from tsmend_daemon.cli.compiling import notice_of_compiling
from tsmend_daemon.cli.flags import takes_settings
from tsmend_daemon.settings import ServeSettings
lazy from tsmend_daemon.logs import start_logging
lazy from tsmend_daemon.serving.daemon import run


@takes_settings(ServeSettings)
def serve(*, settings: ServeSettings) -> None:
    """Repair a Kafka topic as it flows. SIGHUP loads the model and the rules again, and SIGTERM stops cleanly."""
    # Until the model is warm there is nothing to reload, and nothing to finish.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))

    start_logging(settings.log_format, settings.log_level)
    with notice_of_compiling():
        run(settings)
