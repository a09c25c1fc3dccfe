"""What the workers of one daemon have in common."""

from dataclasses import dataclass

from tsmend_daemon.metrics import Metrics
from tsmend_daemon.serving.fetching import Fetcher
from tsmend_daemon.serving.group import Group
from tsmend_daemon.serving.snapshots import Snapshots
from tsmend_daemon.serving.stepping import Stepper
from tsmend_daemon.serving.tally import Tally
from tsmend_daemon.settings import ServeSettings


@dataclass(frozen=True, slots=True)
class Shared:
    settings: ServeSettings
    group: Group
    fetcher: Fetcher
    stepper: Stepper
    snapshots: Snapshots
    metrics: Metrics
    tally: Tally
