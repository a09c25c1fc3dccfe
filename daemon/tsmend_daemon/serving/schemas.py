"""Waiting for a schema. Decoding never waits for the registry: it fails at once, and is tried again from here."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from tsmend_daemon.codecs.registry import RegistryDown

_PAUSES = (0.01, 0.25)  # the first and the longest
_USUAL = 1  # seconds for which a wait is not worth a word


log = logging.getLogger(__name__)


async def with_schemas[T](attempt: Callable[[], Awaitable[T]], delayed: Callable[[], None] = lambda: None) -> T:
    """Repeats the attempt until it has the schemas that it needs. `delayed` hears of a long wait."""
    began, pause, said = time.monotonic(), _PAUSES[0], None
    while True:
        try:
            return await attempt()
        except RegistryDown as error:
            if time.monotonic() - began > _USUAL and said != (said := str(error)):
                log.warning("%s; trying again", error)
                delayed()
        await asyncio.sleep(pause)
        pause = min(2 * pause, _PAUSES[1])
