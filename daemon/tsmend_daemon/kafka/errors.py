"""How a request fails. A BrokerError may pass with time, and any other error will not."""

import time
from enum import IntEnum

from aiokafka.errors import kafka_errors

from tsmend.errors import SettingError, TsmendError


class Code(IntEnum):
    """Those of the protocol's error codes that are acted on, or that aiokafka has no name for."""

    CORRUPT_MESSAGE = 2
    UNKNOWN_TOPIC_OR_PARTITION = 3
    LEADER_NOT_AVAILABLE = 5
    NOT_LEADER_OR_FOLLOWER = 6
    REQUEST_TIMED_OUT = 7
    REPLICA_NOT_AVAILABLE = 9
    MESSAGE_TOO_LARGE = 10
    NETWORK_EXCEPTION = 13
    COORDINATOR_LOAD_IN_PROGRESS = 14
    COORDINATOR_NOT_AVAILABLE = 15
    NOT_COORDINATOR = 16
    RECORD_LIST_TOO_LARGE = 18
    NOT_ENOUGH_REPLICAS = 19
    NOT_ENOUGH_REPLICAS_AFTER_APPEND = 20
    ILLEGAL_GENERATION = 22
    INCONSISTENT_GROUP_PROTOCOL = 23
    UNKNOWN_MEMBER_ID = 25
    INVALID_SESSION_TIMEOUT = 26
    REBALANCE_IN_PROGRESS = 27
    TOPIC_AUTHORIZATION_FAILED = 29
    GROUP_AUTHORIZATION_FAILED = 30
    CLUSTER_AUTHORIZATION_FAILED = 31
    INVALID_TIMESTAMP = 32
    TOPIC_ALREADY_EXISTS = 36
    NOT_CONTROLLER = 41
    UNSUPPORTED_FOR_MESSAGE_FORMAT = 43
    DUPLICATE_SEQUENCE_NUMBER = 46
    INVALID_TRANSACTION_TIMEOUT = 50
    CONCURRENT_TRANSACTIONS = 51
    TRANSACTIONAL_ID_AUTHORIZATION_FAILED = 53
    OPERATION_NOT_ATTEMPTED = 55
    KAFKA_STORAGE_ERROR = 56
    FENCED_LEADER_EPOCH = 74
    UNKNOWN_LEADER_EPOCH = 75
    UNSUPPORTED_COMPRESSION_TYPE = 76
    OFFSET_NOT_AVAILABLE = 78
    MEMBER_ID_REQUIRED = 79
    GROUP_MAX_SIZE_REACHED = 81
    FENCED_INSTANCE_ID = 82
    INVALID_RECORD = 87
    UNSTABLE_OFFSET_COMMIT = 88
    THROTTLING_QUOTA_EXCEEDED = 89
    PRODUCER_FENCED = 90
    UNKNOWN_TOPIC_ID = 100
    INCONSISTENT_TOPIC_ID = 103


MOVED = frozenset(
    {
        Code.UNKNOWN_TOPIC_OR_PARTITION,
        Code.LEADER_NOT_AVAILABLE,
        Code.NOT_LEADER_OR_FOLLOWER,
        Code.REPLICA_NOT_AVAILABLE,
        Code.COORDINATOR_NOT_AVAILABLE,
        Code.NOT_COORDINATOR,
        Code.NOT_CONTROLLER,
        Code.KAFKA_STORAGE_ERROR,
        Code.FENCED_LEADER_EPOCH,
        Code.UNKNOWN_LEADER_EPOCH,
        Code.UNKNOWN_TOPIC_ID,
        Code.INCONSISTENT_TOPIC_ID,
    }
)
"""Another broker may answer, so the cluster's layout must be read again."""

RETRIABLE = MOVED | {
    Code.REQUEST_TIMED_OUT,
    Code.NETWORK_EXCEPTION,
    Code.COORDINATOR_LOAD_IN_PROGRESS,
    Code.NOT_ENOUGH_REPLICAS,
    Code.NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    Code.CONCURRENT_TRANSACTIONS,
    Code.OFFSET_NOT_AVAILABLE,
    Code.UNSTABLE_OFFSET_COMMIT,
    Code.THROTTLING_QUOTA_EXCEEDED,
}

_USUAL_RECOVERY = 1  # seconds: a new leader is found, or a dropped connection replaced
_FORBIDDEN: dict[int, str] = {
    Code.TOPIC_AUTHORIZATION_FAILED: "topic",
    Code.GROUP_AUTHORIZATION_FAILED: "group",
    Code.CLUSTER_AUTHORIZATION_FAILED: "cluster",
    Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: "transactional id",
}
_NAMES = {code: error.message for code, error in kafka_errors.items()} | {code: code.name for code in Code}


class BrokerError(TsmendError):
    """Kafka is not answering as it should. Trying again later may help."""


class Unreachable(BrokerError):
    """No answer came, so the request may or may not have taken effect."""


class TopicGone(BrokerError):
    """A topic or partition does not exist, or is no longer the one that was being read."""


class Refused(BrokerError):
    """The broker answered with an error code."""

    def __init__(self, code: int, action: str) -> None:
        super().__init__(f"cannot {action}: Kafka answered {_NAMES.get(code, f'with error {code}')}")
        self.code = code


class Unsupported(SettingError):
    """The broker lacks a request, or the version of it that is needed."""


class Forbidden(SettingError):
    """An ACL has refused a request, which therefore had no effect."""


class Outage:
    """A run of failures. One that is over within a moment is no news."""

    def __init__(self) -> None:
        self._error: BrokerError | None = None
        self._since = 0.0

    @property
    def cause(self) -> BrokerError | None:
        return self._error if time.monotonic() - self._since > _USUAL_RECOVERY else None

    def note(self, error: BrokerError | None) -> None:
        """None is a success."""
        if self._error is None:
            self._since = time.monotonic()
        self._error = error


def check(code: int, action: str, **resources: str | None) -> None:
    """Raises unless the code is 0. `resources` names the topic, group or transactional_id that an ACL may guard."""
    if kind := _FORBIDDEN.get(code):
        resource = " ".join(filter(None, (kind, resources.get(kind.replace(" ", "_")))))
        raise Forbidden(f"this user may not use the {resource}: check Kafka's ACLs")
    if code:
        raise Refused(code, action)
