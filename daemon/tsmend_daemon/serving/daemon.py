"""The daemon's work loop. Signals set flags, and the loop acts on them."""

import asyncio
import gc
import logging
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import torch

from tsmend.engine.health import warm_monitor
from tsmend_daemon.health import Health, listening
from tsmend_daemon.kafka.client import Client
from tsmend_daemon.metrics import Metrics
from tsmend_daemon.serving.assignment import Assignment
from tsmend_daemon.serving.loading import Loaded
from tsmend_daemon.serving.stepping import Stepper
from tsmend_daemon.serving.topics import topic_names
from tsmend_daemon.serving.worker import AWAY
from tsmend_daemon.settings import ServeSettings

_TURN = 0.2
_TIDY_EVERY = 30

log = logging.getLogger(__name__)


class _Stopped(Exception):
    """Ends the daemon's remaining tasks."""


class Daemon:
    def __init__(self, settings: ServeSettings, health: Health, stepper: Stepper) -> None:
        self._settings = settings
        self._health = health
        self._stepper = stepper
        self._stop_asked = False
        self._reload_asked = False
        self._obstacle: str | None = AWAY
        self._cause: str | None = None

    def ask_to_stop(self) -> None:
        self._stop_asked = True

    def ask_to_reload(self) -> None:
        self._reload_asked = True

    async def run(self) -> None:
        """Returns after a clean stop, and raises the first error that the daemon cannot get past."""
        self._announce("loaded the model")
        async with Client(self._settings, [*topic_names(self._settings), self._settings.series_topic]) as client:
            await self._serve(client)
        log.info("stopped")

    async def _serve(self, client: Client) -> None:
        tasks = asyncio.TaskGroup()
        assignment = Assignment(client, self._settings, self._stepper, self._health.metrics, tasks)
        try:
            async with tasks:
                tasks.create_task(self._stepper.run())
                following = tasks.create_task(assignment.run())
                await self._work(assignment, tasks)
                self._health.stopping()
                following.cancel()
                await assignment.finish()
                raise _Stopped
        except ExceptionGroup as errors:
            if faults := [error for error in errors.exceptions if not isinstance(error, _Stopped)]:
                raise faults[0] from None
        finally:
            await assignment.close()

    async def _work(self, assignment: Assignment, tasks: asyncio.TaskGroup) -> None:
        """Each turn passes through the engine's thread, so the watchdog starves if either it or the loop hangs."""
        while not assignment.connected:
            if self._stop_asked:
                return
            await asyncio.sleep(_TURN / 10)
        self._health.started()
        reloading: asyncio.Task[None] | None = None
        tidy_at = 0.0
        while not self._stop_asked:
            now = await self._stepper.call(time.monotonic)
            self._health.beat()
            self._report(assignment)
            if self._reload_asked and (reloading is None or reloading.done()):
                self._reload_asked = False
                reloading = tasks.create_task(self._reload())
            if now >= tidy_at:
                tidy_at = now + _TIDY_EVERY
                assignment.tidy()
                gc.collect()
            await asyncio.sleep(_TURN)

    def _report(self, assignment: Assignment) -> None:
        obstacle, cause = assignment.obstacle, str(assignment.failure or "") or None
        if cause and cause != self._cause:
            log.warning("%s", f"{AWAY}: {cause}" if obstacle == AWAY else cause)
        elif obstacle != self._obstacle:
            log.log(logging.WARNING if obstacle == AWAY else logging.INFO, "%s", obstacle or "repairing")
        self._obstacle, self._cause = obstacle, cause
        self._health.waiting(obstacle)

    async def _reload(self) -> None:
        """The old model goes on working while the new one warms. Each state changes hands at its next step."""
        with self._health.reloading():
            try:
                loaded = await asyncio.to_thread(self._stepper.loaded.again)
            except Exception as error:
                log.error("refused the reload, and kept the old model and rules: %s", error)
                self._health.metrics.reloaded(ok=False)
            else:
                await self._stepper.take_over(loaded)
                self._announce("loaded the new model")
                self._health.metrics.reloaded(ok=True)

    def _announce(self, event: str) -> None:
        facts = {"id": self._stepper.loaded.model.id, "device": self._stepper.loaded.engine.device}
        self._health.metrics.model.info(facts)
        log.info(event, extra=facts)


async def _listen(daemon: Daemon) -> None:
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, daemon.ask_to_stop)
    loop.add_signal_handler(signal.SIGINT, daemon.ask_to_stop)
    loop.add_signal_handler(signal.SIGHUP, daemon.ask_to_reload)
    await daemon.run()


def run(settings: ServeSettings) -> None:
    """Takes over the process: its signals, its threads and its garbage collector."""
    logging.getLogger("aiokafka").setLevel(logging.WARNING if settings.log_level == "debug" else logging.CRITICAL)
    torch.set_num_threads(1)
    health = Health(Metrics())
    with ThreadPoolExecutor(1, "engine", torch.set_num_threads, (1,)) as thread:
        daemon = Daemon(settings, health, Stepper(Loaded.load(settings), thread, health.metrics))
        warm_monitor()
        # Records hold no cycles. Collecting by count would scan them over and over, so the loop collects by time.
        gc.freeze()
        gc.disable()
        with listening(health, settings.metrics_host, settings.metrics_port):
            asyncio.run(_listen(daemon))
