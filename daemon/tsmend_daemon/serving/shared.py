"""What the workers of one daemon have in common."""

from dataclasses import dataclass

from tsmend_daemon.kafka.client import Client
from tsmend_daemon.kafka.fetcher import Fetcher
from tsmend_daemon.kafka.group import Group
from tsmend_daemon.metrics import Metrics
from tsmend_daemon.serving.commit_metrics import CommitMetrics
from tsmend_daemon.serving.moves import Moves
from tsmend_daemon.serving.rounds import Rounds
from tsmend_daemon.serving.snapshots import Snapshots
from tsmend_daemon.serving.stepping import Stepper
from tsmend_daemon.serving.topics import Topics
from tsmend_daemon.settings import ServeSettings


@dataclass(frozen=True, slots=True)
class Shared:
    settings: ServeSettings
    client: Client
    topics: Topics
    group: Group
    fetcher: Fetcher
    stepper: Stepper
    rounds: Rounds
    snapshots: Snapshots
    metrics: Metrics
    commit_metrics: CommitMetrics
    moves: Moves
