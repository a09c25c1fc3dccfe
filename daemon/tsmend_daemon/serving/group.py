"""Membership of the consumer group: which partitions are ours, and where their logs begin and end.

The consumer reads no records. Its partitions stay paused, and it is polled only for the group's errors.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors
from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from aiokafka.protocol.group import HeartbeatRequest

from tsmend.errors import SettingError
from tsmend_daemon.connection import REFUSALS, BrokerError, client_options
from tsmend_daemon.settings import ServeSettings

_RETRY = 0.25
_NEW_PARTITIONS_MS = 30_000  # how soon a partition added to the input is noticed
_FOR_EVER_MS = 2**31 - 1

log = logging.getLogger(__name__)


class Group(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, settings: ServeSettings, revoking: Callable[[], Awaitable[None]]) -> None:
        self._settings = settings
        self._revoking = revoking
        self.changed = asyncio.Event()
        self.owned: set[int] | None = None  # None during a rebalance
        session_ms = round(settings.session_timeout * 1000)
        rebalance_ms = session_ms + round(settings.stop_timeout * 1000)
        options = client_options(settings)
        options["request_timeout_ms"] += rebalance_ms  # a join is answered when the rebalance ends
        self.consumer = AIOKafkaConsumer(
            **options,
            group_id=settings.group_id,
            group_instance_id=settings.instance_id,
            partition_assignment_strategy=[RangePartitionAssignor],
            enable_auto_commit=False,
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(session_ms // 4, 1000),
            rebalance_timeout_ms=rebalance_ms,
            max_poll_interval_ms=_FOR_EVER_MS,
            metadata_max_age_ms=_NEW_PARTITIONS_MS,
            consumer_timeout_ms=_NEW_PARTITIONS_MS,
        )

    async def join(self) -> None:
        await self.consumer.start()
        self.consumer.subscribe([self._settings.input_topic], listener=self)

    async def watch(self) -> None:
        """Raises whatever ends our membership."""
        while True:
            try:
                await self.consumer.getmany(timeout_ms=1000)
            except errors.InvalidSessionTimeoutError:
                raise SettingError("session_timeout is outside the range that the broker allows") from None
            except errors.InconsistentGroupProtocolError:
                raise SettingError(f"the group {self._settings.group_id} belongs to another program") from None
            except errors.FencedInstanceIdError:
                raise BrokerError(f"another daemon has taken instance_id {self._settings.instance_id}") from None
            except errors.KafkaError as error:
                # aiokafka gives up its heartbeat at any answer that it does not know. Joining again restarts it.
                if isinstance(error, REFUSALS) or self.consumer._coordinator._coordination_task.done():
                    raise
                log.warning("joining the group again: %s", error)
                self.consumer._coordinator.request_rejoin()
                await asyncio.sleep(_RETRY)

    async def leave(self) -> None:
        await asyncio.wait([asyncio.create_task(self.consumer.stop())], timeout=2)

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        self.owned = None
        await self._revoking()

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        """Waits for nothing: no heartbeat is sent while this runs."""
        self.consumer.pause(*assigned)
        for partition in assigned:
            self.consumer.seek(partition, 0)  # or it would look up an offset of its own
        self.owned = {partition.partition for partition in assigned}
        self.changed.set()

    async def confirm(self, partition: int) -> None:
        """Returns once the coordinator says that the partition is still ours.

        Transactions carry no group generation, so a member that had slept through a rebalance would otherwise
        fence the rightful owner again and again.
        """
        coordinator = self.consumer._coordinator
        while True:
            if (owned := self.owned) and partition in owned:
                heartbeat = HeartbeatRequest(coordinator.group_id, coordinator.generation, coordinator.member_id)
                with suppress(errors.KafkaError):
                    if not (await coordinator._send_req(heartbeat)).error_code and self.owned is owned:
                        return
            await asyncio.sleep(_RETRY)

    async def starts(self, partitions: Collection[int]) -> dict[int, int]:
        return await self._offsets(self.consumer.beginning_offsets, partitions)

    async def ends(self, partitions: Collection[int]) -> dict[int, int]:
        return await self._offsets(self.consumer.end_offsets, partitions)

    async def _offsets(
        self, ask: Callable[[list[TopicPartition]], Awaitable[dict[TopicPartition, int]]], partitions: Collection[int]
    ) -> dict[int, int]:
        async with asyncio.timeout(self._settings.broker_timeout):
            offsets = await ask([TopicPartition(self._settings.input_topic, partition) for partition in partitions])
        return {partition.partition: offset for partition, offset in offsets.items()}
